"""The queries and indexes of attachments, and of the jobs for unfinished uploads."""

from datetime import datetime

from callup_chassis.mongo.queries import NON_EMPTY_STRING, Document, build_prefix_filter
from callup_chassis.serialization import parse_document
from callup_comments.attachments.models import DiscardUploadJob, StoredAttachment
from callup_comments.core.database import Database
from callup_comments.core.jobs import build_job_document
from callup_comments.core.unit_of_work import UnitOfWork
from callup_contracts.runs import Attachment


async def create_indexes(db: Database) -> None:
    await db.attachments.create_index({"issue_id": 1})
    await db.attachments.create_index(
        {"output_run_id": 1}, partialFilterExpression={"output_run_id": NON_EMPTY_STRING}
    )
    await db.files.create_indexes()


async def load_attachments(db: Database, attachment_ids: list[str]) -> dict[str, StoredAttachment]:
    """By id, without hidden ones."""
    documents = await db.attachments.find_by_ids(attachment_ids)
    return {
        attachment_id: parse_document(StoredAttachment, document)
        for attachment_id, document in documents.items()
        if document["issue_id"]
    }


async def load_run_outputs(db: Database, run_ids: list[str]) -> dict[str, list[Attachment]]:
    """By run id."""
    outputs: dict[str, list[Attachment]] = {}
    if run_ids:
        for document in await db.attachments.find({"output_run_id": NON_EMPTY_STRING | {"$in": run_ids}}):
            outputs.setdefault(document["output_run_id"], []).append(parse_document(Attachment, document))
    return outputs


def insert_attachment(uow: UnitOfWork, attachment: StoredAttachment) -> None:
    fields = attachment.model_dump(exclude={"id"}, exclude_none=True)
    uow.transaction.insert(uow.db.attachments, {"_id": attachment.id, **fields})


def hide_attachment(uow: UnitOfWork, attachment_id: str) -> None:
    """An upsert, because an update of an attachment that is already erased would fail the commit."""
    uow.transaction.update(
        uow.db.attachments, {"_id": attachment_id}, {"$set": {"issue_id": ""}}, upsert=True
    )


def build_upload_filter(issue_id: str) -> Document:
    """Matches the ids of the jobs for an issue's unfinished uploads."""
    return build_prefix_filter(f"upload:{issue_id}")


async def save_upload_job(db: Database, issue_id: str, job: DiscardUploadJob, due_at: datetime) -> None:
    await db.jobs.upsert(
        {"_id": _build_job_id(issue_id, job.file_id)}, {"$set": build_job_document(job, due_at)}
    )


def delete_upload_job(uow: UnitOfWork, issue_id: str, file_id: str) -> None:
    uow.transaction.delete(uow.db.jobs, {"_id": _build_job_id(issue_id, file_id)})


def _build_job_id(issue_id: str, file_id: str) -> str:
    return f"upload:{issue_id}:{file_id}"
