"""Consumes the `results` topic, in one transaction per batch."""

import asyncio

from callup_chassis.http.admission import OverloadDetector
from callup_chassis.observability.logs import log
from callup_comments.core.context import AppDependencies
from callup_comments.runs.completion import parse_long_outputs
from callup_comments.runs.projector import RunProjector
from callup_comments.runtimes.consumer import apply_presence_reports
from callup_contracts.messaging.results import IssueProgress, RuntimePresence, SchedulerResult
from callup_contracts.states import FINISHED_STATES

_DELAY_SECONDS_PER_RESULT = 0.004
_MAX_DELAY_SECONDS = 0.3
_FULL_BATCH_SIZE = 1000


async def handle_results(
    dependencies: AppDependencies, overload_detector: OverloadDetector, results: list[SchedulerResult]
) -> None:
    if reports := [result for result in results if isinstance(result, RuntimePresence)]:
        await apply_presence_reports(dependencies, reports)
    updates = drop_superseded_progress([result for result in results if isinstance(result, IssueProgress)])
    # These may append a comment, and so contend with the API's writes to the same issues.
    commenting_updates = [
        update for update in updates if update.output or (update.run and update.run.state == "failed")
    ]
    parsed_outputs = await parse_long_outputs(dependencies.directories, commenting_updates)
    async with (
        dependencies.write_batcher.pause_writes(update.workspace_id for update in commenting_updates),
        dependencies.write_batcher.open_unit_of_work() as uow,
    ):
        projector = RunProjector(uow, dependencies.directories, parsed_outputs)
        await projector.project_updates(updates, use_cached_issues=not commenting_updates)
    overload_detector.record_latency(projector.max_delivery_latency_seconds)
    for run in projector.finished_runs:
        log.info("run ended", trace_id=run.trace_id, run_id=run.id, state=run.state)
    # Under load, tasks have priority: the projections lag a little, and a batch writes each document once.
    if len(results) < _FULL_BATCH_SIZE:
        await asyncio.sleep(min(_DELAY_SECONDS_PER_RESULT * (len(results) - 1), _MAX_DELAY_SECONDS))


def drop_superseded_progress(updates: list[IssueProgress]) -> list[IssueProgress]:
    """Drop an update of an unfinished run if the batch has later versions of it and of its deliveries."""
    latest_run_versions = {update.run.id: update.run.version for update in updates if update.run}
    delivered_versions = {
        (delivery.trigger_id, delivery.agent_id): delivery.version
        for update in updates
        for delivery in update.deliveries
        if delivery.state == "delivered"
    }

    def is_superseded(update: IssueProgress) -> bool:
        run = update.run
        if run is None or run.state in FINISHED_STATES or run.version >= latest_run_versions[run.id]:
            return False
        return all(
            delivery.version < delivered_versions.get((delivery.trigger_id, delivery.agent_id), 0)
            for delivery in update.deliveries
        )

    return [update for update in updates if not is_superseded(update)]
