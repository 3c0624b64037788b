"""The stored inbox item."""

from datetime import datetime

from pydantic import BaseModel

from callup_contracts.api.inbox import InboxKind
from callup_contracts.directory import Author


class BaseInboxItem(BaseModel):
    id: str
    kind: InboxKind
    issue_id: str
    comment_id: str | None
    run_id: str | None
    author: Author
    created_at: datetime
    place: str
    """The sort key."""


class StoredInboxItem(BaseInboxItem):
    """One document, however many members it is for."""

    to: list[str]
    """Member ids, or the workspace's id for all who were members at `created_at`."""
    read_by: list[str] = []


class MemberInboxItem(BaseInboxItem):
    """A stored item as it is projected for one member."""

    read: bool
