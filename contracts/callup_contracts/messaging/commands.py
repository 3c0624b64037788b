"""The `commands` topic: the inputs of a runtime's queue. Delivery is at-least-once."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from callup_contracts.base import FrozenModel
from callup_contracts.directory import Author
from callup_contracts.frames import Hello, Report
from callup_contracts.runs import Attachment, Decision
from callup_contracts.states import DeliveryMode, DeliveryReason, DeliverySource, Priority, TriggerKind


class RuntimeCommand(FrozenModel):
    workspace_id: str
    runtime_id: str


class AgentBinding(FrozenModel):
    """The agent's `binding` and `archivings` counters when a trigger was routed."""

    number: int
    archivings: int


class TriggerOrigin(FrozenModel):
    """The trigger's fields that a delivery stores, other than the body."""

    kind: TriggerKind
    order: int
    author: Author
    hop: int = 0
    squad_id: str | None = None
    parent_id: str | None = None
    attachments: list[Attachment] = []
    trace_id: str


class IssueCommand(RuntimeCommand):
    issue_id: str
    number: int
    """The trigger's number. A command whose number does not exceed the last applied one is a duplicate."""


class DeliveryCommand(IssueCommand):
    trigger_id: str
    agent_id: str


class EnqueueCommand(DeliveryCommand):
    """A command that may put a delivery in the queue."""

    binding: AgentBinding
    at: datetime
    priority: Priority
    choice: DeliveryMode = "after"


class RequestDelivery(EnqueueCommand):
    """Create the trigger's delivery to the agent, or update its body after an edit."""

    type: Literal["want"] = "want"
    origin: TriggerOrigin
    source: DeliverySource
    actor_ids: list[str]
    body: str = ""
    chosen: bool = False
    """The author set `choice` explicitly, so it applies even if it narrows the run's Access."""
    seen_run_id: str | None = None
    retry_of: str | None = None
    """For a retry, the run whose triggers the new run takes over."""


class Redeliver(EnqueueCommand):
    """Retry a failed or withdrawn delivery, or resume a held one."""

    type: Literal["redeliver"] = "redeliver"
    resume: bool = False


class WithdrawDelivery(DeliveryCommand):
    type: Literal["withdraw"] = "withdraw"
    reason: DeliveryReason


class ReviseIssue(IssueCommand):
    type: Literal["revise_issue"] = "revise_issue"
    priority: Priority
    order: int
    withdraw: Literal["reassigned", "closed"] | None = None
    """If set, the reason for withdrawing the assignments that precede `order`."""


class DropIssue(IssueCommand):
    type: Literal["drop_issue"] = "drop_issue"


class StopRun(RuntimeCommand):
    type: Literal["stop_run"] = "stop_run"
    run_id: str


class DecideApproval(RuntimeCommand):
    type: Literal["approve"] = "approve"
    run_id: str
    approval_id: str
    decision: Decision


class Reconcile(RuntimeCommand):
    """The directory changed in a way that may affect this runtime's runs."""

    type: Literal["reconcile"] = "reconcile"


class ConnectionCommand(RuntimeCommand):
    epoch: int
    """Increases with each connection of the runtime."""
    partition: int
    """The partition of `tasks` that the connection's gateway consumes."""


class RuntimeConnected(ConnectionCommand):
    type: Literal["connected"] = "connected"
    hello: Hello


class RuntimeDisconnected(ConnectionCommand):
    type: Literal["disconnected"] = "disconnected"


class ReportReceived(ConnectionCommand):
    type: Literal["reported"] = "reported"
    report: Report


class MessagesLost(ConnectionCommand):
    """The response to a probe or a stop: the task or the steers were never sent on the connection."""

    type: Literal["missed"] = "missed"
    run_id: str
    task: bool
    steer_ids: list[str]
    handovers: int | None = None
    """The probe's `handovers`. None in the response to a stop, after which the task is never resent."""


Command = Annotated[
    RequestDelivery
    | Redeliver
    | WithdrawDelivery
    | ReviseIssue
    | DropIssue
    | StopRun
    | DecideApproval
    | Reconcile
    | RuntimeConnected
    | RuntimeDisconnected
    | ReportReceived
    | MessagesLost,
    Field(discriminator="type"),
]
COMMAND_ADAPTER: TypeAdapter[Command] = TypeAdapter(Command)
