"""The frames on a runtime's WebSocket. docs/runtime-protocol.md describes the protocol."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, TypeAdapter

from callup_contracts.base import FrozenModel
from callup_contracts.directory import Author, McpServer, Skill, Tool
from callup_contracts.runs import Approval, Attachment, Decision, Step, Usage
from callup_contracts.states import Priority, StatusCategory, TriggerKind

Id = Annotated[str, Field(min_length=1, max_length=100)]

CONNECT_PATH = "/v1/connect"
CLOSE_BAD_FRAME = 4400
CLOSE_REVOKED = 4401
CLOSE_REPLACED = 4409
CLOSE_REPLACED_REASON = "A newer connection of this runtime has replaced this one."

RejectionReason = Literal["unknown_run", "already_finished", "out_of_order", "absurd_usage"]


class Hello(FrozenModel):
    type: Literal["hello"] = "hello"
    capacity: int = Field(20, ge=0, le=1000)
    steering: bool = False
    active_run_ids: list[Id] = Field([], max_length=5000)
    """The runs that are executing or whose `finished` has not been acknowledged."""
    tools: list[Tool] | None = Field(None, max_length=100)


class RunFrame(FrozenModel):
    run_id: Id
    ref: Id | None = None
    """A correlation id. If it is set, the response is an `ack` or a `rejected` with the same `ref`."""


class Started(RunFrame):
    type: Literal["started"] = "started"


class SteerRead(RunFrame):
    type: Literal["steer_read"] = "steer_read"
    comment_id: Id
    step: int = Field(0, ge=0, lt=10**9)


class SteerFailed(RunFrame):
    """The tool rejected a steer. A steer that is still unread when the run ends needs no frame."""

    type: Literal["steer_failed"] = "steer_failed"
    comment_id: Id
    steer_id: Id | None = None


class UsageReport(RunFrame):
    type: Literal["usage"] = "usage"
    usage: Usage
    """The run's cumulative total."""


class ApprovalRequest(RunFrame):
    type: Literal["approval_request"] = "approval_request"
    approval: Approval


class Finished(RunFrame):
    type: Literal["finished"] = "finished"
    outcome: Literal["completed", "failed", "cancelled"]
    output: str | None = None
    reason: str | None = None
    """A code for the kind of failure. Those in `TRANSIENT_FAILURE_REASONS` are retried."""
    message: str | None = None
    """A human-readable description of the failure and its remedy."""
    retry_at: AwareDatetime | None = None
    """The time at which the provider's rate limit resets."""
    usage: Usage | None = None


class Steps(RunFrame):
    type: Literal["steps"] = "steps"
    steps: list[Step] = Field(min_length=1, max_length=1000)


Report = Annotated[
    Started | SteerRead | SteerFailed | UsageReport | ApprovalRequest | Finished, Field(discriminator="type")
]
RuntimeFrame = Annotated[Hello | Report | Steps, Field(discriminator="type")]
RUNTIME_FRAME: TypeAdapter[RuntimeFrame] = TypeAdapter(RuntimeFrame)


class TaskAgent(FrozenModel):
    name: str
    tool: str | None = None
    """None selects the runtime's first tool."""
    model: str | None = None
    instructions: str = ""
    skills: list[Skill] = []
    mcp_servers: list[McpServer] = []
    environment: dict[str, str] = Field({}, repr=False)
    allowed_tools: list[str] = []


class TaskIssue(FrozenModel):
    id: str
    key: str
    title: str
    description: str = ""
    description_cut: bool = False
    """`description` was truncated to fit the frame. `GET /v1/issues/ID` returns all of it."""
    status: str
    category: StatusCategory
    priority: Priority = "none"


class TaskProject(FrozenModel):
    name: str
    description: str = ""
    repository: str | None = Field(None, repr=False)
    repository_set_by_runtime_owner: bool = False
    """If false, the runtime needs its owner's consent before it clones `repository`."""


class TaskComment(FrozenModel):
    id: str
    body: str
    author: Author
    parent_id: str | None = None
    attachments: list[Attachment] = []
    overrides: bool = False
    """Its author chose `restart`, so it supersedes the earlier requests."""


class TaskTrigger(FrozenModel):
    """A trigger that is not a comment."""

    kind: TriggerKind
    author: Author


class TaskSquad(FrozenModel):
    name: str
    instructions: str = ""
    roster: list[str]
    """A mention link for each member."""
    owns_status: bool
    duty: str
    """Prompt text that describes the leader's role."""


class Task(FrozenModel):
    type: Literal["task"] = "task"
    run_id: str
    agent_id: str
    token: str = Field(repr=False)
    trace_id: str
    attempt: int = 1
    agent: TaskAgent
    issue: TaskIssue
    project: TaskProject | None = None
    focus: Literal["issue", "comments", "chat"]
    comments: list[TaskComment]
    more_comments: str | None = None
    """If `comments` was truncated to fit the frame, the cursor for `GET /v1/runs/ID/comments`."""
    triggers: list[TaskTrigger] = []
    squad: TaskSquad | None = None
    status_convention: str


class Steer(FrozenModel):
    type: Literal["steer"] = "steer"
    run_id: str
    comment_id: str
    steer_id: str
    """Unchanged when the server resends the steer, and new when its author retries it."""
    body: str
    author: Author


class Stop(FrozenModel):
    type: Literal["stop"] = "stop"
    run_id: str


class ApprovalAnswer(FrozenModel):
    type: Literal["approval"] = "approval"
    run_id: str
    approval_id: str
    decision: Decision


class Welcome(FrozenModel):
    """The `hello` has been applied: the runtime is online."""

    type: Literal["welcome"] = "welcome"


class Ack(FrozenModel):
    type: Literal["ack"] = "ack"
    ref: str


class Rejected(FrozenModel):
    """A report was permanently rejected, and had no effect. Do not resend it."""

    type: Literal["rejected"] = "rejected"
    run_id: str
    ref: str | None = None
    reason: RejectionReason
    message: str


GatewayFrame = Annotated[
    Task | Steer | Stop | ApprovalAnswer | Welcome | Ack | Rejected, Field(discriminator="type")
]
GATEWAY_FRAME: TypeAdapter[GatewayFrame] = TypeAdapter(GatewayFrame)
