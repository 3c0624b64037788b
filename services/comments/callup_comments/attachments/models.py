"""The stored attachment, and the job that deletes the file of an unfinished upload."""

from datetime import datetime

from callup_comments.core.jobs import DurableJob
from callup_contracts.runs import Attachment


class StoredAttachment(Attachment):
    """Its content is the file with the same id."""

    issue_id: str
    """Empty once its last comment is deleted, so that it can be neither downloaded nor attached again."""
    created_at: datetime
    member_id: str | None = None
    """The member who uploaded it."""
    output_run_id: str | None = None
    """The run whose output it is."""

    def to_attachment(self) -> Attachment:
        return Attachment(id=self.id, name=self.name, size=self.size, content_type=self.content_type)


class DiscardUploadJob(DurableJob):
    kind = "discard_upload"

    file_id: str
