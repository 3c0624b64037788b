"""The scheduler's database: executes the core's read requests, and writes its changes."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from callup_chassis.directory_cache import DirectoryCache
from callup_chassis.mongo.client import Collection, Mongo
from callup_chassis.mongo.queries import NON_EMPTY_STRING, Document, build_prefix_filter
from callup_chassis.outbox.transaction import Transaction, VersionedDocument
from callup_chassis.serialization import dump_document, parse_document
from callup_contracts.runs import RunPermissions
from callup_scheduler.core.models import (
    MAX_CACHED_BODY_BYTES,
    Delivery,
    Run,
    RuntimeState,
    build_executing_slot,
)
from callup_scheduler.core.queue import DirtyRecord, RunQueue
from callup_scheduler.core.reads import PageRequest, ReadRequest, ReadResult

_IS_DATE: Document = {"$type": "date"}
_PERMISSIONS_PROJECTION: Document = dict.fromkeys(RunPermissions.model_fields, 1)
_DELIVERY_PROJECTION: Document = {name: 1 for name in Delivery.model_fields if name != "id"} | {
    "shelf": 1,
    "body": {"$cond": [{"$lte": ["$size", MAX_CACHED_BODY_BYTES]}, "$body", None]},
}

type _Requests = dict[RunQueue, ReadRequest]
type _Results = dict[RunQueue, ReadResult]


class RuntimeKey(NamedTuple):
    runtime_id: str
    workspace_id: str


@dataclass(frozen=True, slots=True, kw_only=True)
class VersionedQueue:
    queue: RunQueue
    version: VersionedDocument
    """Of the runtime's document."""


@dataclass(frozen=True, kw_only=True)
class RuntimeBacklog:
    """The queued runs of one runtime that are neither held nor delayed."""

    is_online: bool
    run_count: int
    oldest_asked_at: datetime


