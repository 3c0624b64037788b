"""The job that deletes the file of an upload whose transaction never committed."""

from callup_comments.attachments.models import DiscardUploadJob
from callup_comments.core.database import Database


async def discard_upload(db: Database, job: DiscardUploadJob) -> None:
    await db.files.delete_file(job.file_id)
