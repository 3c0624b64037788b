"""Access and scheduling rules, as pure functions.

The scheduler enforces these rules. The comments service applies the same functions to its projections
for previews, wait reasons and request validation, so that the two cannot disagree.

An actor is a member on whose behalf something happens: the author of a comment or, for an agent's
comment, every member whose trigger the agent's run contains.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

from callup_contracts.directory import Agent, Directory, Runtime
from callup_contracts.runs import DailyTokenUsage, DeliveryFacts, RunDetail, RunFacts
from callup_contracts.states import FINISHED_STATES, DeliveryAction, DeliveryMode, RefusalReason, WaitReason

type DeliveryActionRefusal = Literal["not_retryable", "is_run_retry", "not_held", "held_by_budget"]
type RunRetryRefusal = Literal["not_failed", "already_retried", "no_triggers"]

_TRIGGER_WITHDRAWN_REASONS = ("edited_out", "deleted", "reassigned", "closed")
_EMPTY_RUN_REASONS = (*_TRIGGER_WITHDRAWN_REASONS, "dropped", "not_allowed", "restarted", "budget")
"""A run that is cancelled for one of these before it starts has lost its triggers, or passed them on."""


def can_run_agent(directory: Directory, agent: Agent, actor_ids: Collection[str]) -> bool:
    return bool(actor_ids) and all(_has_access(directory, agent, member_id) for member_id in actor_ids)


def can_see_agent(directory: Directory, agent: Agent, actor_ids: Collection[str]) -> bool:
    """An admin can see every agent, which does not grant the right to run it."""
    return bool(actor_ids) and all(
        _has_access(directory, agent, member_id) or _is_admin(directory, member_id) for member_id in actor_ids
    )


def can_see_runtime(directory: Directory, runtime: Runtime, member_id: str) -> bool:
    return runtime.shared or runtime.owner_id == member_id or _is_admin(directory, member_id)


def get_refusal_reason(
    directory: Directory, agent_id: str, actor_ids: Collection[str]
) -> RefusalReason | None:
    """Return why `actor_ids` cannot trigger the agent. Access is checked first, to hide the agent's state."""
    agent = directory.agents.get(agent_id)
    if agent is None or not can_run_agent(directory, agent, actor_ids):
        return "not_allowed"
    if agent.archived:
        return "archived"
    if directory.get_agent_tool(agent) is None:
        return "no_runtime"
    return None


def is_access_narrowed(
    directory: Directory, run_actor_ids: Collection[str], joining_ids: Collection[str]
) -> bool:
    """Whether adding `joining_ids` to a run's actors would remove its right to trigger some agent."""
    new_actor_ids = set(joining_ids).difference(run_actor_ids)
    return bool(new_actor_ids) and any(
        not agent.archived
        and not can_run_agent(directory, agent, new_actor_ids)
        and can_run_agent(directory, agent, run_actor_ids)
        for agent in directory.agents.values()
    )


def can_steer(
    directory: Directory, agent: Agent, *, runtime_supports_steering: bool, has_attachments: bool
) -> bool:
    """Whether a comment can join an executing run of `agent`.

    If `is_access_narrowed`, the comment steers only when its author explicitly chose to.
    """
    tool = directory.get_agent_tool(agent)
    return runtime_supports_steering and tool is not None and tool.steering and not has_attachments


def is_hop_limit_exceeded(directory: Directory, hop: int) -> bool:
    """Whether a trigger at `hop` is held with the reason `long_chain`."""
    max_hops = directory.workspace.max_hops
    return max_hops is not None and hop > max_hops


def is_budget_exhausted(agent: Agent, usage: DailyTokenUsage | None, now: datetime) -> bool:
    """Whether the deliveries of `agent` are held with the reason `budget` on the UTC day of `now`."""
    budget = agent.daily_token_budget
    return budget is not None and usage is not None and usage.get_tokens_on(now) >= budget


def count_free_agent_slots(agent: Agent, used_slot_count: int) -> int:
    return max(0, agent.max_concurrent_runs - used_slot_count)


def get_wait_reason(
    directory: Directory,
    run: RunDetail,
    *,
    is_runtime_online: bool,
    is_pair_executing: bool,
    agent_slot_count: int,
    now: datetime,
) -> WaitReason | None:
    """Return why `run` makes no progress.

    `is_pair_executing`: a run of the same issue and agent holds a slot.
    `agent_slot_count`: the number of slots that the agent's runs hold.
    """
    if run.state != "queued":
        return None if is_runtime_online or run.state in FINISHED_STATES else "runtime_offline"
    if run.held:
        return "held"
    if run.retry_at and run.retry_at > now:
        return "retry_at"
    if not is_runtime_online:
        return "runtime_offline"
    if is_pair_executing:
        return "behind_run"
    if not count_free_agent_slots(directory.agents[run.agent_id], agent_slot_count):
        return "agent_busy"
    # The runtime's capacity is the scheduler's only other condition for a dispatch.
    return "runtime_full"


def can_resend_delivery(delivery: DeliveryFacts) -> bool:
    return delivery.state in ("failed", "withdrawn")


def can_restart_for_delivery(delivery: DeliveryFacts, mode: DeliveryMode) -> bool:
    """Whether a retry in `mode` interrupts the executing run that `delivery` is queued behind."""
    return mode == "restart" and delivery.state == "waiting" and not delivery.steer


def can_resume_delivery(delivery: DeliveryFacts) -> bool:
    """A member can resume a `long_chain` hold. A `budget` hold ends only when the budget allows."""
    return delivery.state == "held" and delivery.reason != "budget"


def get_delivery_action_refusal(
    delivery: DeliveryFacts, action: DeliveryAction, mode: DeliveryMode
) -> DeliveryActionRefusal | None:
    """Return why the state of `delivery` does not allow `action`."""
    if action == "retry":
        is_retryable = can_resend_delivery(delivery) or can_restart_for_delivery(delivery, mode)
        if not is_retryable or delivery.reason in _TRIGGER_WITHDRAWN_REASONS:
            return "not_retryable"
        return "is_run_retry" if delivery.source == "retry" else None
    if delivery.state != "held":
        return "not_held"
    if action == "resume" and not can_resume_delivery(delivery):
        return "held_by_budget"
    return None


def can_retry_run(run: RunFacts) -> bool:
    """Whether a new run may take over the triggers of `run`, if it has any."""
    return run.state in ("failed", "cancelled") and not run.retried_as


def get_run_retry_refusal(run: RunFacts) -> RunRetryRefusal | None:
    """Return why a member cannot retry `run`."""
    if not can_retry_run(run):
        return "already_retried" if run.retried_as else "not_failed"
    if run.state == "cancelled" and run.started_at is None and run.reason in _EMPTY_RUN_REASONS:
        return "no_triggers"
    return None


def _has_access(directory: Directory, agent: Agent, member_id: str) -> bool:
    return member_id in directory.members and (
        agent.access == "workspace"
        or member_id == agent.owner_id
        or (agent.access == "specific_people" and member_id in agent.allowed_member_ids)
    )


def _is_admin(directory: Directory, member_id: str) -> bool:
    member = directory.members.get(member_id)
    return member is not None and member.is_admin
