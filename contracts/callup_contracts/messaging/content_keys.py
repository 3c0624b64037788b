"""Content keys: which issue or comment a copy of users' text belongs to, so that erasure finds it by index.

A key is `ISSUE_ID:ITEM_ID`. The item is a comment or an attachment, or else the issue itself.
"""

from pydantic import BaseModel

from callup_contracts import public
from callup_contracts.ids import derive_id
from callup_contracts.messaging.commands import RequestDelivery
from callup_contracts.messaging.results import IssueProgress
from callup_contracts.messaging.triggers import CommentWritten


def build_content_key(issue_id: str, item_id: str | None = None) -> str:
    return f"{issue_id}:{item_id or issue_id}"


def derive_output_comment_id(run_id: str) -> str:
    return derive_id("output", run_id)


def get_content_key(record: BaseModel) -> str | None:
    """None for a Kafka record that holds no text of an issue."""
    match record:
        case CommentWritten():
            return build_content_key(record.issue_id, record.trigger_id)
        case RequestDelivery() if record.body or record.origin.attachments:
            return build_content_key(record.issue_id, record.trigger_id)
        case public.CommentEvent():
            return build_content_key(record.subject, record.data.id)
        case public.IssueEvent() | public.ChangeEvent():
            return build_content_key(record.subject)
        case IssueProgress(run=run) if run and record.output:
            return build_content_key(record.issue_id, derive_output_comment_id(run.id))
        case IssueProgress(run=run) if run and (run.message or run.approvals):
            return build_content_key(record.issue_id)
    return None
