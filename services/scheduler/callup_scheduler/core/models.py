"""The scheduler's stored documents: runs, deliveries, and the state of each runtime's queue."""

from datetime import datetime, timedelta
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, computed_field

from callup_contracts.directory import Tool
from callup_contracts.messaging.commands import AgentBinding, TriggerOrigin
from callup_contracts.runs import DailyTokenUsage, DeliveryFacts, RunDetail
from callup_contracts.states import DeliveryReason, Priority

_PRIORITY_LEVELS: dict[Priority, int] = {"none": 0, "low": 1, "medium": 2, "high": 3, "urgent": 4}
PRIORITY_OFFSET = timedelta(minutes=5)
"""Subtracted from `asked_at` for each priority level. A fixed offset prevents starvation."""
MAX_CACHED_BODY_BYTES = 2048
"""A body up to this size is loaded and cached with its delivery. A longer one is loaded only to be sent."""


class Pair(NamedTuple):
    issue_id: str
    agent_id: str


class Run(RunDetail):
    workspace_id: str
    binding: AgentBinding
    asked_at: datetime
    """When the API accepted the run's first trigger."""
    priority: Priority
    rank: str = ""
    """The sort key of queued runs."""
    issue_number: int = 0
    """The number of the trigger that last set `priority`."""
    inputs: int = 0
    """The number of deliveries in the run while it is queued."""
    unread: int = 0
    """The number of steers that the model has not read."""
    last_steer_id: str | None = None
    handovers: int = 0
    """The number of times that the task has been sent."""
    member_waits: bool = False
    """A member's trigger has joined the run, so no backoff applies."""
    reset_stated: bool = False
    """`retry_at` is the provider's reset time, which a member's trigger does not cancel."""
    held_until: datetime | None = None

    @property
    def pair(self) -> Pair:
        return Pair(self.issue_id, self.agent_id)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def slot(self) -> str | None:
        """Uniquely indexed: a pair has one executing run, and one queued run for each binding."""
        if self.holds_slot:
            return build_executing_slot(self.pair)
        if self.state == "queued":
            return f"waiting:{self.issue_id}:{self.agent_id}:{self.binding.number}"
        return None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def due_at(self) -> datetime | None:
        """If set, the queued run is not dispatched, and is revalidated at this time."""
        return (self.held_until or self.retry_at) if self.state == "queued" else None

    def set_priority(self, priority: Priority) -> None:
        self.priority = priority
        effective_time = self.asked_at - PRIORITY_OFFSET * _PRIORITY_LEVELS[priority]
        self.rank = f"{int(effective_time.timestamp() * 1e6):017d}{self.id[:8]}"


class Delivery(DeliveryFacts):
    model_config = ConfigDict(serialize_by_alias=True)

    id: str
    workspace_id: str
    issue_id: str
    runtime_id: str
    number: int
    """The number of the last trigger that was applied to this delivery."""
    origin: TriggerOrigin
    body: str | None = None
    """None if it has not been loaded."""
    size: int = 0
    """The length of `body` in bytes."""
    text_number: int = 0
    """The number of the trigger that set `body`. After a rebinding, a retry can arrive before an edit."""
    unwanted: DeliveryReason | None = None
    """Why the trigger was withdrawn. A delivery that was already sent is excluded from any later run."""
    steers: int = 0
    """The number of times that the delivery has become a steer."""
    steer_sent: bool = False

    @property
    def steer_id(self) -> str:
        return f"{self.trigger_id}:{self.steers}"

    @property
    def is_unread_steer(self) -> bool:
        return self.steer and self.state == "waiting"

    @computed_field(alias="shelf")  # type: ignore[prop-decorator]
    @property
    def group_key(self) -> str | None:
        """The indexed lookup key: the id of its run, or a key of its issue while it is held with no run."""
        return self.current_run_id or (build_held_group_key(self.issue_id) if self.state == "held" else None)


class RuntimeState(BaseModel):
    id: str
    workspace_id: str
    epoch: int = 0
    gateway_partition: int = 0
    online: bool = False
    capacity: int = 0
    steering: bool = False
    tools: list[Tool] | None = None
    presence_version: int = 0
    runs_made: int = 0
    """The number of runs created so far, from which run ids are derived."""
    slot_ids: list[str] = []
    """The ids of the runs that hold a slot."""
    waiting: dict[str, int] = {}
    """The number of queued runs by agent id, for agents that have any."""
    spent: dict[str, DailyTokenUsage] = {}
    """By agent id."""
    to_review: list[str] = []
    """The ids of the agents whose queued runs must be revalidated after a directory change."""
    reviewed_rank: str = ""
    """The rank up to which the runs of the last agent in `to_review` have been revalidated."""
    wake_at: datetime | None = None
    probe_at: datetime | None = None
    next_due_at: datetime | None = None
    """When the queue must be processed even if no command arrives."""


def build_delivery_id(trigger_id: str, agent_id: str) -> str:
    return f"{trigger_id}:{agent_id}"


def build_held_group_key(issue_id: str) -> str:
    return f"held:{issue_id}"


def build_executing_slot(pair: Pair) -> str:
    return f"executing:{pair.issue_id}:{pair.agent_id}"
