"""A run's output that is too long for a comment is attached to that comment in full."""

from datetime import datetime

from callup_comments.attachments import repository as attachments_repository
from callup_comments.attachments.models import StoredAttachment
from callup_comments.core.jobs import enqueue_job
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.erasure.models import ErasureJob
from callup_contracts.ids import generate_id
from callup_contracts.runs import Attachment, RunDetail


def build_output_attachment(
    *, file_id: str, size: int, issue_id: str, run_id: str, created_at: datetime
) -> StoredAttachment:
    return StoredAttachment(
        id=file_id,
        name="output.md",
        size=size,
        content_type="text/markdown",
        issue_id=issue_id,
        output_run_id=run_id,
        created_at=created_at,
    )


def store_inline_output(uow: UnitOfWork, run: RunDetail, output: bytes) -> Attachment:
    """For an output that arrived in a frame, and so fits a transaction."""
    attachment = build_output_attachment(
        file_id=generate_id(), size=len(output), issue_id=run.issue_id, run_id=run.id, created_at=uow.now
    )
    uow.db.files.insert_in_transaction(uow.transaction, attachment.id, output)
    attachments_repository.insert_attachment(uow, attachment)
    return attachment.to_attachment()


def discard_outputs(uow: UnitOfWork, issue_id: str, outputs: list[Attachment]) -> None:
    if outputs:
        enqueue_job(uow, ErasureJob(issue_id=issue_id, attachment_ids=[output.id for output in outputs]))
