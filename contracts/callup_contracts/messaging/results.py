"""The `results` and `steps` topics, from which the comments service builds its projections."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from callup_contracts.base import FrozenModel
from callup_contracts.directory import Tool
from callup_contracts.runs import DailyTokenUsage, DeliveryFacts, RunDetail, Step


class IssueProgress(FrozenModel):
    """The latest state of an issue's changed deliveries, and of at most one changed run."""

    type: Literal["progress"] = "progress"
    workspace_id: str
    issue_id: str
    trace_id: str
    deliveries: list[DeliveryFacts] = []
    run: RunDetail | None = None
    output: str | None = None
    """The final output of `run`."""


class RuntimePresence(FrozenModel):
    type: Literal["presence"] = "presence"
    workspace_id: str
    runtime_id: str
    version: int
    online: bool
    capacity: int
    steering: bool
    tools: list[Tool] | None
    spent: dict[str, DailyTokenUsage]
    """By agent id. A change causes a record only when an agent reaches its budget."""


SchedulerResult = Annotated[IssueProgress | RuntimePresence, Field(discriminator="type")]
RESULT_ADAPTER: TypeAdapter[SchedulerResult] = TypeAdapter(SchedulerResult)


class StepBatch(FrozenModel):
    workspace_id: str
    runtime_id: str
    run_id: str
    steps: list[Step]


STEP_BATCH_ADAPTER: TypeAdapter[StepBatch] = TypeAdapter(StepBatch)
