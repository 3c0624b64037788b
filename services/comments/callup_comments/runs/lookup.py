"""Finds runs for a principal. One that the principal may not see is reported as not found."""

from callup_chassis.errors import TransientError
from callup_chassis.http.problems import build_not_allowed_error, build_not_found_error
from callup_comments.core.context import RequestContext
from callup_comments.core.polling import poll_projection
from callup_comments.issues.lookup import get_visible_list_ids
from callup_comments.runs import repository
from callup_comments.runs.models import StoredRun

_UUID_LENGTH = 36


async def get_visible_run(context: RequestContext, run_id: str) -> StoredRun:
    return _require_visible_run(context, await repository.find_run(context.db, run_id.lower()), run_id)


async def wait_for_visible_run(context: RequestContext, run_id: str) -> StoredRun:
    """A runtime receives a run before it is projected, so this waits for one that the scheduler has."""
    run = await repository.find_run(context.db, run_id.lower())
    if run is None and len(run_id) == _UUID_LENGTH and run_id.replace("-", "").isalnum():
        permissions = await context.dependencies.scheduler.fetch_run_rights(run_id)
        if permissions and permissions.workspace_id == context.directory.id:
            run = (await poll_projection(lambda: repository.find_run(context.db, run_id), bool)).value
    return _require_visible_run(context, run, run_id)


async def wait_for_own_run(context: RequestContext, run_id: str) -> StoredRun:
    """For a run's token. Once the run is projected as dispatched, all of its deliveries are projected."""
    if context.run is None or context.run.id != run_id:
        raise build_not_allowed_error("A run's token may read only its own run's comments.")
    result = await poll_projection(
        lambda: repository.find_run(context.db, run_id), lambda run: run is not None and run.state != "queued"
    )
    if result.value is None or not result.is_applied:
        raise TransientError(f"the projection of run {run_id} is behind the scheduler")
    return result.value


def _require_visible_run(context: RequestContext, run: StoredRun | None, run_id: str) -> StoredRun:
    if run is None or run.listed_in not in get_visible_list_ids(context):
        raise build_not_found_error("run", run_id)
    return run
