"""Consumes the `steps` topic, which is separate so that a high volume of steps delays no task."""

from collections.abc import Iterable
from itertools import batched

from callup_comments.core.context import AppDependencies
from callup_comments.core.database import Database
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.issues import repository as issues_repository
from callup_comments.runs import repository as runs_repository
from callup_comments.runs.models import RunLocation
from callup_comments.steps import repository
from callup_comments.steps.models import StoredStep, build_runtime_step_id
from callup_contracts.messaging.results import StepBatch
from callup_contracts.runs import Step

_STEPS_PER_TRANSACTION = 100
"""Few enough that building the transaction blocks no request."""


async def handle_logged_steps(dependencies: AppDependencies, batches: list[StepBatch]) -> None:
    db, run_ids = dependencies.db, {batch.run_id for batch in batches}
    runs = await runs_repository.load_run_locations(db, run_ids)
    deleted_run_ids = await _find_runs_of_deleted_issues(db, runs)
    steps = [
        (batch, step) for batch in batches if batch.run_id not in deleted_run_ids for step in batch.steps
    ]
    for chunk in batched(steps, _STEPS_PER_TRANSACTION, strict=False):
        async with dependencies.write_batcher.open_unit_of_work() as uow:
            _stage_steps(uow, chunk, runs)
    # The erasure job may have run between the check above and the commit.
    deleted_run_ids = await _find_runs_of_deleted_issues(
        db, await runs_repository.load_run_locations(db, run_ids)
    )
    for batch in batches:
        if batch.run_id in deleted_run_ids:
            step_ids = [build_runtime_step_id(batch.run_id, step, batch.runtime_id) for step in batch.steps]
            await repository.delete_steps(db, step_ids)


def _stage_steps(
    uow: UnitOfWork, steps: Iterable[tuple[StepBatch, Step]], runs: dict[str, RunLocation]
) -> None:
    changed_runs = {}
    for batch, step in steps:
        step_id = build_runtime_step_id(batch.run_id, step, batch.runtime_id)
        repository.insert_step_once(
            uow, StoredStep.from_step(step, step_id=step_id, sender=batch.runtime_id, now=uow.now)
        )
        if (run := runs.get(batch.run_id)) and run.runtime_id == batch.runtime_id:
            changed_runs[run.id] = run
    for run in changed_runs.values():
        uow.notify_streams(
            run.workspace_id, "run.steps", issue_id=run.issue_id, subject_id=run.id, audience=run.audience
        )


async def _find_runs_of_deleted_issues(db: Database, runs: dict[str, RunLocation]) -> set[str]:
    issue_ids = await issues_repository.find_deleted_issue_ids(db, {run.issue_id for run in runs.values()})
    return {run.id for run in runs.values() if run.issue_id in issue_ids}
