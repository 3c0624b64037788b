"""The read-only cache through which every service reads the directory, one workspace at a time.

Every directory change sets the workspace record's `revision` in the same transaction. A read polls that
field, in one query for all concurrent callers, and loads records only if the cached revision is lower.
A returned `Directory` is never modified: a load builds a copy and then replaces the cache entry.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import aclosing

from cachetools import LRUCache
from pydantic import TypeAdapter

from callup_chassis.batching import Batcher
from callup_chassis.mongo.client import Mongo
from callup_chassis.mongo.queries import Document
from callup_contracts.directory import Directory, DirectoryRecord, Workspace
from callup_contracts.topology import DIRECTORY_COLLECTION, DIRECTORY_DATABASE

_RECORD_ADAPTER: TypeAdapter[DirectoryRecord] = TypeAdapter(DirectoryRecord)
LOAD_BATCH_SIZE = 200
_MAX_CONCURRENT_LOADS = 8
"""Half of Motor's thread pool, so that other queries do not queue behind loads after a restart."""
_TIME_SLICE_SECONDS = 0.003


class DirectoryCache:
    def __init__(self, mongo: Mongo) -> None:
        self.records = mongo.get_collection(DIRECTORY_DATABASE, DIRECTORY_COLLECTION)
        self._cache: LRUCache[str, Directory] = LRUCache(2000)
        self._revision_batcher: Batcher[str, int | None] = Batcher(
            self._read_revisions, max_batch_weight=2000
        )
        self._load_tasks: dict[str, asyncio.Task[Directory | None]] = {}
        self._load_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_LOADS)

    async def get_latest(self, workspace_id: str) -> Directory | None:
        """Return the directory with every change acknowledged before this call, or None if there is none."""
        revision = await self._revision_batcher.submit(workspace_id)
        return None if revision is None else await self._get_at_min_revision(workspace_id, revision)

    async def get_latest_many(self, workspace_ids: Iterable[str]) -> dict[str, Directory]:
        """Like `get_latest`, by workspace id. Workspaces that do not exist are omitted."""
        unique_ids = list(set(workspace_ids))
        if len(unique_ids) == 1:
            directories = [await self.get_latest(unique_ids[0])]
        else:
            directories = await asyncio.gather(*map(self.get_latest, unique_ids))
        return {directory.id: directory for directory in directories if directory}

    async def get_at_min_revision(self, revisions: Iterable[tuple[str, int]]) -> dict[str, Directory]:
        """Return each workspace at its given revision or later. A cache hit needs no query."""
        directories, stale_ids = {}, set()
        for workspace_id, revision in revisions:
            directory = self._cache.get(workspace_id)
            if directory and directory.revision >= revision:
                directories[workspace_id] = directory
            else:
                stale_ids.add(workspace_id)
        return directories | await self.get_latest_many(stale_ids)

    async def _read_revisions(self, workspace_ids: list[str]) -> list[int | None]:
        documents = await self.records.find_by_ids(set(workspace_ids), {"revision": 1, "kind": 1})
        revisions = {
            workspace_id: document["revision"]
            for workspace_id, document in documents.items()
            if document["kind"] == "workspace"
        }
        return [revisions.get(workspace_id) for workspace_id in workspace_ids]

    async def _get_at_min_revision(self, workspace_id: str, revision: int) -> Directory | None:
        directory = self._cache.get(workspace_id)
        # A load in progress may have taken its snapshot before `revision`, so a second one can be needed.
        while directory is None or directory.revision < revision:
            if workspace_id not in self._load_tasks:
                self._load_tasks[workspace_id] = asyncio.create_task(self._refresh_entry(workspace_id))
            directory = await asyncio.shield(self._load_tasks[workspace_id])
            if directory is None:
                return None
        return directory

    async def _refresh_entry(self, workspace_id: str) -> Directory | None:
        try:
            async with self._load_semaphore:
                directory = await self._load_directory(workspace_id, self._cache.get(workspace_id))
            if directory:
                self._cache[workspace_id] = directory
            return directory
        finally:
            del self._load_tasks[workspace_id]

    async def _load_directory(self, workspace_id: str, cached: Directory | None) -> Directory | None:
        query: Document = {"workspace_id": workspace_id}
        if cached:
            directory = cached.copy()
            query["revision"] = {"$gt": cached.revision}
        else:
            document = await self.records.find_one({"_id": workspace_id})
            if document is None:
                return None
            # This record is from outside the snapshot, so its revision must not be kept.
            directory = Directory(Workspace.model_validate(document | {"id": workspace_id, "revision": 0}))
            query["$nor"] = [{"kind": "token", "removed": True}]
        slice_end = time.monotonic() + _TIME_SLICE_SECONDS
        # Without a snapshot, a cursor can return the new workspace record and the old version of another
        # record from the same transaction. No later load would fetch that record again.
        async with aclosing(self.records.iterate_snapshot(query, LOAD_BATCH_SIZE)) as documents:
            async for document in documents:
                directory.apply_record(_RECORD_ADAPTER.validate_python(document | {"id": document["_id"]}))
                if time.monotonic() > slice_end:
                    await asyncio.sleep(0)
                    slice_end = time.monotonic() + _TIME_SLICE_SECONDS
        return directory
