"""The stored entries of an issue's timeline."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from callup_contracts.api.comments import FieldChange
from callup_contracts.directory import Author
from callup_contracts.runs import Attachment, DeliveryFacts
from callup_contracts.states import DeliveryMode

type EntryType = Literal["comment", "change"]
type ChangeKind = Literal["created", "updated", "started", "retried"]


class StoredEntry(BaseModel):
    """A comment or a change. Deletion keeps its deliveries and erases its text."""

    id: str
    workspace_id: str
    issue_id: str
    number: int
    type: EntryType
    author: Author
    run_id: str | None = None
    created_at: datetime
    deleted: bool = False
    tombstone: bool = False
    """Deleted, and still listed because it has replies."""
    trigger_number: int = 0
    """The number of its latest trigger. 0 if it never had one."""
    deliveries: dict[str, DeliveryFacts] = {}
    """By agent id. Only the consumer of `results` writes them, through `EntryDeliveries`."""

    body: str = ""
    parent_id: str | None = None
    thread_id: str | None = None
    """Set only on a reply."""
    note: bool = False
    attachments: list[Attachment] = []
    edited_at: datetime | None = None
    notified_ids: list[str] = []
    """The members who have an inbox item for a mention in it, or the workspace's id for `@all`."""
    delivery_choices: dict[str, DeliveryMode] = {}
    """By agent id. Stored, like `starts_assignee`, so that a lost trigger can be rebuilt."""

    kind: ChangeKind = "updated"
    fields: list[FieldChange] = []
    starts_assignee: bool = True


class EntryDeliveries(BaseModel):
    """The fields of a stored entry that the projection of its deliveries needs."""

    id: str
    type: EntryType
    created_at: datetime
    edited_at: datetime | None
    deleted: bool
    deliveries: dict[str, DeliveryFacts]

    @property
    def is_held(self) -> bool:
        """If so, the stored field `held_in` has its issue's `list_id`."""
        return not self.deleted and any(delivery.state == "held" for delivery in self.deliveries.values())
