"""The queries of an erasure. They reach the router's and the scheduler's databases too."""

from datetime import datetime
from typing import NamedTuple

from callup_chassis.mongo.client import Collection, Mongo
from callup_chassis.mongo.queries import NON_EMPTY_STRING, Document, build_prefix_filter
from callup_chassis.serialization import parse_document
from callup_comments.attachments.models import DiscardUploadJob
from callup_comments.attachments.repository import build_upload_filter
from callup_comments.core.database import Database
from callup_comments.core.pagination import Paginator, build_invalid_cursor_error
from callup_comments.erasure.models import ErasureJob, RunInterval, StoredRuntimeErasure
from callup_comments.runs.repository import ANY_STATE_FILTER, build_run_counter_id
from callup_comments.timeline.repository import ERASED_ENTRY_FIELDS
from callup_contracts.ids import generate_id

SERVICE_NAMES = ("comments", "router", "scheduler")
DOCUMENT_BATCH_SIZE = 500
RUN_BATCH_SIZE = 50
LARGE_DOCUMENT_BATCH_SIZE = 4
"""For files, outbox rows and parked records, each of which can hold megabytes."""


class StoredRecord(NamedTuple):
    """A Kafka record in a MongoDB document: in an outbox row, parked, or buffered by the router."""

    document_id: str
    topic: str
    key: str
    value: bytes


class OutboxRow(NamedTuple):
    id: str
    content_keys: list[str]
    records: list[StoredRecord]


