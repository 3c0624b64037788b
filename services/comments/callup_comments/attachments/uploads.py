"""An upload's file is written before its transaction. A durable job deletes the file unless that commits."""

from collections.abc import AsyncIterable, AsyncIterator
from datetime import timedelta

from callup_chassis.clock import get_current_time
from callup_chassis.http.problems import build_not_found_error
from callup_comments.attachments import repository
from callup_comments.attachments.models import DiscardUploadJob, StoredAttachment
from callup_comments.core.database import Database
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.issues.repository import IssueMap
from callup_contracts.runs import Attachment

_UPLOAD_TIMEOUT = timedelta(hours=3)
"""Longer than the largest file takes at the lowest accepted rate."""


async def store_upload(db: Database, issue_id: str, file_id: str, chunks: AsyncIterable[bytes]) -> int:
    """Write the file, and return its size in bytes. `complete_upload` must follow."""
    size = 0

    async def count_bytes() -> AsyncIterator[bytes]:
        nonlocal size
        async for chunk in chunks:
            size += len(chunk)
            yield chunk

    job = DiscardUploadJob(file_id=file_id)
    await repository.save_upload_job(db, issue_id, job, due_at=get_current_time() + _UPLOAD_TIMEOUT)
    await db.files.upload_file(file_id, count_bytes())
    return size


async def complete_upload(uow: UnitOfWork, attachment: StoredAttachment) -> Attachment:
    """Insert `attachment` and cancel its job. Loading the issue orders this against the issue's deletion."""
    issue = await uow.get_map(IssueMap).get(attachment.issue_id)
    if issue is None or issue.deleted:
        raise build_not_found_error("issue", attachment.issue_id)
    repository.delete_upload_job(uow, attachment.issue_id, attachment.id)
    repository.insert_attachment(uow, attachment)
    return attachment.to_attachment()
