"""Builds the records of the `results` topic from a queue's changes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import batched

from callup_contracts.messaging.results import IssueProgress, RuntimePresence
from callup_scheduler.core.models import Delivery, RuntimeState
from callup_scheduler.core.queue import RunQueue

_MAX_DELIVERIES_PER_RECORD = 500


def build_presence(state: RuntimeState) -> RuntimePresence:
    return RuntimePresence(
        workspace_id=state.workspace_id,
        runtime_id=state.id,
        version=state.presence_version,
        online=state.online,
        capacity=state.capacity,
        steering=state.steering,
        tools=state.tools,
        spent=state.spent,
    )


def build_progress_records(queue: RunQueue) -> Iterator[IssueProgress]:
    """Yield finished runs first. An issue's deliveries come no later than the runs that contain them."""
    changes = queue.changes
    deliveries_by_issue: dict[str, list[Delivery]] = defaultdict(list)
    for change in changes.deliveries.values():
        deliveries_by_issue[change.record.issue_id].append(change.record)
    runs = [change.record for change in changes.runs.values()]
    for run in sorted(runs, key=lambda run: run.finished_at is None):
        chunks = _split_deliveries(deliveries_by_issue.pop(run.issue_id, []))
        last_chunk = chunks.pop() if chunks else ()
        for chunk in chunks:
            yield _build_delivery_progress(chunk, run.trace_id)
        yield IssueProgress(
            workspace_id=run.workspace_id,
            issue_id=run.issue_id,
            trace_id=run.trace_id,
            deliveries=list(last_chunk),
            run=run,
            output=changes.outputs.get(run.id),
        )
    for deliveries in deliveries_by_issue.values():
        for chunk in _split_deliveries(deliveries):
            yield _build_delivery_progress(chunk, deliveries[0].origin.trace_id)


def _split_deliveries(deliveries: list[Delivery]) -> list[tuple[Delivery, ...]]:
    return list(batched(deliveries, _MAX_DELIVERIES_PER_RECORD, strict=False))


def _build_delivery_progress(deliveries: tuple[Delivery, ...], trace_id: str) -> IssueProgress:
    return IssueProgress(
        workspace_id=deliveries[0].workspace_id,
        issue_id=deliveries[0].issue_id,
        trace_id=trace_id,
        deliveries=list(deliveries),
    )
