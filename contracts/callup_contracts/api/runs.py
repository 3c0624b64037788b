"""Runs, deliveries and usage."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from callup_contracts.api.common import RequestModel, ResponseModel
from callup_contracts.directory import Author
from callup_contracts.runs import Approval, Decision, DeliveryFacts, RunFacts, Step, Usage
from callup_contracts.states import WaitReason
from callup_contracts.url_credentials import hide_url_credentials


class Run(RunFacts, ResponseModel):
    agent_name: str
    issue_key: str
    wait_reason: WaitReason | None = None
    """Why it is queued, or `runtime_offline` for an executing run whose runtime is offline."""
    message: Annotated[str, AfterValidator(hide_url_credentials)] | None = None
    needs_approval: bool = False
    approver: Author | None = None
    """While it needs approval: the runtime's owner, who alone can decide."""
    approvals: list[Approval] = []


class Delivery(DeliveryFacts, ResponseModel):
    """While it waits in a run, `reason` is that run's `wait_reason`."""

    agent_name: str | None = None
    """None when Access refused it, so that a hidden agent stays hidden."""
    run_failure: str | None = None
    """The `reason` of the run that received it, if that failed and has not been retried."""


class StepPage(ResponseModel):
    items: list[Step]
    next: str | None = None
    last: str | None = None
    """Pass it as `cursor` later, to get the newer steps."""


class IssueUsage(ResponseModel):
    usage: Usage | None
    """The sum over the runs that reported any."""
    runs: int
    runs_without_usage: int
    """Runs that started and reported none."""
    runs_without_cost: int = 0
    """Runs that reported tokens and no cost, so that `cost_usd` excludes them."""


class ApprovalDecision(RequestModel):
    decision: Decision


class DeliveryRetry(RequestModel):
    choice: Literal["steer", "after", "restart"] = "steer"
    """`after` sends it as a new run. `restart` is also valid for a delivery that is still waiting."""
