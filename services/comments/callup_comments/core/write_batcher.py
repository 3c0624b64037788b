"""The API's write path: one queue per workspace, optimistic locking, and opt-in group commit."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from cachetools import LRUCache
from pydantic import BaseModel

from callup_chassis.batching import Batcher
from callup_chassis.errors import TransientError, WriteConflictError
from callup_chassis.outbox.relay import Outbox
from callup_chassis.retry import retry_call
from callup_chassis.serialization import encode_json
from callup_comments.core import idempotency
from callup_comments.core.database import Database
from callup_comments.core.idempotency import IdempotencyKey, IdempotencyRecord
from callup_comments.core.identity_map import IdentityMap, VersionedIdentityMap
from callup_comments.core.unit_of_work import DocumentCaches, UnitOfWork

type Work[T] = Callable[[UnitOfWork], Awaitable[T]]

MAX_TRANSACTION_WEIGHT = 256
"""A weight of 1 is the cost of a short comment."""
DEDICATED_TRANSACTION_WEIGHT = 16
"""A workspace's writes of this total weight or more share no transaction with other workspaces."""
_MAX_QUEUED_WEIGHT = 64 * MAX_TRANSACTION_WEIGHT
_MAX_DEDICATED_TRANSACTIONS = 4
"""Bounds memory, and leaves a thread of the default executor for the shared transaction."""
_MAX_CONFLICTS = 16
_CONFLICTS_BEFORE_PARTITIONING = 2
_LOCK_TIMEOUT_SECONDS = 0.2
_CACHE_SIZE = 6000
"""In documents, for each `CachedIdentityMap`."""


@dataclass(frozen=True, slots=True)
class Prefetch:
    """Documents that a write will get from an identity map. A group loads all of a map's in one query."""

    map_type: type[IdentityMap[Any]]
    document_ids: Sequence[str]
    partial: bool = False
    """The write always changes these documents, and only in `partial_writable_fields`. So it can use cached
    partial copies: a stale one fails the compare-and-set."""


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupCommit:
    """Lets a write share its transaction with concurrent writes.

    Only for work that reads through identity maps: a query of the database does not see what earlier writes
    of the same transaction have staged.
    """

    prefetch: Sequence[Prefetch] = ()
    """After repeated conflicts, a group is partitioned by the ids of the first item."""
    weight: int = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class ResponseErasureHooks:
    """Keep a stored response from being replayed after the content in it has been deleted."""

    get_content_keys: Callable[[UnitOfWork, BaseModel | None], list[str]]
    """Returns the keys by which the erasure job finds the stored response."""
    check_not_deleted: Callable[[UnitOfWork, BaseModel | None], Awaitable[None]]
    """Runs before a replay, and raises if the response contains deleted content."""


class _Partition(NamedTuple):
    depth: int
    bucket: int


@dataclass(slots=True, kw_only=True)
class _Write:
    work: Work[Any]
    key: IdempotencyKey | None
    response_type: type[BaseModel] | None
    group: GroupCommit | None
    conflict_count: int = 0

    @property
    def weight(self) -> int:
        return self.group.weight if self.group else 1

    @property
    def partition(self) -> _Partition:
        """Each further conflict halves a group, which separates a contended document from the rest."""
        depth = self.conflict_count - _CONFLICTS_BEFORE_PARTITIONING
        if depth <= 0 or self.group is None:
            return _UNPARTITIONED
        document_ids = tuple(self.group.prefetch[0].document_ids) if self.group.prefetch else ()
        return _Partition(depth=depth, bucket=hash(document_ids) % 2**depth)


_UNPARTITIONED = _Partition(depth=0, bucket=0)


class _GroupAbortedError(Exception):
    """A write of the group failed after staging changes. Each write is retried in its own transaction."""


class _WorkspaceQueue:
    """Runs one workspace's transactions one at a time, so that a replica does not conflict with itself."""

    def __init__(self, commit_writes: Callable[[list[_Write]], Awaitable[list[Any]]]) -> None:
        self._commit_writes = commit_writes
        self.lock = asyncio.Lock()
        self.batcher: Batcher[_Write, Any] = Batcher(
            self._handle_batch,
            max_batch_weight=MAX_TRANSACTION_WEIGHT,
            max_queued_weight=_MAX_QUEUED_WEIGHT,
            adaptive_linger=True,
        )

    async def _handle_batch(self, writes: list[_Write]) -> list[Any]:
        partitions: defaultdict[_Partition, list[int]] = defaultdict(list)
        for index, write in enumerate(writes):
            partitions[write.partition].append(index)
        outcomes: dict[int, Any] = {}
        for indexes in partitions.values():
            async with self.lock:
                results = await self._commit_writes([writes[index] for index in indexes])
            outcomes.update(zip(indexes, results, strict=True))
        return [outcomes[index] for index in range(len(writes))]