class ErasureRepository:
    """A method that returns a bool processes one batch, and returns whether more documents may remain."""

    def __init__(self, db: Database, mongo: Mongo) -> None:
        self._db = db
        self._router_cursors = mongo.get_collection("router", "cursors")
        self._routes = mongo.get_collection("router", "routes")
        self._buffered_triggers = mongo.get_collection("router", "early")
        self._scheduler_runs = mongo.get_collection("scheduler", "runs")
        self._deliveries = mongo.get_collection("scheduler", "deliveries")
        self._outboxes = {name: mongo.get_collection(name, "outbox") for name in SERVICE_NAMES}
        self._parked_records = {name: mongo.get_collection(name, "parked") for name in SERVICE_NAMES}

    async def get_routed_trigger_number(self, issue_id: str) -> int:
        cursor = await self._router_cursors.find_one({"_id": issue_id}, {"number": 1})
        return int(cursor["number"]) if cursor else 0

    async def list_routed_runtime_ids(self, issue_id: str) -> list[str]:
        cursor = await self._router_cursors.find_one({"_id": issue_id}, {"runtime_ids": 1})
        return list(cursor["runtime_ids"]) if cursor else []

    async def invalidate_run_counter(self, issue_id: str) -> None:
        """Fails the commit of a results batch that read the issue before this call."""
        await self._db.counters.upsert({"_id": build_run_counter_id(issue_id)}, {"$inc": {"version": 1}})

    async def erase_entries(self, issue_id: str) -> bool:
        entry_ids = await _find_ids(self._db.entries, {"issue_id": issue_id, "deleted": False})
        if entry_ids:
            await self.erase_deliveries(entry_ids)
            await self._db.entries.update({"_id": {"$in": entry_ids}}, {"$set": ERASED_ENTRY_FIELDS})
        return len(entry_ids) == DOCUMENT_BATCH_SIZE

    async def erase_deliveries(self, entry_ids: list[str]) -> None:
        """The version is unchanged: the scheduler's cached copy must still pass its compare-and-set."""
        if entry_ids:
            await self._deliveries.update(
                {"$or": [{"_id": build_prefix_filter(entry_id)} for entry_id in entry_ids]},
                {"$set": {"body": "", "size": 0, "origin.attachments": []}},
            )

    async def delete_attachments(self, job: ErasureJob) -> bool:
        query: Document = (
            {"issue_id": job.issue_id} if job.whole_issue else {"_id": {"$in": job.attachment_ids}}
        )
        attachment_ids = await _find_ids(self._db.attachments, query, LARGE_DOCUMENT_BATCH_SIZE)
        for attachment_id in attachment_ids:
            # Delete the file first, so that a retry still finds its id.
            await self._db.files.delete_file(attachment_id)
            await self._db.attachments.delete({"_id": attachment_id})
        return len(attachment_ids) == LARGE_DOCUMENT_BATCH_SIZE

    async def delete_unfinished_uploads(self, job: ErasureJob) -> bool:
        """Keeps each upload's own job, for the chunks that are still arriving. Advances `job.cursor`."""
        id_range = build_upload_filter(job.issue_id)
        upload_jobs = await _read_page(self._db.jobs, job, id_range, LARGE_DOCUMENT_BATCH_SIZE)
        for upload_job in upload_jobs:
            await self._db.files.delete_file(DiscardUploadJob.model_validate(upload_job["state"]).file_id)
        return len(upload_jobs) == LARGE_DOCUMENT_BATCH_SIZE

    async def list_runs(self, issue_id: str, after_sort_key: str) -> list[RunInterval]:
        documents = await self._db.runs.find(
            {"issue_id": issue_id, "state": ANY_STATE_FILTER, "place": {"$gt": after_sort_key}},
            dict.fromkeys(RunInterval.model_fields, 1),
            sort={"place": 1},
            limit=RUN_BATCH_SIZE,
        )
        return [parse_document(RunInterval, document) for document in documents]

    async def delete_steps(self, run_ids: list[str]) -> bool:
        query = {"$or": [{"_id": build_prefix_filter(run_id)} for run_id in run_ids]}
        return await _delete_batch(self._db.steps, query)

    async def erase_run_texts(self, run_ids: list[str]) -> None:
        for runs in (self._db.runs, self._scheduler_runs):
            await runs.update({"_id": {"$in": run_ids}}, {"$set": {"message": None, "approvals": []}})

    async def is_run_of_issue(self, run_id: str, issue_id: str) -> bool:
        return bool(await self._scheduler_runs.find_one({"_id": run_id, "issue_id": issue_id}, {"_id": 1}))

    async def delete_inbox_items(self, job: ErasureJob) -> bool:
        query: Document = {"issue_id": job.issue_id}
        if not job.whole_issue:
            query["comment_id"] = {"$in": job.entry_ids}
        return await _delete_batch(self._db.inbox, query)

    async def erase_stored_responses(self, job: ErasureJob) -> bool:
        """Keeps the idempotency key's document, so that a repeated request still has no effect."""
        key_ids = await _find_ids(self._db.idempotency_records, job.build_content_filter())
        if key_ids:
            await self._db.idempotency_records.update(
                {"_id": {"$in": key_ids}}, {"$unset": {"answer": 1, "content_keys": 1}}
            )
        return len(key_ids) == DOCUMENT_BATCH_SIZE

    async def delete_routes(self, issue_id: str) -> bool:
        return await _delete_batch(self._routes, {"_id": build_prefix_filter(issue_id)})

    async def list_buffered_triggers(self, job: ErasureJob) -> list[StoredRecord]:
        """Advances `job.cursor`."""
        rows = await _read_page(
            self._buffered_triggers, job, build_prefix_filter(job.issue_id), RUN_BATCH_SIZE
        )
        return [
            StoredRecord(document_id=row["_id"], topic="triggers", key=job.issue_id, value=row["trigger"])
            for row in rows
        ]

    async def replace_buffered_trigger(self, record: StoredRecord, value: bytes) -> None:
        await self._buffered_triggers.update({"_id": record.document_id}, {"$set": {"trigger": value}})

    async def list_outbox_rows(self, service_name: str, job: ErasureJob) -> list[OutboxRow]:
        rows = await self._outboxes[service_name].find(
            job.build_content_filter(), {"records": 1, "content_keys": 1}, limit=LARGE_DOCUMENT_BATCH_SIZE
        )
        return [
            OutboxRow(
                id=row["_id"],
                content_keys=row["content_keys"],
                records=[
                    StoredRecord(document_id=row["_id"], topic=topic, key=key, value=value)
                    for topic, key, value in row["records"]
                ],
            )
            for row in rows
        ]

    async def redact_outbox_row(
        self, service_name: str, row_id: str, values_by_index: dict[int, bytes], content_keys: list[str]
    ) -> None:
        """Replaces each record separately, because another job may be redacting the same row."""
        update: Document = {"$pullAll": {"content_keys": content_keys}}
        if values_by_index:
            update["$set"] = {f"records.{index}.2": value for index, value in values_by_index.items()}
        await self._outboxes[service_name].update({"_id": row_id}, update)

    async def list_parked_records(self, service_name: str, job: ErasureJob) -> list[StoredRecord]:
        """Of all issues. Advances `job.cursor`."""
        rows = await _read_page(
            self._parked_records[service_name], job, NON_EMPTY_STRING, LARGE_DOCUMENT_BATCH_SIZE
        )
        return [
            StoredRecord(document_id=row["_id"], topic=row["topic"], key=row["key"], value=row["value"])
            for row in rows
        ]

    async def replace_parked_record(self, service_name: str, record: StoredRecord, value: bytes) -> None:
        unchanged = {"_id": record.document_id, "value": record.value}
        await self._parked_records[service_name].update(unchanged, {"$set": {"value": value}})

    async def list_entry_creation_times(self, entry_ids: list[str]) -> list[datetime]:
        entries = await self._db.entries.find_by_ids(entry_ids, {"created_at": 1})
        return [entry["created_at"] for entry in entries.values()]

    async def request_runtime_erasure(self, runtime_id: str, issue_id: str, agent_id: str) -> None:
        erasure = StoredRuntimeErasure(
            id=f"{runtime_id}:{issue_id}:{agent_id}",
            issue_id=issue_id,
            agent_id=agent_id,
            request_id=generate_id(),
        )
        await self._db.runtime_erasures.upsert(
            {"_id": erasure.id}, {"$set": erasure.model_dump(exclude={"id"})}
        )


