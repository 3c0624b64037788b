"""Checks whether a delivery may still reach its agent, and ends it if not."""

from collections.abc import Collection
from typing import NamedTuple

from callup_contracts.directory import Directory
from callup_contracts.messaging.commands import AgentBinding
from callup_contracts.policy import get_refusal_reason
from callup_contracts.states import DeliveryReason, DeliveryState
from callup_scheduler.core.models import Delivery, Run
from callup_scheduler.core.queue import RunQueue


class Rejection(NamedTuple):
    """The state and reason with which a delivery ends."""

    state: DeliveryState
    reason: DeliveryReason


def check_binding(
    queue: RunQueue, directory: Directory, agent_id: str, binding: AgentBinding
) -> Rejection | None:
    """Return a rejection if the agent was archived or rebound after `binding` was recorded."""
    agent = directory.agents[agent_id]
    if agent.archived or agent.archivings != binding.archivings:
        return Rejection("refused", "archived")
    if agent.binding != binding.number or agent.runtime_id != queue.state.id:
        return Rejection("failed", "rebound" if agent.runtime_id else "no_runtime")
    return None


def check_eligibility(
    queue: RunQueue, directory: Directory, agent_id: str, binding: AgentBinding, actor_ids: Collection[str]
) -> Rejection | None:
    """Check Access, then the binding, then the agent's tool."""
    refusal_reason = get_refusal_reason(directory, agent_id, actor_ids)
    if refusal_reason != "not_allowed" and (rejection := check_binding(queue, directory, agent_id, binding)):
        return rejection
    return Rejection("refused", refusal_reason) if refusal_reason else None


def check_delivery(queue: RunQueue, directory: Directory, run: Run, delivery: Delivery) -> Rejection | None:
    """The check that precedes every transfer of `delivery` to a runtime."""
    if delivery.unwanted:
        return Rejection("withdrawn", delivery.unwanted)
    return check_eligibility(queue, directory, run.agent_id, run.binding, delivery.actor_ids)


def reject_delivery(queue: RunQueue, delivery: Delivery, rejection: Rejection) -> None:
    """End a waiting or held delivery. One that an earlier attempt delivered keeps its state."""
    if delivery.state == "held":
        queue.set_delivery_state(delivery, "withdrawn", rejection.reason)
    elif delivery.state == "waiting":
        queue.set_delivery_state(delivery, rejection.state, rejection.reason)
