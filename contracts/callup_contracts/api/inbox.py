"""A member's inbox."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from callup_contracts.api.common import Id, RequestModel, ResponseModel
from callup_contracts.directory import Author

InboxKind = Literal["mentioned", "assigned", "answered", "in_review", "failed", "held", "refused", "approval"]


class InboxItem(ResponseModel):
    id: str
    kind: InboxKind
    issue_id: str
    issue_key: str
    issue_title: str
    comment_id: str | None = None
    run_id: str | None = None
    author: Author
    """The author of the comment or change, or the agent that the item is about."""
    created_at: datetime
    read: bool = False


class InboxMark(RequestModel):
    ids: list[Id] | None = Field(None, max_length=500)
    """If omitted, every item is marked."""
    read: bool = True
