"""Applies a runtime's reports about its runs. An invalid report changes nothing, and gets a `rejected`."""

import re

from callup_contracts import limits
from callup_contracts.frames import (
    Ack,
    ApprovalAnswer,
    ApprovalRequest,
    Finished,
    Rejected,
    RejectionReason,
    Report,
    Started,
    SteerFailed,
    SteerRead,
    Stop,
    UsageReport,
)
from callup_contracts.messaging.commands import DecideApproval, ReportReceived
from callup_contracts.runs import Usage
from callup_contracts.states import EXECUTING_STATES
from callup_scheduler.core import budgets, reconciliation, steering, termination
from callup_scheduler.core.models import Run, build_delivery_id
from callup_scheduler.core.queue import RunQueue
from callup_scheduler.core.reads import Operation

_REASON_CODE_PATTERN = re.compile(r"[a-z0-9_]{1,64}")
_MAX_APPROVALS = 20
"""The limit for a run's pending approvals, and separately for the decided ones that it retains."""
_MAX_MESSAGE_LENGTH = 4000


class InvalidReportError(Exception):
    def __init__(self, reason: RejectionReason, message: str) -> None:
        self.reason, self.message = reason, message


def handle_report(queue: RunQueue, command: ReportReceived) -> Operation[None]:
    """A report is valid on any connection, and the response goes to the connection that sent it."""
    report = command.report
    try:
        yield from _apply_report(queue, report)
    except InvalidReportError as error:
        response = Rejected(run_id=report.run_id, ref=report.ref, reason=error.reason, message=error.message)
        queue.send_to_connection(command.epoch, command.partition, response)
    else:
        if report.ref is not None:
            queue.send_to_connection(command.epoch, command.partition, Ack(ref=report.ref))


def decide_approval(queue: RunQueue, command: DecideApproval) -> Operation[None]:
    run = yield from queue.load_run(command.run_id)
    if run is None or run.state not in EXECUTING_STATES:
        return
    for index, approval in enumerate(run.approvals):
        if approval.id == command.approval_id and approval.decision is None:
            run.approvals[index] = approval.model_copy(update={"decision": command.decision})
            queue.mark_run_dirty(run)
            queue.send_message(
                ApprovalAnswer(run_id=run.id, approval_id=approval.id, decision=command.decision)
            )


def _apply_report(queue: RunQueue, report: Report) -> Operation[None]:
    run = yield from queue.load_run(report.run_id)
    if run is None or run.runtime_id != queue.state.id or run.state == "queued":
        raise InvalidReportError("unknown_run", "No run with this `run_id` was dispatched to this runtime.")
    if not run.holds_slot:
        if run.state == "cancelled" and not isinstance(report, Finished):
            # A rebinding releases the slot without confirmation, so no probe repeats a lost `Stop`.
            queue.send_message(Stop(run_id=run.id))
        raise InvalidReportError("already_finished", f"The run is already {run.state}.")
    match report:
        case Finished():
            yield from _apply_finished(queue, run, report)
        case UsageReport():
            yield from _apply_usage(queue, run, report.usage)
        case _ if run.state not in EXECUTING_STATES:
            raise InvalidReportError(
                "already_finished", "The run has been stopped. Send `finished` when its process has exited."
            )
        case Started():
            yield from _apply_started(queue, run)
        case SteerRead() | SteerFailed():
            yield from _apply_steer_result(queue, run, report)
        case ApprovalRequest():
            _apply_approval_request(queue, run, report)


def _apply_started(queue: RunQueue, run: Run) -> Operation[None]:
    if run.state != "dispatched":
        raise InvalidReportError("out_of_order", "The run has already started.")
    queue.set_run_state(run, "running")
    run.started_at = queue.now
    for delivery in (yield from queue.load_deliveries(run.id)):
        if delivery.state == "waiting" and not delivery.steer:
            queue.set_delivery_state(delivery, "delivered")


