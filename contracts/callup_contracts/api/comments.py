"""Comments, an issue's timeline, and previews of where a trigger would go."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from callup_contracts import limits
from callup_contracts.api.common import Body, Id, RequestModel, ResponseModel, Text
from callup_contracts.api.runs import Delivery, Run
from callup_contracts.directory import Author
from callup_contracts.runs import Attachment
from callup_contracts.states import DeliveryMode, DeliveryReason, DeliverySource, RoutingRule


class CommentDraft(RequestModel):
    body: Text
    parent_id: Id | None = None
    delivery: dict[Id, DeliveryMode] = Field({}, max_length=limits.MAX_MENTIONS)
    """The delivery mode, by agent id."""
    seen_runs: dict[Id, Id] = Field({}, max_length=limits.MAX_MENTIONS)
    """The run that the author saw, by agent id. If that run has ended, its successor is not affected."""
    attachment_ids: list[Id] = Field([], max_length=20)


class CommentCreate(CommentDraft):
    body: Body


class CommentUpdate(RequestModel):
    body: Body


class TimelineEntry(ResponseModel):
    id: str
    issue_id: str
    number: int
    """Its sequence number in the issue's timeline."""
    author: Author
    run_id: str | None = None
    """The run that wrote it."""
    created_at: datetime
    deliveries: list[Delivery] = []


class Comment(TimelineEntry):
    type: Literal["comment"] = "comment"
    body: str
    parent_id: str | None = None
    thread_id: str
    """The id of the thread's first comment."""
    note: bool = False
    attachments: list[Attachment] = []
    edited_at: datetime | None = None
    deleted: bool = False
    """A tombstone: a deleted comment that is listed, with an empty `body`, because it has replies."""


class PostedComment(Comment):
    warnings: list[str] = []
    routed: bool = False
    """Whether `deliveries` is complete. If not, the comment is stored, and routing is pending."""


class FieldChange(ResponseModel):
    field: Literal["title", "description", "status", "priority", "assignee", "project"]
    before: str | None = None
    after: str | None = None


class Change(TimelineEntry):
    type: Literal["change"] = "change"
    kind: Literal["created", "updated", "started", "retried"]
    fields: list[FieldChange] = []


Entry = Annotated[Comment | Change, Field(discriminator="type")]


class Target(ResponseModel):
    agent_id: str
    agent_name: str | None = None
    """None for an agent that the author may not see."""
    source: DeliverySource
    squad_id: str | None = None
    will_start: bool
    reason: DeliveryReason | None = None
    """Why it will not start."""
    runtime_offline: bool = False
    waiting_run_id: str | None = None
    """The queued run that it would join."""
    running_run_id: str | None = None
    options: list[DeliveryMode] = []
    default: DeliveryMode | None = None
    warnings: list[str] = []


class Preview(ResponseModel):
    rule: RoutingRule
    targets: list[Target]
    warnings: list[str] = []


class Explanation(ResponseModel):
    entry: Entry
    rule: RoutingRule | None
    """None until the router has decided."""
    explanation: str
    runs: list[Run]