class SchedulerRepository:
    def __init__(self, mongo: Mongo, directories: DirectoryCache) -> None:
        self._runs = mongo.get_collection("scheduler", "runs")
        self._runtimes = mongo.get_collection("scheduler", "runtimes")
        self._deliveries = mongo.get_collection("scheduler", "deliveries")
        self._directories = directories

    async def create_indexes(self) -> None:
        await self._runs.create_index(
            {"slot": 1}, unique=True, partialFilterExpression={"slot": NON_EMPTY_STRING}
        )
        await self._runs.create_index(
            {"runtime_id": 1, "agent_id": 1, "rank": 1}, partialFilterExpression={"state": "queued"}
        )
        await self._runs.create_index(
            {"runtime_id": 1, "due_at": 1}, partialFilterExpression={"due_at": _IS_DATE}
        )
        await self._deliveries.create_index({"shelf": 1}, partialFilterExpression={"shelf": NON_EMPTY_STRING})
        await self._runtimes.create_index(
            {"next_due_at": 1}, partialFilterExpression={"next_due_at": _IS_DATE}
        )

    async def load_queues(self, keys: list[RuntimeKey], now: datetime) -> dict[str, VersionedQueue]:
        """Return the queues by runtime id. A runtime with no document gets an empty queue."""
        documents = await self._runtimes.find_by_ids([key.runtime_id for key in keys])
        run_documents = await self._runs.find_by_ids(
            [run_id for document in documents.values() for run_id in document["slot_ids"]]
        )
        queues = {}
        for key in keys:
            if document := documents.get(key.runtime_id):
                state, version = (
                    parse_document(RuntimeState, document),
                    VersionedDocument.model_validate(document),
                )
            else:
                state, version = (
                    RuntimeState(id=key.runtime_id, workspace_id=key.workspace_id),
                    VersionedDocument(),
                )
            # The previous owner may have crashed after its commit and before it published to `tasks`.
            state.probe_at = now
            slot_runs = [parse_document(Run, run_documents[run_id]) for run_id in state.slot_ids]
            queues[key.runtime_id] = VersionedQueue(queue=RunQueue(state, slot_runs, now), version=version)
        return queues

    async def list_due_runtimes(self, now: datetime) -> list[RuntimeKey]:
        documents = await self._runtimes.find({"next_due_at": _IS_DATE | {"$lte": now}}, {"workspace_id": 1})
        return [RuntimeKey(document["_id"], document["workspace_id"]) for document in documents]

    async def find_run_permissions(self, run_id: str) -> RunPermissions | None:
        document = await self._runs.find_one({"_id": run_id}, _PERMISSIONS_PROJECTION)
        return parse_document(RunPermissions, document) if document else None

    async def list_backlogs(self) -> list[RuntimeBacklog]:
        is_ready = {"state": "queued", "runtime_id": NON_EMPTY_STRING, "due_at": None, "held": False}
        group = {"_id": "$runtime_id", "run_count": {"$sum": 1}, "oldest_asked_at": {"$min": "$asked_at"}}
        rows = await self._runs.aggregate([{"$match": is_ready}, {"$group": group}])
        runtimes = await self._runtimes.find_by_ids([row["_id"] for row in rows], {"online": 1})
        return [
            RuntimeBacklog(
                is_online=runtimes[row["_id"]]["online"],
                run_count=row["run_count"],
                oldest_asked_at=row["oldest_asked_at"],
            )
            for row in rows
            if row["_id"] in runtimes
        ]

    async def execute_reads(self, requests: _Requests) -> _Results:
        """Serve the requests of all queues with one round of concurrent queries."""
        results = {queue: ReadResult() for queue in requests}
        reads: list[Awaitable[None]] = []
        if queues := [queue for queue, request in requests.items() if request.directory]:
            reads.append(self._read_directories(queues, results))
        if any(request.delivery_ids or request.group_keys for request in requests.values()):
            reads.append(self._read_deliveries(requests, results))
        if any(
            request.run_ids or request.queued_run_keys or request.slot_pairs for request in requests.values()
        ):
            reads.append(self._read_runs(requests, results))
        for queue, request in requests.items():
            reads += [self._read_page(queue, page, results[queue]) for page in request.pages]
            if request.body_ids:
                reads.append(self._read_bodies(request, results[queue]))
            if request.delayed_run_limit:
                reads.append(self._read_delayed_runs(queue, request.delayed_run_limit, results[queue]))
        await asyncio.gather(*reads)
        return results

    def write_changes(self, transaction: Transaction, entry: VersionedQueue) -> None:
        state, changes = entry.queue.state, entry.queue.changes
        transaction.compare_and_set(self._runtimes, state.id, entry.version, state.model_dump(exclude={"id"}))
        for run_change in sorted(changes.runs.values(), key=_get_write_order):
            _write_record(transaction, self._runs, run_change, is_complete=True)
        for change in changes.deliveries.values():
            _write_record(transaction, self._deliveries, change, is_complete=change.record.body is not None)

    async def _read_directories(self, queues: list[RunQueue], results: _Results) -> None:
        directories = await self._directories.get_latest_many(queue.state.workspace_id for queue in queues)
        for queue in queues:
            results[queue].directory = directories.get(queue.state.workspace_id)

    async def _read_deliveries(self, requests: _Requests, results: _Results) -> None:
        delivery_ids = [key for request in requests.values() for key in request.delivery_ids]
        group_keys = [key for request in requests.values() for key in request.group_keys]
        clauses = [
            {field: {"$in": keys}} for field, keys in (("_id", delivery_ids), ("shelf", group_keys)) if keys
        ]
        documents = await self._deliveries.find({"$or": clauses}, _DELIVERY_PROJECTION)
        if not documents:
            return
        for queue, request in requests.items():
            keys = {*request.delivery_ids, *request.group_keys}
            results[queue].deliveries = [
                parse_document(Delivery, document)
                for document in documents
                if document["_id"] in keys or document["shelf"] in keys
            ]

    async def _read_runs(self, requests: _Requests, results: _Results) -> None:
        all_run_ids = [run_id for request in requests.values() for run_id in request.run_ids]
        clauses: list[Document] = [{"_id": {"$in": all_run_ids}}]
        for request in requests.values():
            clauses += [{"slot": build_prefix_filter(f"waiting:{key}")} for key in request.queued_run_keys]
            if request.slot_pairs:
                clauses.append({"slot": {"$in": [build_executing_slot(pair) for pair in request.slot_pairs]}})
        documents = await self._runs.find({"$or": clauses})
        for queue, request in requests.items():
            run_ids, queued_run_keys = set(request.run_ids), set(request.queued_run_keys)
            slot_pairs = set(request.slot_pairs)
            for document in documents:
                issue_id, agent_id = document["issue_id"], document["agent_id"]
                is_queued_here = document["state"] == "queued" and document["runtime_id"] == queue.state.id
                if document["_id"] in run_ids or (
                    is_queued_here and not queued_run_keys.isdisjoint((issue_id, f"{issue_id}:{agent_id}"))
                ):
                    results[queue].runs.append(parse_document(Run, document))
                if document["holds_slot"] and (issue_id, agent_id) in slot_pairs:
                    results[queue].slot_runs.append(parse_document(Run, document))

    async def _read_page(self, queue: RunQueue, page: PageRequest, result: ReadResult) -> None:
        query: Document = {
            "runtime_id": queue.state.id,
            "agent_id": page.agent_id,
            "state": "queued",
            "rank": {"$gt": page.after_rank},
        }
        if page.ready_only:
            query["due_at"] = None
        documents = await self._runs.find(query, sort={"rank": 1}, limit=page.limit)
        result.pages[page.agent_id] = [parse_document(Run, document) for document in documents]

    async def _read_bodies(self, request: ReadRequest, result: ReadResult) -> None:
        documents = await self._deliveries.find_by_ids(request.body_ids, {"body": 1})
        result.bodies = {delivery_id: document["body"] for delivery_id, document in documents.items()}

    async def _read_delayed_runs(self, queue: RunQueue, limit: int, result: ReadResult) -> None:
        query = {"runtime_id": queue.state.id, "due_at": _IS_DATE}
        documents = await self._runs.find(query, sort={"due_at": 1}, limit=limit)
        result.delayed_runs = [parse_document(Run, document) for document in documents]


def _write_record[T: Run | Delivery](
    transaction: Transaction, collection: Collection, change: DirtyRecord[T], *, is_complete: bool
) -> None:
    """Check the record's own version too, because a retry takes records over from another runtime's queue.

    `is_complete` is False for a delivery whose `body` is not loaded.
    """
    document = dump_document(change.record)
    query = {"_id": document["_id"], "version": change.stored_version}
    if not change.stored_version:
        transaction.insert(collection, document)
    elif is_complete:
        # A replacement costs MongoDB less than a `$set` of many fields.
        transaction.replace(collection, query, document)
    else:
        del document["body"]
        transaction.update(collection, query, {"$set": document})


def _get_write_order(change: DirtyRecord[Run]) -> int:
    """The unique index requires that a run releases its `slot` value before the next run takes it."""
    run = change.record
    return 2 if run.state == "queued" else int(run.holds_slot)
