"""The core's entry point: applies a runtime's commands and timers, and fills `queue.changes`."""

from datetime import datetime

from callup_contracts.frames import SteerFailed, SteerRead
from callup_contracts.messaging.commands import (
    Command,
    DecideApproval,
    DeliveryCommand,
    DropIssue,
    EnqueueCommand,
    MessagesLost,
    Reconcile,
    Redeliver,
    ReportReceived,
    RequestDelivery,
    ReviseIssue,
    RuntimeConnected,
    RuntimeDisconnected,
    StopRun,
    WithdrawDelivery,
)
from callup_scheduler.core import admission, connections, dispatch, reconciliation, reports, termination
from callup_scheduler.core.models import build_delivery_id, build_held_group_key
from callup_scheduler.core.queue import RunQueue
from callup_scheduler.core.reads import Operation, ReadRequest
from callup_scheduler.core.rejections import Rejection


def process_commands(queue: RunQueue, commands: list[Command], now: datetime) -> Operation[None]:
    queue.now, state = now, queue.state
    yield from queue.load_missing(_build_prefetch_request(queue, commands))
    for command in commands:
        yield from _apply_command(queue, command)
    if state.wake_at and state.wake_at <= now:
        yield from reconciliation.process_due_runs(queue)
    if state.to_review:
        yield from reconciliation.revalidate_next_page(queue)
    if state.probe_at and state.probe_at <= now:
        yield from connections.send_probes(queue)
    yield from dispatch.fill_slots(queue)
    if not connections.has_unconfirmed_runs(queue):
        state.probe_at = None
    state.slot_ids = [run.id for run in queue.slots.values()]
    state.next_due_at = (
        now if state.to_review else min(filter(None, (state.wake_at, state.probe_at)), default=None)
    )


def _build_prefetch_request(queue: RunQueue, commands: list[Command]) -> ReadRequest:
    """Predict what `commands` will read, so that one round of queries serves them all."""
    run_ids, queued_run_keys, delivery_ids, group_keys = [], [], [], []
    for command in commands:
        match command:
            case ReportReceived(report=report):
                run_ids.append(report.run_id)
                if isinstance(report, SteerRead | SteerFailed) and (run := queue.runs.get(report.run_id)):
                    delivery_ids.append(build_delivery_id(report.comment_id, run.agent_id))
            case DeliveryCommand():
                delivery_ids.append(build_delivery_id(command.trigger_id, command.agent_id))
                if queue.needs_pair_lookup(command.issue_id, command.agent_id):
                    queued_run_keys.append(f"{command.issue_id}:{command.agent_id}")
            case ReviseIssue():
                if queue.needs_issue_lookup(command.issue_id):
                    queued_run_keys.append(command.issue_id)
                if command.withdraw:
                    group_keys.append(build_held_group_key(command.issue_id))
            case StopRun():
                run_ids.append(command.run_id)
    has_enqueue_command = any(isinstance(command, EnqueueCommand) for command in commands)
    return ReadRequest(
        directory=has_enqueue_command or bool(queue.state.waiting and queue.state.online),
        run_ids=run_ids,
        queued_run_keys=queued_run_keys,
        delivery_ids=delivery_ids,
        group_keys=group_keys,
    )


def _apply_command(queue: RunQueue, command: Command) -> Operation[None]:
    match command:
        case ReportReceived():
            yield from reports.handle_report(queue, command)
        case RequestDelivery():
            yield from admission.request_delivery(queue, command)
        case Redeliver():
            yield from admission.retry_delivery(queue, command)
        case WithdrawDelivery():
            yield from admission.withdraw_delivery(queue, command)
        case ReviseIssue():
            yield from admission.revise_issue(queue, command)
        case DropIssue():
            yield from admission.drop_issue(queue, command)
        case StopRun():
            run = yield from queue.load_run(command.run_id)
            if run and run.runtime_id == queue.state.id:
                yield from termination.stop_run(queue, run, Rejection("withdrawn", "stopped"))
        case DecideApproval():
            yield from reports.decide_approval(queue, command)
        case Reconcile():
            yield from reconciliation.reconcile_queue(queue)
        case RuntimeConnected():
            yield from connections.handle_connected(queue, command)
        case RuntimeDisconnected():
            connections.handle_disconnected(queue, command)
        case MessagesLost():
            yield from connections.resend_lost_messages(queue, command)
