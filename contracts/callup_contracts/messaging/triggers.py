"""The `triggers` topic, from the comments service to the router, and the router's preview API."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from callup_contracts.base import FrozenModel
from callup_contracts.directory import Author, Ref
from callup_contracts.runs import Attachment
from callup_contracts.states import (
    DeliveryAction,
    DeliveryMode,
    DeliveryReason,
    DeliverySource,
    Priority,
    RoutingRule,
    StatusCategory,
)


class ActorContext(FrozenModel):
    """The author of an action, and the members whose Access applies to it."""

    author: Author
    actor_ids: list[str]
    hop: int = 0
    """0 for a member. For an agent, one more than its run's."""
    run_id: str | None = None
    run_issue_id: str | None = None
    squad_id: str | None = None
    """The squad that the agent leads in that run."""


class CommentFacts(FrozenModel):
    """The routing inputs of a comment."""

    type: Literal["comment"] = "comment"
    writer: ActorContext
    note: bool = False
    mentions: list[Ref] = []
    mentions_all: bool = False
    parent_id: str | None = None
    thread_id: str | None = None
    """Set only for a reply."""
    assignee: Ref | None = None
    chat_agent_id: str | None = None
    choices: dict[str, DeliveryMode] = {}


class IssueState(FrozenModel):
    category: StatusCategory
    assignee: Ref | None


class ChangeFacts(FrozenModel):
    """The routing inputs of a change to an issue."""

    type: Literal["change"] = "change"
    writer: ActorContext
    issue_id: str
    before: IssueState | None
    """None when the issue is being created."""
    after: IssueState
    start: bool = True
    start_now: bool = False


class BaseTrigger(FrozenModel):
    workspace_id: str
    revision: int
    """The directory's revision when the API accepted the trigger."""
    issue_id: str
    number: int
    """Counts the issue's triggers from 1, with no gaps."""
    trace_id: str
    at: datetime
    priority: Priority


class EntryTrigger(BaseTrigger):
    trigger_id: str
    order: int
    """The entry's number in the timeline."""


class CommentWritten(EntryTrigger):
    type: Literal["comment_written"] = "comment_written"
    facts: CommentFacts
    body: str
    attachments: list[Attachment] = []
    seen_runs: dict[str, str] = {}
    edit: bool = False
    report: bool = False


class CommentsDeleted(BaseTrigger):
    type: Literal["comments_deleted"] = "comments_deleted"
    comment_ids: list[str]


class IssueChanged(EntryTrigger):
    type: Literal["issue_changed"] = "issue_changed"
    facts: ChangeFacts


class IssueDeleted(BaseTrigger):
    type: Literal["issue_deleted"] = "issue_deleted"


class RunRetried(EntryTrigger):
    type: Literal["run_retried"] = "run_retried"
    writer: ActorContext
    run_id: str
    agent_id: str


class DeliveryActionRequested(BaseTrigger):
    """A member retries, resumes or drops one delivery."""

    type: Literal["delivery_moved"] = "delivery_moved"
    trigger_id: str
    agent_id: str
    action: DeliveryAction
    choice: DeliveryMode = "after"


Trigger = Annotated[
    CommentWritten | CommentsDeleted | IssueChanged | IssueDeleted | RunRetried | DeliveryActionRequested,
    Field(discriminator="type"),
]
TRIGGER_ADAPTER: TypeAdapter[Trigger] = TypeAdapter(Trigger)


class Destination(FrozenModel):
    agent_id: str
    source: DeliverySource
    squad_id: str | None = None
    """The agent is triggered as this squad's leader."""
    outcome: Literal["wanted", "skipped", "refused"] = "wanted"
    reason: DeliveryReason | None = None


class RoutingResult(FrozenModel):
    rule: RoutingRule
    destinations: list[Destination] = []


class PreviewRequest(FrozenModel):
    """Requests the routing of `facts`, without storing it."""

    workspace_id: str
    revision: int
    issue_id: str = ""
    number: int = 0
    """The number of the issue's latest trigger, which the router awaits before it routes a reply."""
    facts: list[Annotated[CommentFacts | ChangeFacts, Field(discriminator="type")]]


ROUTING_RESULTS_ADAPTER: TypeAdapter[list[RoutingResult]] = TypeAdapter(list[RoutingResult])
