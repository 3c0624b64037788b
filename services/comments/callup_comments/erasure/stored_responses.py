"""Prevents the replay of an idempotent response that contains since-deleted text."""

from pydantic import BaseModel

from callup_comments.core.idempotency import build_deleted_error
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.issues import repository as issues_repository
from callup_comments.issues.repository import IssueMap
from callup_comments.timeline import repository as timeline_repository
from callup_contracts.api.chats import Chat
from callup_contracts.api.comments import TimelineEntry
from callup_contracts.api.common import Page
from callup_contracts.api.issues import BatchResult, IssueSummary
from callup_contracts.messaging.content_keys import build_content_key
from callup_contracts.runs import Attachment


def get_response_content_keys(uow: UnitOfWork, response: BaseModel | None) -> list[str]:
    if isinstance(response, Attachment):
        # An attachment does not name its issue, which is the only one that its transaction loaded.
        return [build_content_key(issue_id, response.id) for issue_id in uow.get_map(IssueMap).loaded_ids]
    return _get_issue_content_keys(response)


async def check_response_not_deleted(uow: UnitOfWork, response: BaseModel | None) -> None:
    """The erasure job may not have reached the stored response yet."""
    keys = [key.partition(":") for key in _get_issue_content_keys(response)]
    # Query MongoDB, because `uow` may have a stale cached copy of an issue.
    if await issues_repository.find_deleted_issue_ids(uow.db, {issue_id for issue_id, _, _ in keys}):
        raise build_deleted_error()
    if await timeline_repository.find_deleted_entry_ids(uow.db, {item_id for _, _, item_id in keys}):
        raise build_deleted_error()


def _get_issue_content_keys(response: BaseModel | None) -> list[str]:
    """The keys of a response that names its issues."""
    match response:
        case TimelineEntry():
            return [build_content_key(response.issue_id, response.id)]
        case IssueSummary() | Chat():
            return [build_content_key(response.id)]
        case Page():
            results = (item for item in response.items if isinstance(item, BatchResult))
            return [build_content_key(result.issue.id) for result in results if result.issue]
    return []
