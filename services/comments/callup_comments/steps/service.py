"""The use case of reading a run's execution log."""

from callup_chassis.http.problems import ProblemError
from callup_comments.core.context import RequestContext
from callup_comments.core.pagination import Paginator, SortOrder
from callup_comments.issues import repository as issues_repository
from callup_comments.runs.lookup import wait_for_visible_run
from callup_comments.steps import repository
from callup_contracts.api.runs import StepPage


async def list_steps(
    context: RequestContext, run_id: str, paginator: Paginator, order: SortOrder = "oldest"
) -> StepPage:
    run = await wait_for_visible_run(context, run_id)
    if await issues_repository.find_deleted_issue_ids(context.db, {run.issue_id}):
        raise ProblemError(404, "not_found", "The run's issue or chat was deleted, and its log with it.")
    steps, next_cursor = await repository.list_steps(context.db, paginator, run.id, run.runtime_id, order)
    last_cursor = max((step.id for step in steps), default=paginator.cursor if order == "oldest" else None)
    return StepPage(items=list(steps), next=next_cursor, last=last_cursor)
