"""Converts stored runs to API models, with the directory's current names and each run's wait reason."""

from callup_comments.core.context import RequestContext
from callup_comments.issues import repository as issues_repository
from callup_comments.runs import repository
from callup_comments.runs.models import StoredRun
from callup_comments.runs.wait_reasons import RuntimeOccupancy, load_runtime_occupancy
from callup_contracts.api.runs import Run
from callup_contracts.directory import Author, Directory
from callup_contracts.states import EXECUTING_STATES


async def serialize_runs(context: RequestContext, runs: list[StoredRun]) -> list[Run]:
    # Until the erasure job has run, a deleted issue's runs still contain this text.
    issue_ids = {run.issue_id for run in runs if run.message or run.approvals}
    deleted_issue_ids = await issues_repository.find_deleted_issue_ids(context.db, issue_ids)
    for run in runs:
        if run.issue_id in deleted_issue_ids:
            run.message, run.approvals = None, []
    occupancy = await load_runtime_occupancy(context.db, runs)
    return [_build_run_model(context.directory, run, occupancy) for run in runs]


async def serialize_run(context: RequestContext, run: StoredRun) -> Run:
    [serialized_run] = await serialize_runs(context, [run])
    return serialized_run


async def load_active_runs(context: RequestContext, issue_ids: list[str]) -> dict[str, list[Run]]:
    """The unfinished runs by issue id, oldest first."""
    runs = sorted(await repository.list_unfinished_runs(context.db, issue_ids), key=lambda run: run.place)
    runs_by_issue: dict[str, list[Run]] = {issue_id: [] for issue_id in issue_ids}
    for serialized_run in await serialize_runs(context, runs):
        runs_by_issue[serialized_run.issue_id].append(serialized_run)
    return runs_by_issue


def _build_run_model(directory: Directory, run: StoredRun, occupancy: RuntimeOccupancy) -> Run:
    approver = _find_pending_approver(directory, run)
    return Run(
        id=run.id,
        issue_id=run.issue_id,
        agent_id=run.agent_id,
        runtime_id=run.runtime_id,
        version=run.version,
        state=run.state,
        reason=run.reason,
        attempt=run.attempt,
        actor_ids=run.actor_ids,
        usage=run.usage,
        retry_at=run.retry_at,
        retried_as=run.retried_as,
        created_at=run.created_at,
        started_at=run.started_at,
        finished_at=run.finished_at,
        agent_name=directory.get_name(run.agent_id),
        issue_key=run.issue_key,
        wait_reason=occupancy.get_wait_reason(directory, run),
        message=run.message,
        needs_approval=approver is not None,
        approver=approver,
        approvals=run.approvals,
    )


def _find_pending_approver(directory: Directory, run: StoredRun) -> Author | None:
    if run.state not in EXECUTING_STATES or all(approval.decision for approval in run.approvals):
        return None
    runtime = directory.runtimes.get(run.runtime_id)
    # A chat's approval request on another member's runtime is denied automatically, so it has no approver.
    if runtime is None or not run.is_visible_to(runtime.owner_id):
        return None
    return Author(type="member", id=runtime.owner_id, name=directory.get_name(runtime.owner_id))
