"""Format 1 erased only some copies of deleted text, and none if the request was interrupted.

This enqueues an erasure job for every earlier deletion. The comments service runs them once it starts.
"""

from collections.abc import AsyncIterator

from callup_chassis.clock import get_current_time
from callup_chassis.mongo.client import Collection, Mongo
from callup_chassis.mongo.queries import Document
from callup_chassis.service import Service
from callup_comments.core.database import Database
from callup_comments.core.jobs import build_job_document
from callup_comments.erasure.models import ErasureJob
from callup_comments.erasure.redaction import parse_record
from callup_comments.erasure.repository import SERVICE_NAMES
from callup_contracts.messaging.content_keys import get_content_key

_BATCH_SIZE = 500
_OUTBOX_BATCH_SIZE = 20


async def migrate(service: Service) -> None:
    db = Database(service.mongo)
    for service_name in SERVICE_NAMES:
        await _add_content_keys(service.mongo.get_collection(service_name, "outbox"))
    async for issue in _iterate_documents(db.issues, {"deleted": True}, {"triggers": 1}):
        job = ErasureJob(issue_id=issue["_id"], whole_issue=True, trigger_number=issue["triggers"])
        await _store_job(db, issue["_id"], job)
    fields = {"issue_id": 1, "author": 1, "created_at": 1}
    async for comment in _iterate_documents(db.entries, {"deleted": True}, fields):
        issue_document = await db.issues.find_one({"_id": comment["issue_id"]}, {"triggers": 1})
        job = ErasureJob(
            issue_id=comment["issue_id"],
            entry_ids=[comment["_id"]],
            attachment_ids=await _find_abandoned_attachment_ids(db, comment),
            trigger_number=issue_document["triggers"] if issue_document else 0,
        )
        await _store_job(db, comment["_id"], job)
    await _delete_orphaned_files(db, service.mongo)


async def _add_content_keys(outbox: Collection) -> None:
    untagged = {"content_keys": {"$exists": False}}
    async for row in _iterate_documents(outbox, untagged, {"records": 1}, _OUTBOX_BATCH_SIZE):
        records = (parse_record(topic, value) for topic, _, value in row["records"])
        if keys := {key for record in records if record and (key := get_content_key(record))}:
            await outbox.update({"_id": row["_id"]}, {"$set": {"content_keys": sorted(keys)}})


async def _find_abandoned_attachment_ids(db: Database, comment: Document) -> list[str]:
    """A deleted comment no longer names its files: they are its author's earlier uploads that nothing has."""
    earlier_uploads = {
        "issue_id": comment["issue_id"],
        "member_id": comment["author"]["id"],
        "created_at": {"$lte": comment["created_at"]},
    }
    attachment_ids = []
    for attachment in await db.attachments.find(earlier_uploads, {"_id": 1}):
        attached = {"issue_id": comment["issue_id"], "deleted": False, "attachments.id": attachment["_id"]}
        if not await db.entries.find_one(attached, {"_id": 1}):
            attachment_ids.append(attachment["_id"])
    return attachment_ids


async def _delete_orphaned_files(db: Database, mongo: Mongo) -> None:
    """No upload is in progress, so a file without an attachment is from an interrupted request."""
    for name, field in (("files.files", "_id"), ("files.chunks", "files_id")):
        collection, last_id = mongo.get_collection("comments", name), ""
        while documents := await collection.find(
            {field: {"$gt": last_id}}, {field: 1}, sort={field: 1}, limit=1
        ):
            last_id = documents[0][field]
            if not await db.attachments.find_one({"_id": last_id}, {"_id": 1}):
                await db.files.delete_file(last_id)


async def _store_job(db: Database, deleted_id: str, job: ErasureJob) -> None:
    await db.jobs.upsert(
        {"_id": f"erase:{deleted_id}"}, {"$setOnInsert": build_job_document(job, get_current_time())}
    )


async def _iterate_documents(
    collection: Collection, query: Document, fields: Document, batch_size: int = _BATCH_SIZE
) -> AsyncIterator[Document]:
    last_id = ""
    while documents := await collection.without_timeout().find(
        query | {"_id": {"$gt": last_id}}, fields, sort={"_id": 1}, limit=batch_size
    ):
        for document in documents:
            yield document
        last_id = documents[-1]["_id"]
