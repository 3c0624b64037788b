"""A pair's queued run: coalescing deliveries into it, removing them, and revalidating it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from callup_contracts.ids import derive_id
from callup_contracts.messaging.commands import AgentBinding, EnqueueCommand
from callup_contracts.policy import can_run_agent
from callup_contracts.states import Priority
from callup_scheduler.core import budgets, rejections
from callup_scheduler.core.models import Delivery, Run
from callup_scheduler.core.queue import RunQueue
from callup_scheduler.core.reads import Operation
from callup_scheduler.core.rejections import Rejection


@dataclass(frozen=True, slots=True, kw_only=True)
class RunParameters:
    """The binding and queue position of a run, if one must be created."""

    binding: AgentBinding
    asked_at: datetime
    priority: Priority
    trigger_number: int

    @classmethod
    def from_command(cls, command: EnqueueCommand) -> Self:
        return cls(
            binding=command.binding,
            asked_at=command.at,
            priority=command.priority,
            trigger_number=command.number,
        )

    @classmethod
    def from_predecessor(cls, run: Run) -> Self:
        """A successor inherits the queue position of `run`."""
        return cls(
            binding=run.binding, asked_at=run.asked_at, priority=run.priority, trigger_number=run.issue_number
        )


def coalesce_deliveries(
    queue: RunQueue, deliveries: list[Delivery], parameters: RunParameters
) -> Operation[Run]:
    """Add `deliveries` to the pair's queued run. The cost is independent of that run's delivery count."""
    run = yield from _get_or_create_run(queue, deliveries[0], parameters)
    for delivery in deliveries:
        if delivery.state not in ("delivered", "read"):
            queue.set_delivery_state(delivery, "waiting")
            delivery.steer = delivery.steer_sent = False
            if run.held:
                queue.set_delivery_state(delivery, "held", "budget")
        queue.assign_delivery(delivery, run)
        add_actors(run, delivery.actor_ids)
    run.inputs += len(deliveries)
    queue.mark_run_dirty(run)
    yield from _update_budget_hold(queue, run)
    return run


def add_actors(run: Run, actor_ids: Iterable[str]) -> None:
    run.actor_ids += [actor_id for actor_id in actor_ids if actor_id not in run.actor_ids]


def remove_delivery(queue: RunQueue, run: Run, delivery: Delivery, rejection: Rejection) -> None:
    """Remove `delivery` from a run that has not started. A queued run that becomes empty is cancelled."""
    rejections.reject_delivery(queue, delivery, rejection)
    queue.assign_delivery(delivery, None)
    run.inputs -= 1
    queue.mark_run_dirty(run)
    if run.state == "queued" and not run.inputs:
        _mark_cancelled(queue, run, rejection.reason)


def cancel_run(queue: RunQueue, run: Run, rejection: Rejection) -> Operation[None]:
    """The deliveries stay attached to `run`, so that a retry of it can find them."""
    for delivery in (yield from queue.load_deliveries(run.id)):
        rejections.reject_delivery(queue, delivery, rejection)
    _mark_cancelled(queue, run, rejection.reason)


def revalidate_run(queue: RunQueue, run: Run) -> Operation[None]:
    """Check a queued run against the current directory. Its deliveries are loaded only if one must change."""
    directory = yield from queue.load_directory()
    if rejection := rejections.check_binding(queue, directory, run.agent_id, run.binding):
        yield from cancel_run(queue, run, rejection)
        return
    agent = directory.agents[run.agent_id]
    if not can_run_agent(directory, agent, run.actor_ids) or directory.get_agent_tool(agent) is None:
        yield from revalidate_deliveries(queue, run)
    if run.state == "queued":
        yield from _update_budget_hold(queue, run)


def revalidate_deliveries(queue: RunQueue, run: Run) -> Operation[list[Delivery]]:
    """Remove the ineligible deliveries from a run that has not started, and return the eligible ones."""
    directory = yield from queue.load_directory()
    eligible = []
    for delivery in (yield from queue.load_deliveries(run.id)):
        if delivery.is_unread_steer or delivery.state in ("failed", "withdrawn", "refused"):
            continue
        if rejection := rejections.check_delivery(queue, directory, run, delivery):
            remove_delivery(queue, run, delivery, rejection)
        else:
            eligible.append(delivery)
    if all(delivery.origin.kind == "retry" for delivery in eligible):
        for delivery in eligible:
            remove_delivery(queue, run, delivery, Rejection("withdrawn", "dropped"))
        return []
    actor_ids = list(dict.fromkeys(actor_id for delivery in eligible for actor_id in delivery.actor_ids))
    if actor_ids != run.actor_ids:
        run.actor_ids = actor_ids
        queue.mark_run_dirty(run)
    return eligible


def _get_or_create_run(queue: RunQueue, delivery: Delivery, parameters: RunParameters) -> Operation[Run]:
    run = yield from queue.load_queued_run(delivery.issue_id, delivery.agent_id)
    if run and run.binding != parameters.binding:
        yield from revalidate_run(queue, run)
    if run is None or run.state != "queued":
        queue.state.runs_made += 1
        run = Run(
            id=derive_id("run", queue.state.id, queue.state.runs_made, delivery.id),
            workspace_id=delivery.workspace_id,
            issue_id=delivery.issue_id,
            agent_id=delivery.agent_id,
            runtime_id=queue.state.id,
            binding=parameters.binding,
            asked_at=parameters.asked_at,
            priority=parameters.priority,
            issue_number=parameters.trigger_number,
            created_at=queue.now,
            trace_id=delivery.origin.trace_id,
        )
        run.set_priority(parameters.priority)
        queue.add_run(run)
    return run


def _update_budget_hold(queue: RunQueue, run: Run) -> Operation[None]:
    is_held = budgets.is_exhausted(queue, (yield from queue.load_directory()), run.agent_id)
    held_until = budgets.get_next_reset_time(queue.now) if is_held else None
    if held_until == run.held_until:
        return
    run.held, run.held_until = is_held, held_until
    queue.mark_run_dirty(run)
    for delivery in (yield from queue.load_deliveries(run.id)):
        if delivery.state in ("waiting", "held"):
            queue.set_delivery_state(
                delivery, "held" if is_held else "waiting", "budget" if is_held else None
            )


def _mark_cancelled(queue: RunQueue, run: Run, reason: str) -> None:
    queue.set_run_state(run, "cancelled")
    run.reason, run.finished_at = reason, queue.now
    run.held, run.held_until, run.retry_at = False, None, None