async def list_runtime_erasures(
    db: Database, paginator: Paginator, runtime_id: str
) -> tuple[list[StoredRuntimeErasure], str | None]:
    if paginator.cursor and not paginator.cursor.startswith(f"{runtime_id}:"):
        raise build_invalid_cursor_error(paginator.cursor)
    query = {"_id": build_prefix_filter(runtime_id)}
    documents, next_cursor = await paginator.read_page(db.runtime_erasures, query, "_id", "oldest")
    return [parse_document(StoredRuntimeErasure, document) for document in documents], next_cursor


async def delete_runtime_erasures(db: Database, runtime_id: str, request_ids: list[str]) -> None:
    await db.runtime_erasures.delete(
        {"_id": build_prefix_filter(runtime_id), "request_id": {"$in": request_ids}}
    )


async def _read_page(
    collection: Collection, job: ErasureJob, id_range: Document, limit: int
) -> list[Document]:
    """The documents in `id_range` that follow `job.cursor`, which it advances."""
    query = {"_id": id_range | {"$gt": job.cursor or id_range["$gt"]}}
    documents = await collection.find(query, sort={"_id": 1}, limit=limit)
    if documents:
        job.cursor = documents[-1]["_id"]
    return documents


async def _find_ids(collection: Collection, query: Document, limit: int = DOCUMENT_BATCH_SIZE) -> list[str]:
    return [document["_id"] for document in await collection.find(query, {"_id": 1}, limit=limit)]


async def _delete_batch(collection: Collection, query: Document) -> bool:
    document_ids = await _find_ids(collection, query)
    if document_ids:
        await collection.delete({"_id": {"$in": document_ids}})
    return len(document_ids) == DOCUMENT_BATCH_SIZE