class WriteBatcher:
    def __init__(self, db: Database, outbox: Outbox, erasure_hooks: ResponseErasureHooks) -> None:
        self._db = db
        self._outbox = outbox
        self._erasure_hooks = erasure_hooks
        self._queues: defaultdict[str, _WorkspaceQueue] = defaultdict(
            lambda: _WorkspaceQueue(self._commit_workspace_writes)
        )
        self._shared_transactions: Batcher[list[_Write], list[Any]] = Batcher(
            self._commit_shared_writes, max_batch_weight=MAX_TRANSACTION_WEIGHT, adaptive_linger=True
        )
        self._dedicated_transactions = asyncio.Semaphore(_MAX_DEDICATED_TRANSACTIONS)
        self._caches: DocumentCaches = defaultdict(lambda: LRUCache(_CACHE_SIZE))

    async def write[T](
        self,
        workspace_id: str,
        work: Work[T],
        *,
        key: IdempotencyKey | None = None,
        response_type: type[Any] | None = None,
        group: GroupCommit | None = None,
        before_retry: Callable[[], Awaitable[None]] | None = None,
    ) -> T:
        """Run `work` in a transaction of its own, unless `group` is given, and return once it is durable.

        After a conflict `work` runs again on a new UnitOfWork, so it must have no other effect. It must not
        call `write`. The back-off runs in the caller's task, where it delays no other write.
        If `key` has been used, `work` is skipped and its stored result is returned as a `response_type`.
        """
        write = _Write(work=work, key=key, response_type=response_type, group=group)
        batcher = self._queues[workspace_id].batcher

        async def submit_write() -> T:
            if write.group:
                try:
                    return cast("T", await batcher.submit(write, write.weight))
                except _GroupAbortedError:
                    write.group = None
            return cast("T", await batcher.submit(write, write.weight, exclusive=True))

        async def prepare_retry() -> None:
            write.conflict_count += 1
            if before_retry:
                await before_retry()

        return await retry_call(
            submit_write,
            retry_on=WriteConflictError,
            max_attempts=_MAX_CONFLICTS + 1,
            before_retry=prepare_retry,
        )

    @asynccontextmanager
    async def open_unit_of_work(self) -> AsyncIterator[UnitOfWork]:
        """Commit when the block ends, without queueing. The caller must retry after a write conflict."""
        uow = UnitOfWork(self._db, self._caches)
        try:
            yield uow
            await self._outbox.commit(await uow.flush())
        except BaseException:
            uow.invalidate_caches()
            raise
        uow.update_caches()

    @asynccontextmanager
    async def pause_writes(self, workspace_ids: Iterable[str]) -> AsyncIterator[None]:
        """Pause these workspaces' queues, so that a busy one cannot starve a consumer's unit of work.

        Versions keep the transaction correct without the pause. So with several workspaces, one that is slow
        to pause is skipped after a timeout, and does not block the others.
        """
        locks = [self._queues[workspace_id].lock for workspace_id in set(workspace_ids)]
        acquisitions = {asyncio.create_task(lock.acquire()): lock for lock in locks}
        try:
            if locks:
                await asyncio.wait(acquisitions, timeout=_LOCK_TIMEOUT_SECONDS if len(locks) > 1 else None)
            for acquisition in acquisitions:
                acquisition.cancel()
            yield
        finally:
            for acquisition, lock in acquisitions.items():
                if not acquisition.cancel() and not acquisition.cancelled():
                    lock.release()

    async def _commit_workspace_writes(self, writes: list[_Write]) -> list[Any]:
        weight = sum(write.weight for write in writes)
        can_share = all(write.group and not write.conflict_count for write in writes)
        if can_share and weight < DEDICATED_TRANSACTION_WEIGHT:
            return await self._shared_transactions.submit(writes, weight)
        async with self._dedicated_transactions:
            return await self._commit_writes(writes)

    async def _commit_shared_writes(self, groups: list[list[_Write]]) -> list[list[Any]]:
        outcomes = iter(await self._commit_writes([write for writes in groups for write in writes]))
        return [[next(outcomes) for _ in writes] for writes in groups]

    async def _commit_writes(self, writes: list[_Write]) -> list[Any]:
        """Make one attempt, and return a result or an exception for each write."""
        try:
            async with self.open_unit_of_work() as uow:
                outcomes = await self._stage_writes(uow, writes)
        except TransientError as error:
            return [error] * len(writes)
        except Exception as error:
            return [error] if len(writes) == 1 else [_GroupAbortedError() for _ in writes]
        return outcomes

    async def _stage_writes(self, uow: UnitOfWork, writes: list[_Write]) -> list[Any]:
        groups = [write.group for write in writes if write.group]
        await _prefetch_documents(uow, [prefetch for group in groups for prefetch in group.prefetch])
        records = await idempotency.load_records(self._db, [write.key.id for write in writes if write.key])
        outcomes = []
        for write in writes:
            uow.set_savepoint()
            try:
                outcomes.append(await self._stage_write(uow, write, records))
            except Exception as error:
                if isinstance(error, TransientError) or uow.has_changes_since_savepoint():
                    raise
                outcomes.append(error)
        # A write without a group is alone in its transaction, and its result may depend on all that it read.
        if not groups and uow.has_changes_since_savepoint():
            uow.lock_cached_documents()
        return outcomes

    async def _stage_write(
        self, uow: UnitOfWork, write: _Write, records: dict[str, IdempotencyRecord]
    ) -> Any:
        if write.key is None:
            return await write.work(uow)
        if record := records.get(write.key.id):
            stored_json = write.key.decrypt_response(record)
            response = write.response_type.model_validate_json(stored_json) if write.response_type else None
            await self._erasure_hooks.check_not_deleted(uow, response)
            return response
        response = await write.work(uow)
        record = records[write.key.id] = write.key.build_record(
            encode_json(response) if write.response_type else b"",
            uow.now,
            self._erasure_hooks.get_content_keys(uow, response),
        )
        idempotency.insert_record(uow, record)
        return response


async def _prefetch_documents(uow: UnitOfWork, prefetches: list[Prefetch]) -> None:
    """Versioned documents are loaded first, because their versions cover the other documents."""
    map_types = {prefetch.map_type for prefetch in prefetches}
    for map_type in sorted(map_types, key=lambda candidate: not issubclass(candidate, VersionedIdentityMap)):
        document_ids: list[str] = []
        partial_ids: list[str] = []
        for prefetch in prefetches:
            if prefetch.map_type is map_type:
                (partial_ids if prefetch.partial else document_ids).extend(prefetch.document_ids)
        await uow.get_map(map_type).prefetch(document_ids, partial_ids)
