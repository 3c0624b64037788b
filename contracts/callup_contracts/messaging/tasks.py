"""The `tasks` topic, from the scheduler to the gateway that holds a runtime's socket. It may lose records."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from callup_contracts.base import FrozenModel
from callup_contracts.frames import (
    Ack,
    ApprovalAnswer,
    Rejected,
    Steer,
    Stop,
    TaskComment,
    TaskTrigger,
    Welcome,
)


class TaskDispatch(FrozenModel):
    """The scheduler's part of a task. The gateway adds the agent's settings, the issue and the token."""

    type: Literal["handover"] = "handover"
    revision: int
    run_id: str
    issue_id: str
    agent_id: str
    trace_id: str
    attempt: int
    squad_id: str | None
    comments: list[TaskComment]
    orders: list[int]
    """The timeline number of each inlined comment, then that of the first omitted one, if any."""
    triggers: list[TaskTrigger]
    asked_at: datetime | None = None
    """When its first trigger was accepted. Only on a first attempt's first task."""


class Probe(FrozenModel):
    """Asks the gateway whether the run's task and `steer_ids` were sent on the connection."""

    type: Literal["probe"] = "probe"
    run_id: str
    handovers: int
    """The number of times that the task has been sent. The response does not apply to a later copy."""
    steer_ids: list[str]


class OrderedSteer(Steer):
    after: str | None = None
    """The id of the steer that must be sent first. If that one was lost, both are resent."""


class CloseConnection(FrozenModel):
    type: Literal["evict"] = "evict"
    code: int
    reason: str


GatewayMessage = Annotated[
    TaskDispatch | Probe | CloseConnection | OrderedSteer | Stop | ApprovalAnswer | Welcome | Ack | Rejected,
    Field(discriminator="type"),
]


class GatewayEnvelope(FrozenModel):
    runtime_id: str
    epoch: int
    message: GatewayMessage


GATEWAY_ENVELOPE_ADAPTER: TypeAdapter[GatewayEnvelope] = TypeAdapter(GatewayEnvelope)
