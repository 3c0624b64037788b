"""Handles the router's commands, which add, edit, retry and withdraw deliveries."""

from callup_contracts import policy
from callup_contracts.messaging.commands import (
    DropIssue,
    EnqueueCommand,
    Redeliver,
    RequestDelivery,
    ReviseIssue,
    WithdrawDelivery,
)
from callup_contracts.states import EXECUTING_STATES, DeliveryReason
from callup_scheduler.core import queued_runs, rejections, steering, termination
from callup_scheduler.core.models import Delivery, Pair, Run, build_delivery_id, build_held_group_key
from callup_scheduler.core.queue import RunQueue
from callup_scheduler.core.queued_runs import RunParameters
from callup_scheduler.core.reads import Operation
from callup_scheduler.core.rejections import Rejection


def request_delivery(queue: RunQueue, command: RequestDelivery) -> Operation[None]:
    delivery_id = build_delivery_id(command.trigger_id, command.agent_id)
    delivery = yield from queue.load_delivery(delivery_id)
    if delivery is None:
        delivery = Delivery(
            id=delivery_id,
            workspace_id=command.workspace_id,
            issue_id=command.issue_id,
            runtime_id=command.runtime_id,
            trigger_id=command.trigger_id,
            agent_id=command.agent_id,
            number=command.number,
            source=command.source,
            actor_ids=command.actor_ids,
            origin=command.origin,
        )
        queue.add_delivery(delivery)
        queue.set_body(delivery, command.body, command.number)
        yield from _admit_delivery(queue, delivery, command)
        return
    queue.set_body(delivery, command.body, command.number)
    if _advance_trigger_number(queue, delivery, command.number):
        is_mention_restored = delivery.unwanted == "edited_out"
        delivery.unwanted = None
        if is_mention_restored and delivery.state == "withdrawn" and delivery.reason == "edited_out":
            yield from _admit_delivery(queue, delivery, command)


def retry_delivery(queue: RunQueue, command: Redeliver) -> Operation[None]:
    delivery = yield from queue.load_delivery(build_delivery_id(command.trigger_id, command.agent_id))
    if delivery is None or not _advance_trigger_number(queue, delivery, command.number):
        return
    if command.resume:
        if policy.can_resume_delivery(delivery):
            _reset_hop_count(delivery)
            yield from _admit_delivery(queue, delivery, command)
    elif policy.can_resend_delivery(delivery):
        delivery.unwanted = None
        _reset_hop_count(delivery)
        yield from _admit_delivery(queue, delivery, command)
    elif policy.can_restart_for_delivery(delivery, command.choice):
        run = _find_executing_run(queue, command)
        if run is None or run.id == delivery.run_id or delivery.runtime_id != queue.state.id:
            return
        if not rejections.check_delivery(queue, (yield from queue.load_directory()), run, delivery):
            delivery.overrides = True
            yield from termination.interrupt_run(queue, run, "restarted")


def withdraw_delivery(queue: RunQueue, command: WithdrawDelivery) -> Operation[None]:
    delivery = yield from queue.load_delivery(build_delivery_id(command.trigger_id, command.agent_id))
    if delivery is None or not _advance_trigger_number(queue, delivery, command.number):
        return
    if command.reason == "deleted":
        queue.set_body(delivery, "", command.number)
    if command.reason != "dropped" or delivery.state == "held":
        yield from _apply_withdrawal(queue, delivery, command.reason)


def revise_issue(queue: RunQueue, command: ReviseIssue) -> Operation[None]:
    """A successor inherits `issue_number`, so a duplicate command does not affect it either."""
    unfinished_runs = yield from _load_issue_runs(queue, command.issue_id)
    runs = [run for run in unfinished_runs if run.issue_number < command.number]
    for run in runs:
        run.issue_number = command.number
        run.set_priority(command.priority)
        queue.mark_run_dirty(run)
        if run.state == "queued" and run.agent_id in queue.state.to_review:
            # The new rank may be below `reviewed_rank`, where the revalidation in progress would miss it.
            yield from queued_runs.revalidate_run(queue, run)
    if command.withdraw:
        deliveries = yield from _load_held_deliveries(queue, command.issue_id)
        for run in runs:
            if run.state in ("queued", "dispatched"):
                deliveries += yield from queue.load_deliveries(run.id)
        for delivery in deliveries:
            is_superseded = delivery.origin.kind == "assignment" and delivery.origin.order < command.order
            if is_superseded and _advance_trigger_number(queue, delivery, command.number):
                yield from _apply_withdrawal(queue, delivery, command.withdraw)


def drop_issue(queue: RunQueue, command: DropIssue) -> Operation[None]:
    rejection = Rejection("withdrawn", "deleted")
    for run in (yield from _load_issue_runs(queue, command.issue_id)):
        yield from termination.stop_run(queue, run, rejection)
    for delivery in (yield from _load_held_deliveries(queue, command.issue_id)):
        rejections.reject_delivery(queue, delivery, rejection)


