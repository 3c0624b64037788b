"""Recovers from reconnections and from records that `tasks` lost, using the stored state of the runs."""

from datetime import timedelta
from itertools import dropwhile

from callup_contracts import frames
from callup_contracts.frames import ApprovalAnswer, Stop, Welcome
from callup_contracts.messaging.commands import MessagesLost, RuntimeConnected, RuntimeDisconnected
from callup_contracts.messaging.tasks import CloseConnection, Probe
from callup_contracts.states import EXECUTING_STATES
from callup_scheduler.core import dispatch, reconciliation, steering, termination
from callup_scheduler.core.models import Run
from callup_scheduler.core.queue import RunQueue
from callup_scheduler.core.reads import Operation

PROBE_INTERVAL = timedelta(seconds=10)
_MAX_STEERS_PER_PROBE = 1000
_CLOSE_REPLACED = CloseConnection(code=frames.CLOSE_REPLACED, reason=frames.CLOSE_REPLACED_REASON)


def handle_connected(queue: RunQueue, command: RuntimeConnected) -> Operation[None]:
    state, hello = queue.state, command.hello
    if command.epoch <= state.epoch:
        response = Welcome() if command.epoch == state.epoch else _CLOSE_REPLACED
        queue.send_to_connection(command.epoch, command.partition, response)
        return
    queue.send_message(_CLOSE_REPLACED)
    state.epoch, state.gateway_partition = command.epoch, command.partition
    state.capacity, state.steering = hello.capacity, hello.steering
    if hello.tools is not None:
        state.tools = hello.tools
    # Revalidate while offline, so that each run that it stops gets exactly one `Stop`, below.
    state.online = False
    yield from reconciliation.revalidate_slots(queue)
    _set_online(queue, True)
    if state.id not in (yield from queue.load_directory()).runtimes:
        yield from reconciliation.reconcile_queue(queue)
        return
    queue.send_message(Welcome())
    active_run_ids = dict.fromkeys(hello.active_run_ids)
    executing_run_ids = {run.id for run in queue.slots.values() if run.state in EXECUTING_STATES}
    for run_id in active_run_ids:
        if run_id not in executing_run_ids:
            queue.send_message(Stop(run_id=run_id))
    for run in list(queue.slots.values()):
        if run.id not in active_run_ids:
            yield from _recover_missing_run(queue, run)
        elif run.state in EXECUTING_STATES:
            _resend_approval_decisions(queue, run)
            yield from steering.resend_unread_steers(queue, run)


def handle_disconnected(queue: RunQueue, command: RuntimeDisconnected) -> None:
    if command.epoch >= queue.state.epoch:
        queue.state.epoch = command.epoch
        if queue.state.online:
            _set_online(queue, False)


def resend_lost_messages(queue: RunQueue, command: MessagesLost) -> Operation[None]:
    run = queue.runs.get(command.run_id)
    if run is None or queue.slots.get(run.pair) is not run or command.epoch != queue.state.epoch:
        return
    if command.task:
        if command.handovers in (None, run.handovers):
            yield from _recover_missing_run(queue, run)
    elif run.state in EXECUTING_STATES:
        # The gateway also dropped every steer that followed the first lost one.
        lost_steer_ids = set(command.steer_ids)
        unread_steers = yield from steering.load_unread_steers(queue, run)
        steers = list(dropwhile(lambda steer: steer.steer_id not in lost_steer_ids, unread_steers))
        yield from steering.send_steers(queue, run, steers)


def send_probes(queue: RunQueue) -> Operation[None]:
    """Probe or repeat each message that the runtime has not confirmed. The gateway drops duplicates."""
    for run in queue.slots.values():
        if run.state not in EXECUTING_STATES:
            queue.send_message(Stop(run_id=run.id))
            continue
        _resend_approval_decisions(queue, run)
        if _is_unconfirmed(run):
            unread_steers = yield from steering.load_unread_steers(queue, run)
            steer_ids = [steer.steer_id for steer in unread_steers[:_MAX_STEERS_PER_PROBE]]
            queue.send_message(Probe(run_id=run.id, handovers=run.handovers, steer_ids=steer_ids))
    queue.state.probe_at = queue.now + PROBE_INTERVAL


def has_unconfirmed_runs(queue: RunQueue) -> bool:
    return queue.state.online and any(_is_unconfirmed(run) or run.approvals for run in queue.slots.values())


def _is_unconfirmed(run: Run) -> bool:
    """If the task was sent more than once, `started` may have confirmed only the first copy."""
    return run.state != "running" or run.unread > 0 or run.handovers > 1


def _recover_missing_run(queue: RunQueue, run: Run) -> Operation[None]:
    """Handle a run that holds a slot but is unknown to the runtime."""
    if run.state == "dispatched":
        yield from dispatch.resend_task(queue, run)
    elif run.state == "running":
        yield from termination.finish_run(queue, run, "failed", "runtime_restarted")
    else:
        termination.release_slot(queue, run)


def _resend_approval_decisions(queue: RunQueue, run: Run) -> None:
    for approval in run.approvals:
        if approval.decision:
            queue.send_message(
                ApprovalAnswer(run_id=run.id, approval_id=approval.id, decision=approval.decision)
            )


def _set_online(queue: RunQueue, is_online: bool) -> None:
    queue.state.online = is_online
    queue.mark_presence_changed()
