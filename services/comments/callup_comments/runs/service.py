"""The use cases of runs. An `issue_ref` is an id or a key."""

from collections.abc import AsyncIterable

from callup_chassis.http.problems import ProblemError, build_not_allowed_error, build_not_found_error
from callup_comments.attachments.uploads import complete_upload, store_upload
from callup_comments.core.context import RequestContext
from callup_comments.core.pagination import Paginator, SortOrder
from callup_comments.core.polling import ActionResult, poll_projection
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.issues.changes import append_change_entry
from callup_comments.issues.lookup import get_visible_issue, open_visible_issue
from callup_comments.runs import repository
from callup_comments.runs.approvals import publish_approval_decision
from callup_comments.runs.lookup import get_visible_run, wait_for_own_run, wait_for_visible_run
from callup_comments.runs.models import StoredRun
from callup_comments.runs.outputs import build_output_attachment
from callup_comments.runs.serializers import serialize_run, serialize_runs
from callup_comments.timeline import repository as timeline_repository
from callup_comments.timeline.serializers import serialize_author
from callup_contracts.api.common import Page
from callup_contracts.api.runs import IssueUsage, Run
from callup_contracts.frames import TaskComment
from callup_contracts.ids import generate_id
from callup_contracts.messaging.commands import StopRun
from callup_contracts.messaging.triggers import RunRetried
from callup_contracts.policy import get_run_retry_refusal
from callup_contracts.runs import Attachment, Decision
from callup_contracts.states import EXECUTING_STATES, FINISHED_STATES, RunState


async def list_issue_runs(
    context: RequestContext, issue_ref: str, paginator: Paginator, order: SortOrder = "oldest"
) -> Page[Run]:
    issue = await get_visible_issue(context, issue_ref)
    runs, next_cursor = await repository.list_issue_runs(context.db, paginator, issue.id, order)
    return Page(items=await serialize_runs(context, runs), next=next_cursor)


async def get_issue_usage(context: RequestContext, issue_ref: str) -> IssueUsage:
    issue = await get_visible_issue(context, issue_ref)
    return await repository.sum_issue_usage(context.db, issue.id)


async def list_runs(
    context: RequestContext,
    paginator: Paginator,
    *,
    state: RunState | None = None,
    agent_id: str | None = None,
    only_unfinished: bool = False,
) -> Page[Run]:
    runs, next_cursor = await repository.list_workspace_runs(
        context.db,
        paginator,
        context.directory.id,
        state=state,
        agent_id=agent_id.lower() if agent_id else None,
        only_unfinished=only_unfinished,
    )
    return Page(items=await serialize_runs(context, runs), next=next_cursor)


async def get_run(context: RequestContext, run_id: str) -> Run:
    return await serialize_run(context, await wait_for_visible_run(context, run_id))


async def list_run_comments(context: RequestContext, run_id: str, paginator: Paginator) -> Page[TaskComment]:
    run = (
        await wait_for_own_run(context, run_id)
        if context.run
        else await wait_for_visible_run(context, run_id)
    )
    issue = await get_visible_issue(context, run.issue_id)
    entries, next_cursor = await timeline_repository.list_initial_comments_of_run(
        context.db, paginator, issue_id=issue.id, agent_id=run.agent_id, run_id=run.id
    )
    comments = [
        TaskComment(
            id=entry.id,
            body=entry.body,
            author=serialize_author(context.directory, entry.author),
            parent_id=entry.parent_id,
            attachments=entry.attachments,
            overrides=entry.deliveries[run.agent_id].overrides,
        )
        for entry in entries
    ]
    return Page(items=comments, next=next_cursor)


async def stop_run(context: RequestContext, run_id: str) -> ActionResult[Run]:
    run = await wait_for_visible_run(context, run_id)
    runtime = context.directory.runtimes.get(run.runtime_id)
    if not (context.can_run_agent(run.agent_id) or context.can_manage(runtime.owner_id if runtime else "")):
        raise build_not_allowed_error(
            "Only those who may run the agent, admins and the runtime's owner may stop a run."
        )

    # Each action checks the run's state in its transaction, which a replayed request skips.
    async def stage_stop(uow: UnitOfWork) -> None:
        if run.state in ("completed", "failed"):
            raise ProblemError(409, "finished", f"The run has already {run.state}.")
        command = StopRun(workspace_id=run.workspace_id, runtime_id=run.runtime_id, run_id=run.id)
        uow.transaction.publish("commands", run.runtime_id, command)

    await context.write(None, stage_stop)
    result = await poll_projection(
        lambda: get_visible_run(context, run_id), lambda current: current.state in FINISHED_STATES
    )
    return ActionResult(value=await serialize_run(context, result.value), is_applied=result.is_applied)


