"""Removes users' text from Kafka records that are stored in MongoDB.

A redacted record keeps its ids and sequence numbers and stays valid, so it can still be published in order.
"""

from contextlib import suppress
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from callup_contracts import public
from callup_contracts.frames import ApprovalRequest, Finished
from callup_contracts.messaging.commands import COMMAND_ADAPTER, ReportReceived, RequestDelivery
from callup_contracts.messaging.results import RESULT_ADAPTER, STEP_BATCH_ADAPTER, IssueProgress, StepBatch
from callup_contracts.messaging.triggers import TRIGGER_ADAPTER, CommentWritten

_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    "triggers": TRIGGER_ADAPTER,
    "commands": COMMAND_ADAPTER,
    "results": RESULT_ADAPTER,
    "steps": STEP_BATCH_ADAPTER,
    "issues": public.PUBLIC_EVENT,
}


def parse_record(topic: str, value: bytes) -> BaseModel | None:
    """None if `value` is invalid, or `topic` never contains an issue's text."""
    if topic in _ADAPTERS:
        with suppress(ValidationError):
            record: BaseModel = _ADAPTERS[topic].validate_json(value)
            return record
    return None


def get_reporting_run_id(record: BaseModel | None) -> str | None:
    """The run of a record that a runtime sent. Such a record does not name its issue."""
    match record:
        case ReportReceived():
            return record.report.run_id
        case StepBatch():
            return record.run_id
    return None


def redact_record(record: BaseModel, *, whole_issue: bool) -> BaseModel:
    """Without `whole_issue`, a run's record loses only its output, which is the deleted comment."""
    match record:
        case CommentWritten():
            return _replace_fields(record, body="", attachments=[])
        case RequestDelivery():
            return _replace_fields(record, body="", origin=_replace_fields(record.origin, attachments=[]))
        case public.CommentEvent():
            return _replace_fields(record, data=_replace_fields(record.data, body=""))
        case public.IssueEvent():
            return _replace_fields(record, data=_replace_fields(record.data, title="", description=""))
        case public.ChangeEvent():
            return _replace_fields(record, data=_replace_fields(record.data, fields=[]))
        case IssueProgress(run=run) if run and whole_issue:
            return _replace_fields(record, output=None, run=_replace_fields(run, message=None, approvals=[]))
        case IssueProgress():
            return _replace_fields(record, output=None)
        case StepBatch():
            return _replace_fields(record, steps=[])
        case ReportReceived(report=Finished() as report):
            return _replace_fields(
                record, report=_replace_fields(report, output=None, message=None, reason=None)
            )
        case ReportReceived(report=ApprovalRequest() as report):
            approval = _replace_fields(report.approval, tool="", detail="")
            return _replace_fields(record, report=_replace_fields(report, approval=approval))
    return record


def _replace_fields[Model: BaseModel](model: Model, **fields: object) -> Model:
    return model.model_copy(update=fields)
