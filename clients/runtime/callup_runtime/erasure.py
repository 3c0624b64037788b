"""Deletes what the runtime stored of a deleted issue, chat or comment. An agent's own work stays."""

import asyncio
import logging
import shutil
from contextlib import suppress

from callup_contracts.api.common import Page
from callup_contracts.api.erasures import RuntimeErasure
from callup_runtime.api_client import ApiError
from callup_runtime.errors import DaemonError, RunFailedError
from callup_runtime.run import RunDependencies
from callup_runtime.workdirs.pairs import Pair, derive_pair_key

log = logging.getLogger(__name__)

_POLL_SECONDS = 30
_ERASURES_PATH = "/v1/runtimes/self/erasures"
_DOWNLOAD_DIRECTORIES = (".callup/attachments", ".callup/task")


class SessionEraser:
    """The server lists each request until it is acknowledged, so an offline runtime misses none."""

    def __init__(self, dependencies: RunDependencies, token: str) -> None:
        self._dependencies, self._token = dependencies, token
        self._poll_requested = asyncio.Event()
        self._active_request_ids: set[str] = set()

    def request_poll(self) -> None:
        self._poll_requested.set()

    async def poll_forever(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._poll_requested.wait(), _POLL_SECONDS)
                self._poll_requested.clear()
                try:
                    await self._poll_requests(group)
                except ApiError as error:
                    log.debug("Cannot fetch erasure requests: %s", error)

    async def _poll_requests(self, group: asyncio.TaskGroup) -> None:
        query: dict[str, str] = {}
        while True:
            page = await self._dependencies.api.fetch_model(
                Page[RuntimeErasure], _ERASURES_PATH, self._token, query
            )
            requests = [request for request in page.items if request.id not in self._active_request_ids]
            pairs = await asyncio.to_thread(self._load_pairs) if requests else []
            for request in requests:
                # An issue and an agent have a pair for each repository that they have used.
                keys = [
                    pair.key
                    for pair in pairs
                    if pair.key == derive_pair_key(request.issue_id, request.agent_id, pair.repository)
                ]
                self._active_request_ids.add(request.id)
                if any(self._dependencies.pairs.get_lock(key).locked() for key in keys):
                    # It queues for the lock, so it follows the current run and precedes the next.
                    group.create_task(self._process_request(request, keys))
                else:
                    await self._process_request(request, keys)
            if page.next is None:
                return
            query = {"cursor": page.next}

    def _load_pairs(self) -> list[Pair]:
        pairs = []
        for key in self._dependencies.pairs.list_keys():
            try:
                pairs.append(self._dependencies.pairs.load_pair(key))
            except (OSError, DaemonError) as error:
                log.warning("Cannot check pair %s for sessions to erase: %s", key, error)
        return [pair for pair in pairs if pair]

    async def _process_request(self, request: RuntimeErasure, keys: list[str]) -> None:
        try:
            for key in keys:
                async with self._dependencies.pairs.reserve_pair(key):
                    await self._erase_pair(key)
            self._dependencies.journal.compact()
            acknowledgement = {"ids": [request.id]}
            await self._dependencies.api.send_request(
                "POST", f"{_ERASURES_PATH}/acknowledge", self._token, body=acknowledgement
            )
        except (OSError, DaemonError, RunFailedError, ApiError) as error:
            log.warning(
                "Erasing the sessions of issue %s failed, and will be retried: %s", request.issue_id, error
            )
        finally:
            self._active_request_ids.discard(request.id)

    async def _erase_pair(self, key: str) -> None:
        pairs = self._dependencies.pairs
        pair = pairs.load_pair(key)
        if pair is None:
            return
        await self._dependencies.prestart_pool.evict_and_wait(key)
        pair.session = None
        pairs.save_pair(pair)
        await pairs.delete_sessions(pair)
        for name in _DOWNLOAD_DIRECTORIES:
            path = pair.directory / name
            # An agent may have replaced it with a symbolic link.
            if path.is_dir() and path.resolve() == path:
                await asyncio.to_thread(shutil.rmtree, path)
