"""Runs and deliveries. The scheduler writes them, and the API and the public events expose them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from callup_contracts.base import FrozenModel
from callup_contracts.states import DeliveryReason, DeliverySource, DeliveryState, RunState

Decision = Literal["once", "always", "deny"]


class Usage(FrozenModel):
    """Tokens that a run has used so far."""

    input_tokens: int = Field(0, ge=0)
    """Includes tokens written to the provider's cache, and excludes tokens read from it."""
    output_tokens: int = Field(0, ge=0)
    cached_tokens: int = Field(0, ge=0)
    """Read from the provider's cache. A budget does not count them."""
    cost_usd: float | None = Field(None, ge=0, le=1e6)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class DailyTokenUsage(FrozenModel):
    """An agent's tokens on one UTC day."""

    day: str
    tokens: int

    def get_tokens_on(self, timestamp: datetime) -> int:
        return self.tokens if self.day == timestamp.date().isoformat() else 0


class Approval(FrozenModel):
    """A tool's action that needs the approval of the runtime's owner."""

    id: str = Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")
    tool: str = Field(max_length=200)
    detail: str = Field(max_length=8000)
    """The exact action, such as a command line."""
    decision: Decision | None = None


class Attachment(FrozenModel):
    id: str
    name: str
    size: int
    content_type: str


class Step(FrozenModel):
    """One line of a run's execution log."""

    index: int = Field(ge=0, lt=10**9)
    """Counts from 1 within the run."""
    kind: Literal["message", "thinking", "tool_call", "tool_result", "notice", "steer_read"]
    text: str = Field("", max_length=64_000)
    tool: str | None = Field(None, max_length=200)
    continues: bool = False
    """`text` continues the previous step, as in a streamed reply."""
    comment_id: str | None = Field(None, max_length=100)
    """For `steer_read`, which only the server writes: the comment that was read after step `index`."""
    at: datetime | None = None


class RunFacts(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    issue_id: str
    agent_id: str
    runtime_id: str
    version: int = 0
    """Incremented by every change."""
    state: RunState = "queued"
    reason: str | None = None
    """Why it failed or was cancelled."""
    attempt: int = 1
    actor_ids: list[str] = []
    """The members on whose behalf it acts."""
    usage: Usage | None = None
    """None when the tool has reported none."""
    retry_at: datetime | None = None
    retried_as: str | None = None
    """The run that took over its triggers."""
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None


class RunDetail(RunFacts):
    """A run with the fields that are excluded from public events."""

    trace_id: str
    message: str | None = None
    """The runtime's description of a failure."""
    holds_slot: bool = False
    """From dispatch until the runtime confirms the end, which for a stopped run is after `finished_at`."""
    held: bool = False
    hop: int = 0
    squad_id: str | None = None
    """The squad that the agent leads in this run."""
    asker_ids: list[str] = []
    """The agents that wrote its triggers."""
    last_comment_id: str | None = None
    approvals: list[Approval] = []


class RunPermissions(FrozenModel):
    """The identity and permissions of a run's token."""

    id: str
    workspace_id: str
    issue_id: str
    agent_id: str
    runtime_id: str
    state: RunState
    actor_ids: list[str]
    hop: int
    squad_id: str | None
    trace_id: str


class DeliveryFacts(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    trigger_id: str
    """The comment or timeline entry."""
    agent_id: str
    version: int = 0
    source: DeliverySource
    state: DeliveryState = "waiting"
    reason: DeliveryReason | None = None
    run_id: str | None = None
    retry_run_id: str | None = None
    """The latest retry of `run_id`, which contains the trigger again."""
    steer: bool = False
    """It joins a run that is executing."""
    overrides: bool = False
    """Its author chose `restart`."""
    step: int | None = None
    """The step after which a steer was read."""
    actor_ids: list[str] = []

    @property
    def current_run_id(self) -> str | None:
        return self.retry_run_id or self.run_id