def _admit_delivery(queue: RunQueue, delivery: Delivery, command: EnqueueCommand) -> Operation[None]:
    """Reject `delivery`, hold it, steer the executing run with it, or add it to the queued run."""
    directory = yield from queue.load_directory()
    queue.set_delivery_state(delivery, "waiting")
    queue.assign_delivery(delivery, None)
    delivery.steer = delivery.overrides = False
    parameters = RunParameters.from_command(command)
    if rejection := rejections.check_eligibility(
        queue, directory, delivery.agent_id, command.binding, delivery.actor_ids
    ):
        rejections.reject_delivery(queue, delivery, rejection)
        return
    if policy.is_hop_limit_exceeded(directory, delivery.origin.hop):
        queue.set_delivery_state(delivery, "held", "long_chain")
        return
    if isinstance(command, RequestDelivery) and command.retry_of:
        yield from _retry_run(queue, delivery, command.retry_of, parameters)
        return
    executing_run = _find_executing_run(queue, command)
    is_explicit = not isinstance(command, RequestDelivery) or command.chosen
    if (
        executing_run
        and command.choice == "steer"
        and (yield from steering.can_steer(queue, executing_run, delivery, is_explicit=is_explicit))
    ):
        yield from steering.add_steer(queue, executing_run, delivery)
        return
    if executing_run and command.choice == "restart":
        delivery.overrides = True
        yield from termination.interrupt_run(queue, executing_run, "restarted")
    run = yield from queued_runs.coalesce_deliveries(queue, [delivery], parameters)
    if delivery.origin.hop == 0:
        _cancel_backoff(run)


def _retry_run(queue: RunQueue, request: Delivery, run_id: str, parameters: RunParameters) -> Operation[None]:
    """Apply a member's retry. After a rebinding, the run and its deliveries are from another runtime."""
    run = yield from queue.load_run(run_id)
    inputs = (yield from queue.load_deliveries(run_id)) if run and policy.can_retry_run(run) else []
    for delivery in inputs:
        if delivery.state == "delivered" and delivery.unwanted in ("reassigned", "closed"):
            delivery.unwanted = None
    inputs = [delivery for delivery in inputs if delivery.state != "refused" and not delivery.unwanted]
    if run is None or not inputs:
        rejections.reject_delivery(queue, request, Rejection("withdrawn", "dropped"))
        return
    successor = yield from queued_runs.coalesce_deliveries(queue, [*inputs, request], parameters)
    _cancel_backoff(successor)
    run.retried_as = successor.id
    queue.mark_run_dirty(run)
    yield from queued_runs.revalidate_run(queue, successor)


def _apply_withdrawal(queue: RunQueue, delivery: Delivery, reason: DeliveryReason) -> Operation[None]:
    """A delivery that was already sent stays in its run, and only gets `unwanted` set."""
    delivery.unwanted = reason
    rejection = Rejection("withdrawn", reason)
    run = (yield from queue.load_run(delivery.current_run_id)) if delivery.current_run_id else None
    if run is None:
        rejections.reject_delivery(queue, delivery, rejection)
    elif run.runtime_id != queue.state.id:
        return
    elif run.state == "queued":
        queued_runs.remove_delivery(queue, run, delivery, rejection)
    elif delivery.is_unread_steer and not delivery.steer_sent:
        steering.finish_steer(queue, run, delivery, "withdrawn", reason)


def _find_executing_run(queue: RunQueue, command: EnqueueCommand) -> Run | None:
    """Return the run that a steer or a restart targets, if it is still executing."""
    run = queue.slots.get(Pair(command.issue_id, command.agent_id))
    if run is None or run.state not in EXECUTING_STATES or run.binding != command.binding:
        return None
    seen_run_id = command.seen_run_id if isinstance(command, RequestDelivery) else None
    return run if seen_run_id in (None, run.id) else None


def _advance_trigger_number(queue: RunQueue, delivery: Delivery, trigger_number: int) -> bool:
    """Return False, and change nothing, if the command with `trigger_number` is a duplicate."""
    if trigger_number <= delivery.number:
        return False
    delivery.number = trigger_number
    queue.mark_delivery_dirty(delivery)
    return True


def _load_held_deliveries(queue: RunQueue, issue_id: str) -> Operation[list[Delivery]]:
    """Return this runtime's held deliveries with no run. The issue's other runtimes get the same command."""
    deliveries = yield from queue.load_deliveries(build_held_group_key(issue_id))
    return [delivery for delivery in deliveries if delivery.runtime_id == queue.state.id]


def _load_issue_runs(queue: RunQueue, issue_id: str) -> Operation[list[Run]]:
    """Return the issue's runs that are queued or hold a slot."""
    runs = yield from queue.load_queued_runs(issue_id)
    return runs + [run for run in queue.slots.values() if run.issue_id == issue_id]


def _reset_hop_count(delivery: Delivery) -> None:
    delivery.origin = delivery.origin.model_copy(update={"hop": 0})


def _cancel_backoff(run: Run) -> None:
    run.member_waits = True
    if not run.reset_stated:
        run.retry_at = None
