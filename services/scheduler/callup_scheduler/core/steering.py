"""Steers: comments that join a run while it executes."""

from pydantic_core import to_json

from callup_contracts import limits, policy
from callup_contracts.messaging.tasks import OrderedSteer
from callup_contracts.states import DeliveryReason, DeliveryState
from callup_scheduler.core import queued_runs, rejections
from callup_scheduler.core.models import Delivery, Run
from callup_scheduler.core.queue import RunQueue
from callup_scheduler.core.reads import Operation

_MAX_BODY_BYTES = limits.MAX_FRAME_BYTES - 4 * limits.KIB
"""The limit for a JSON-escaped body, which leaves space for the frame's other fields."""


def can_steer(queue: RunQueue, run: Run, delivery: Delivery, *, is_explicit: bool) -> Operation[bool]:
    """`is_explicit`: the author chose to steer, which is honoured even if it narrows the run's Access."""
    directory = yield from queue.load_directory()
    if not policy.can_steer(
        directory,
        directory.agents[run.agent_id],
        runtime_supports_steering=queue.state.steering,
        has_attachments=bool(delivery.origin.attachments),
    ):
        return False
    if not is_explicit and policy.is_access_narrowed(directory, run.actor_ids, delivery.actor_ids):
        return False
    yield from queue.load_bodies([delivery])
    return len(to_json(delivery.body)) <= _MAX_BODY_BYTES


def add_steer(queue: RunQueue, run: Run, delivery: Delivery) -> Operation[None]:
    queue.set_delivery_state(delivery, "waiting")
    queue.assign_delivery(delivery, run)
    delivery.steer, delivery.steer_sent = True, False
    delivery.steers += 1
    previous_steer_id = run.last_steer_id if run.unread else None
    run.unread += 1
    queue.mark_run_dirty(run)
    yield from send_steers(queue, run, [delivery], previous_steer_id)


def load_unread_steers(queue: RunQueue, run: Run) -> Operation[list[Delivery]]:
    if not run.unread:
        return []
    return [delivery for delivery in (yield from queue.load_deliveries(run.id)) if delivery.is_unread_steer]


def resend_unread_steers(queue: RunQueue, run: Run) -> Operation[None]:
    yield from send_steers(queue, run, (yield from load_unread_steers(queue, run)))


def send_steers(
    queue: RunQueue, run: Run, steers: list[Delivery], previous_steer_id: str | None = None
) -> Operation[None]:
    """Send or resend `steers` in order. If the runtime is offline, they are sent after its next `hello`."""
    if not (steers and queue.state.online):
        return
    directory = yield from queue.load_directory()
    yield from queue.load_bodies(steers)
    for delivery in steers:
        if rejection := rejections.check_delivery(queue, directory, run, delivery):
            # A steer that was already sent may still be read. If it is not, the next run's check rejects it.
            if not delivery.steer_sent:
                finish_steer(queue, run, delivery, rejection.state, rejection.reason)
            continue
        delivery.steer_sent = True
        queue.mark_delivery_dirty(delivery)
        # The model may act on the body from now on, so its author becomes an actor of the run.
        queued_runs.add_actors(run, delivery.actor_ids)
        queue.mark_run_dirty(run)
        queue.send_message(
            OrderedSteer(
                run_id=run.id,
                comment_id=delivery.trigger_id,
                steer_id=delivery.steer_id,
                body=delivery.body or "",
                author=delivery.origin.author,
                after=previous_steer_id,
            )
        )
        previous_steer_id = run.last_steer_id = delivery.steer_id


def finish_steer(
    queue: RunQueue, run: Run, delivery: Delivery, state: DeliveryState, reason: DeliveryReason | None = None
) -> None:
    queue.set_delivery_state(delivery, state, reason)
    run.unread -= 1
    if state == "read":
        run.hop, run.last_comment_id = 0, delivery.trigger_id
    elif state != "failed":
        queue.assign_delivery(delivery, None)
    queue.mark_run_dirty(run)