async def retry_run(context: RequestContext, run_id: str) -> ActionResult[Run]:
    """The result's value is the new run if it is applied, and otherwise the original."""
    run = await wait_for_visible_run(context, run_id)
    context.require_can_run_agent(run.agent_id)

    async def stage_retry(uow: UnitOfWork) -> None:
        write = await open_visible_issue(context, uow, run.issue_id)
        _require_retryable(run)
        entry = append_change_entry(write, "retried")
        trigger = RunRetried(
            **write.allocate_trigger_fields(),
            trigger_id=entry.id,
            order=entry.number,
            writer=context.actor,
            run_id=run.id,
            agent_id=run.agent_id,
        )
        entry.trigger_number = trigger.number
        write.publish_trigger(trigger)

    await context.write(None, stage_retry)
    result = await poll_projection(
        lambda: get_visible_run(context, run_id), lambda current: bool(current.retried_as)
    )
    if new_run_id := result.value.retried_as:
        return ActionResult(value=await get_run(context, new_run_id), is_applied=True)
    return ActionResult(value=await serialize_run(context, result.value), is_applied=False)


async def decide_approval(
    context: RequestContext, run_id: str, approval_id: str, decision: Decision
) -> ActionResult[Run]:
    run = await get_visible_run(context, run_id)
    runtime = context.directory.runtimes.get(run.runtime_id)
    if runtime is None or runtime.owner_id != context.member.id:
        raise build_not_allowed_error("Only the runtime's owner may answer an approval.")

    async def stage_decision(uow: UnitOfWork) -> None:
        if all(approval.id != approval_id for approval in run.approvals):
            raise build_not_found_error("approval", approval_id)
        if not _is_approval_pending(run, approval_id):
            raise ProblemError(409, "answered", "That approval has been answered, or its run has ended.")
        publish_approval_decision(uow, run, approval_id, decision)

    await context.write(None, stage_decision)
    result = await poll_projection(
        lambda: get_visible_run(context, run_id),
        lambda current: not _is_approval_pending(current, approval_id),
    )
    return ActionResult(value=await serialize_run(context, result.value), is_applied=result.is_applied)


async def upload_run_output(context: RequestContext, run_id: str, chunks: AsyncIterable[bytes]) -> Attachment:
    """For a runtime. A repeated upload is stored too, and all but one are discarded when the run ends."""
    run = await context.dependencies.scheduler.fetch_run_rights(run_id)
    if run is None or run.runtime_id != context.runtime.id:
        raise build_not_found_error("run", run_id)
    if run.state not in EXECUTING_STATES:
        raise ProblemError(409, "finished", f"The run is {run.state}. Upload its output before `finished`.")
    file_id = generate_id()
    size = await store_upload(context.db, run.issue_id, file_id, chunks)

    async def stage_attachment(uow: UnitOfWork) -> Attachment:
        attachment = build_output_attachment(
            file_id=file_id, size=size, issue_id=run.issue_id, run_id=run.id, created_at=uow.now
        )
        return await complete_upload(uow, attachment)

    try:
        # Not `context.write`: the body has been consumed, so an Idempotency-Key cannot be bound to it.
        return await context.dependencies.write_batcher.write(run.workspace_id, stage_attachment)
    except ProblemError:
        await context.db.files.delete_file(file_id)
        raise


def _is_approval_pending(run: StoredRun, approval_id: str) -> bool:
    return run.state in EXECUTING_STATES and any(
        approval.id == approval_id and not approval.decision for approval in run.approvals
    )


def _require_retryable(run: StoredRun) -> None:
    match get_run_retry_refusal(run):
        case None:
            return
        case "not_failed":
            detail = f"The run is {run.state}. Only a failed or stopped one can be retried."
        case "already_retried":
            detail = f"The run has already been retried, as {run.retried_as}."
        case "no_triggers":
            detail = "The run never started, and has no trigger left to run."
    raise ProblemError(409, "not_retryable", detail)
