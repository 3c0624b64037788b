"""The public events: CloudEvents 1.0 in structured mode.

`v1` only ever gains fields and types. No event holds a token, an agent's instructions or environment,
a run's steps, or anything from a chat.
"""

from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import Field, TypeAdapter, ValidationError

from callup_contracts.api.comments import FieldChange
from callup_contracts.base import FrozenModel
from callup_contracts.directory import Access, Author, Ref, Role
from callup_contracts.runs import DeliveryFacts, RunFacts
from callup_contracts.states import Priority, StatusCategory
from callup_contracts.topics import PublicTopic

CONTENT_TYPE = "application/cloudevents+json"


class Envelope(FrozenModel):
    specversion: Literal["1.0"] = "1.0"
    id: str
    """Identical in every duplicate of the event."""
    source: str
    """`/workspaces/ID`."""
    subject: str
    """The record's key: the issue's id, or on `directory` the workspace's."""
    sequence: str
    """Counts the subject's events on this topic from 1, as 12 digits. Only a restore leaves a gap."""
    time: datetime
    traceparent: str
    datacontenttype: Literal["application/json"] = "application/json"


class IssueData(FrozenModel):
    id: str
    key: str
    title: str
    description: str
    status: str
    category: StatusCategory
    priority: Priority
    assignee: Ref | None
    project_id: str | None
    creator: Author
    created_at: datetime


class CommentData(FrozenModel):
    id: str
    author: Author
    body: str
    parent_id: str | None
    run_id: str | None
    created_at: datetime


class ChangeData(FrozenModel):
    id: str
    author: Author
    kind: str
    fields: list[FieldChange]


class Gone(FrozenModel):
    id: str


class MemberData(FrozenModel):
    id: str
    name: str
    role: Role
    removed: bool


class AgentData(FrozenModel):
    id: str
    name: str
    owner_id: str
    access: Access
    archived: bool


class SquadData(FrozenModel):
    id: str
    name: str
    leader_id: str
    members: list[Ref]
    archived: bool


class IssueEvent(Envelope):
    """The current state of an issue."""

    type: Literal["callup.issue.created", "callup.issue.updated"]
    data: IssueData


class CommentEvent(Envelope):
    """The current state of a comment."""

    type: Literal["callup.comment.created", "callup.comment.updated"]
    data: CommentData


class ChangeEvent(Envelope):
    """An entry of the timeline that is not a comment. Deliveries name it as their trigger."""

    type: Literal["callup.change.created"]
    data: ChangeData


class DeletionEvent(Envelope):
    """A deletion. Erase your copy of the text. Deleting an issue also deletes its comments."""

    type: Literal["callup.issue.deleted", "callup.comment.deleted"]
    data: Gone


class RunEvent(Envelope):
    """The current state of a run. Rapid changes may be coalesced. Each run has one `finished` event."""

    type: Literal["callup.run.updated", "callup.run.finished"]
    data: RunFacts


class DeliveryEvent(Envelope):
    """The current state of one trigger's delivery to one agent."""

    type: Literal["callup.delivery.updated"]
    data: DeliveryFacts


class MemberEvent(Envelope):
    """The current state of a member."""

    type: Literal["callup.member.updated"]
    data: MemberData


class AgentEvent(Envelope):
    """The current state of an agent."""

    type: Literal["callup.agent.updated"]
    data: AgentData


class SquadEvent(Envelope):
    """The current state of a squad."""

    type: Literal["callup.squad.updated"]
    data: SquadData


IssuesEvent = Annotated[IssueEvent | CommentEvent | ChangeEvent | DeletionEvent, Field(discriminator="type")]
RunsEvent = Annotated[RunEvent | DeliveryEvent, Field(discriminator="type")]
DirectoryEvent = Annotated[MemberEvent | AgentEvent | SquadEvent, Field(discriminator="type")]
PublicEvent = Annotated[IssuesEvent | RunsEvent | DirectoryEvent, Field(discriminator="type")]
PUBLIC_EVENT: TypeAdapter[PublicEvent] = TypeAdapter(PublicEvent)
EVENTS: dict[PublicTopic, tuple[type[Envelope], ...]] = {
    "issues": get_args(get_args(IssuesEvent)[0]),
    "runs": get_args(get_args(RunsEvent)[0]),
    "directory": get_args(get_args(DirectoryEvent)[0]),
}


def get_event_types(event: type[Envelope]) -> tuple[str, ...]:
    return get_args(event.model_fields["type"].annotation)


def read_event(value: bytes) -> PublicEvent | None:
    """Parse a record's `value`. Return None if the event's type is newer than this package."""
    try:
        return PUBLIC_EVENT.validate_json(value)
    except ValidationError as error:
        first_error = error.errors()[0]
        if first_error["type"] == "union_tag_invalid" and not first_error["loc"]:
            return None
        raise
