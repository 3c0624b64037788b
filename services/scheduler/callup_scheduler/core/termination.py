"""Ends runs, retries transient failures, and transfers or rejects the remaining deliveries."""

from datetime import datetime, timedelta

from callup_contracts.frames import Stop
from callup_contracts.states import EXECUTING_STATES, TRANSIENT_FAILURE_REASONS, RunState
from callup_scheduler.core import queued_runs, rejections
from callup_scheduler.core.models import Delivery, Run
from callup_scheduler.core.queue import RunQueue
from callup_scheduler.core.queued_runs import RunParameters
from callup_scheduler.core.reads import Operation
from callup_scheduler.core.rejections import Rejection

RETRY_DELAYS = (timedelta(seconds=3), timedelta(seconds=15))
"""The backoff before the second attempt, and before the third and last."""
MAX_RESET_DELAY = timedelta(days=35)


def stop_run(queue: RunQueue, run: Run, rejection: Rejection) -> Operation[None]:
    """Cancel `run` with no successor. An executing run holds its slot until the runtime confirms."""
    if run.state == "queued":
        yield from queued_runs.cancel_run(queue, run, rejection)
    elif run.state in EXECUTING_STATES:
        for delivery in (yield from _load_pending_deliveries(queue, run)):
            if delivery.steer and rejection.reason == "stopped":
                rejections.reject_delivery(queue, delivery, Rejection("failed", "stopped"))
            else:
                rejections.reject_delivery(queue, delivery, rejection)
        _set_outcome(queue, run, "cancelled", rejection.reason)
        queue.send_message(Stop(run_id=run.id))


def interrupt_run(queue: RunQueue, run: Run, reason: str) -> Operation[None]:
    """Cancel an executing run, and transfer the deliveries that its model has not read to a successor."""
    if run.started_at:
        deliveries = yield from _load_pending_deliveries(queue, run)
    else:
        deliveries = yield from _load_repeatable_deliveries(queue, run)
    _set_outcome(queue, run, "cancelled", reason)
    queue.send_message(Stop(run_id=run.id))
    yield from _transfer_to_successor(queue, run, deliveries)


def finish_run(
    queue: RunQueue, run: Run, outcome: RunState, reason: str | None, reset_at: datetime | None = None
) -> Operation[None]:
    """End a run that the runtime no longer executes. `reset_at` is the provider's reset time."""
    _set_outcome(queue, run, outcome, reason)
    release_slot(queue, run)
    is_transient = outcome == "failed" and (reason in TRANSIENT_FAILURE_REASONS or reset_at is not None)
    if is_transient and run.attempt <= len(RETRY_DELAYS):
        yield from _schedule_retry(queue, run, reset_at)
        return
    unread_steers = []
    rejection = (
        Rejection("failed", "run_failed") if outcome == "failed" else Rejection("withdrawn", "stopped")
    )
    for delivery in (yield from _load_pending_deliveries(queue, run)):
        if delivery.steer:
            unread_steers.append(delivery)
        else:
            rejections.reject_delivery(queue, delivery, rejection)
    yield from _transfer_to_successor(queue, run, unread_steers)


def release_slot(queue: RunQueue, run: Run) -> None:
    del queue.slots[run.pair]
    run.holds_slot = False
    queue.mark_run_dirty(run)


def _schedule_retry(queue: RunQueue, run: Run, reset_at: datetime | None) -> Operation[None]:
    deliveries = yield from _load_repeatable_deliveries(queue, run)
    successor = yield from _transfer_to_successor(queue, run, deliveries)
    if successor is None:
        return
    run.retried_as, successor.attempt = successor.id, run.attempt + 1
    if reset_at is not None and reset_at > queue.now:
        successor.retry_at, successor.reset_stated = min(reset_at, queue.now + MAX_RESET_DELAY), True
    elif not successor.member_waits:
        successor.retry_at = queue.now + RETRY_DELAYS[run.attempt - 1]
    queue.mark_run_dirty(successor)


def _transfer_to_successor(queue: RunQueue, run: Run, deliveries: list[Delivery]) -> Operation[Run | None]:
    """Return the queued run that receives the eligible `deliveries`, or None if none is eligible."""
    if not deliveries:
        return None
    directory = yield from queue.load_directory()
    eligible = []
    for delivery in deliveries:
        if rejection := rejections.check_delivery(queue, directory, run, delivery):
            rejections.reject_delivery(queue, delivery, rejection)
        else:
            eligible.append(delivery)
    if not eligible:
        return None
    return (yield from queued_runs.coalesce_deliveries(queue, eligible, RunParameters.from_predecessor(run)))


def _load_repeatable_deliveries(queue: RunQueue, run: Run) -> Operation[list[Delivery]]:
    """Return the inputs for another attempt. A failed steer is excluded: only its author can resend it."""
    deliveries = yield from queue.load_deliveries(run.id)
    return [delivery for delivery in deliveries if delivery.state in ("waiting", "delivered", "read")]


def _load_pending_deliveries(queue: RunQueue, run: Run) -> Operation[list[Delivery]]:
    """Return the deliveries of `run` that the model has not received."""
    if run.started_at and not run.unread:
        return []
    return [
        delivery for delivery in (yield from queue.load_deliveries(run.id)) if delivery.state == "waiting"
    ]


def _set_outcome(queue: RunQueue, run: Run, state: RunState, reason: str | None) -> None:
    queue.set_run_state(run, state)
    run.reason, run.finished_at = reason, queue.now