def _apply_finished(queue: RunQueue, run: Run, report: Finished) -> Operation[None]:
    """An invalid `report.usage` is rejected separately, and does not prevent the run from finishing."""
    if run.state not in EXECUTING_STATES:
        termination.release_slot(queue, run)
    else:
        if run.state == "dispatched" and report.outcome == "completed":
            yield from _apply_started(queue, run)
        # `run.reason` is public, so a `report.reason` that is free text goes to the private `run.message`.
        reason_code = report.reason if _REASON_CODE_PATTERN.fullmatch(report.reason or "") else None
        message = report.message or (None if reason_code else report.reason)
        run.message = message[:_MAX_MESSAGE_LENGTH] if message else None
        if report.output and report.output.strip():
            queue.changes.outputs[run.id] = report.output
        reason = None if report.outcome == "completed" else reason_code or f"tool_{report.outcome}"
        yield from termination.finish_run(queue, run, report.outcome, reason, report.retry_at)
    if report.usage:
        try:
            yield from _apply_usage(queue, run, report.usage)
        except InvalidReportError as error:
            queue.send_message(Rejected(run_id=run.id, reason=error.reason, message=error.message))


def _apply_usage(queue: RunQueue, run: Run, usage: Usage) -> Operation[None]:
    added_tokens = usage.tokens - (run.usage.tokens if run.usage else 0)
    if usage.tokens + usage.cached_tokens > limits.MAX_RUN_TOKENS:
        raise InvalidReportError(
            "absurd_usage", f"`usage` exceeds the limit of {limits.MAX_RUN_TOKENS:,} tokens per run."
        )
    if added_tokens < 0:
        raise InvalidReportError(
            "out_of_order", "`usage` is the run's cumulative total, and cannot decrease."
        )
    if run.usage and _build_usage_sort_key(usage) <= _build_usage_sort_key(run.usage):
        return
    run.usage = usage
    queue.mark_run_dirty(run)
    budgets.record_usage(queue, run.agent_id, added_tokens)
    yield from reconciliation.enforce_budget(queue, run.agent_id)


def _build_usage_sort_key(usage: Usage) -> tuple[int, int, float]:
    return usage.tokens, usage.cached_tokens, -1 if usage.cost_usd is None else usage.cost_usd


def _apply_steer_result(queue: RunQueue, run: Run, report: SteerRead | SteerFailed) -> Operation[None]:
    delivery = yield from queue.load_delivery(build_delivery_id(report.comment_id, run.agent_id))
    if not (delivery and delivery.run_id == run.id and delivery.is_unread_steer and delivery.steer_sent):
        raise InvalidReportError("out_of_order", "The run has no unread steer with this `comment_id`.")
    if isinstance(report, SteerFailed):
        # Without `steer_id`, this may be a duplicate of the failure after which the author resent the steer.
        if report.steer_id != delivery.steer_id and (report.steer_id or delivery.steers > 1):
            raise InvalidReportError("out_of_order", "The steer has been resent with a new `steer_id`.")
        steering.finish_steer(queue, run, delivery, "failed", "steer_rejected")
    elif run.state == "dispatched":
        raise InvalidReportError("out_of_order", "Send `started` before `steer_read`.")
    else:
        delivery.step = report.step
        steering.finish_steer(queue, run, delivery, "read")


def _apply_approval_request(queue: RunQueue, run: Run, report: ApprovalRequest) -> None:
    existing = next((approval for approval in run.approvals if approval.id == report.approval.id), None)
    if existing and existing.decision:
        queue.send_message(ApprovalAnswer(run_id=run.id, approval_id=existing.id, decision=existing.decision))
    elif existing is None:
        pending = [approval for approval in run.approvals if approval.decision is None]
        if len(pending) >= _MAX_APPROVALS:
            raise InvalidReportError(
                "out_of_order", f"The run already has {_MAX_APPROVALS} pending approvals."
            )
        decided = [approval for approval in run.approvals if approval.decision][-_MAX_APPROVALS:]
        run.approvals = [*decided, *pending, report.approval.model_copy(update={"decision": None})]
        queue.mark_run_dirty(run)
