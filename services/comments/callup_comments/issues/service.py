"""The use cases of issues. An `issue_ref` is an id or a key."""

from callup_chassis.clock import get_current_time
from callup_chassis.http.problems import ProblemError, build_not_allowed_error, build_too_large_error
from callup_comments.core.context import RequestContext
from callup_comments.core.jobs import enqueue_job
from callup_comments.core.pagination import Paginator
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.core.write_batcher import DEDICATED_TRANSACTION_WEIGHT, GroupCommit, Prefetch
from callup_comments.deliveries.previews import preview_changes
from callup_comments.erasure.models import ErasureJob
from callup_comments.issues import repository
from callup_comments.issues.batches import apply_batch, estimate_text_weight
from callup_comments.issues.changes import (
    apply_assignee_start,
    apply_issue_change,
    build_change_facts,
    build_start_facts,
)
from callup_comments.issues.lookup import (
    get_visible_issue,
    open_visible_issue,
    parse_issue_number,
    require_visible_issue,
    resolve_issue_id,
    resolve_issue_ids,
)
from callup_comments.issues.models import StoredIssue
from callup_comments.issues.repository import IssueCriteria, IssueMap
from callup_comments.issues.serializers import (
    serialize_changed_issue,
    serialize_issue,
    serialize_issue_summary,
)
from callup_comments.issues.updates import resolve_update
from callup_comments.issues.write_context import build_write_context
from callup_comments.mentions.parser import TextLimitError, parse_markdown
from callup_comments.runs.serializers import load_active_runs
from callup_comments.statuses.resolution import resolve_status
from callup_comments.timeline.serializers import serialize_change
from callup_contracts import limits, public
from callup_contracts.api.comments import Change, Preview
from callup_contracts.api.common import Page
from callup_contracts.api.issues import (
    BatchResult,
    BatchUpdate,
    ChangedIssue,
    Issue,
    IssueCreate,
    IssueSummary,
    IssueUpdate,
)
from callup_contracts.directory import Directory
from callup_contracts.ids import generate_id
from callup_contracts.messaging.triggers import ChangeFacts, IssueDeleted
from callup_contracts.states import Priority, StatusCategory

_MAX_BATCH_DESCRIPTION_MIB = 8


async def list_issues(
    context: RequestContext,
    paginator: Paginator,
    *,
    status: str | None = None,
    category: StatusCategory | None = None,
    priority: Priority | None = None,
    assignee_id: str | None = None,
    project_id: str | None = None,
    query: str | None = None,
) -> Page[IssueSummary]:
    """`query` is a key or search text. The id `none` matches issues without an assignee or project."""
    directory = context.directory
    number = parse_issue_number(directory, query) if query else None
    criteria = IssueCriteria(
        workspace_id=directory.id,
        status_id=resolve_status(directory, status).id if status else None,
        category=category,
        priority=priority,
        assignee_ids=_parse_id_filter(assignee_id),
        project_ids=_parse_project_filter(directory, project_id),
        number=number,
        search_text=query if query and query.strip() and not number else None,
    )
    issues, next_cursor = await repository.list_issues(context.db, paginator, criteria)
    active_runs = await load_active_runs(context, [issue.id for issue in issues])
    items = [serialize_issue_summary(directory, issue, active_runs[issue.id]) for issue in issues]
    return Page(items=items, next=next_cursor)


async def get_issue(context: RequestContext, issue_ref: str) -> Issue:
    issue = await get_visible_issue(context, issue_ref)
    active_runs = await load_active_runs(context, [issue.id])
    return serialize_issue(context.directory, issue, active_runs[issue.id])


async def create_issue(context: RequestContext, create: IssueCreate) -> ChangedIssue:
    await _check_description_limits(context, create)
    counter_id = f"{context.directory.id}:issues"

    async def stage_issue(uow: UnitOfWork) -> ChangedIssue:
        issue = _build_empty_issue(context)
        await uow.counters.load([counter_id])
        new_fields = resolve_update(context.directory, context.actor, issue, create)
        issue.number = uow.counters.increment(counter_id)
        uow.get_map(IssueMap).add(issue)
        entry = apply_issue_change(build_write_context(context, uow, issue), new_fields, start=create.start)
        return serialize_changed_issue(context.directory, issue, entry)

    return await context.write(
        ChangedIssue, stage_issue, group=GroupCommit(weight=1 + estimate_text_weight(create))
    )


async def update_issue(context: RequestContext, issue_ref: str, update: IssueUpdate) -> ChangedIssue:
    await _check_description_limits(context, update)
    issue_id = await resolve_issue_id(context, issue_ref)

    async def stage_update(uow: UnitOfWork) -> ChangedIssue:
        write = await open_visible_issue(context, uow, issue_id, issue_ref)
        new_fields = resolve_update(context.directory, context.actor, write.issue, update)
        entry = apply_issue_change(write, new_fields, start=update.start)
        return serialize_changed_issue(context.directory, write.issue, entry)

    # The stored description, whose length is unknown here, is loaded and published with every change.
    weight = DEDICATED_TRANSACTION_WEIGHT + estimate_text_weight(update)
    group = GroupCommit(prefetch=[Prefetch(IssueMap, [issue_id])], weight=weight)
    return await context.write(ChangedIssue, stage_update, group=group)


async def update_issues(context: RequestContext, batch: BatchUpdate) -> Page[BatchResult]:
    await _check_description_limits(context, batch.change)
    issue_ids = await resolve_issue_ids(context, batch.issue_ids)
    if len(batch.change.description or "") * len(issue_ids) > _MAX_BATCH_DESCRIPTION_MIB * limits.MIB:
        raise build_too_large_error(
            f"A batch may write at most {_MAX_BATCH_DESCRIPTION_MIB} MiB of descriptions."
        )
    return Page[BatchResult](items=await apply_batch(context, batch, issue_ids))


async def start_assignee(context: RequestContext, issue_ref: str) -> Change:
    issue_id = await resolve_issue_id(context, issue_ref)

    async def stage_start(uow: UnitOfWork) -> Change:
        entry = apply_assignee_start(await open_visible_issue(context, uow, issue_id, issue_ref))
        return serialize_change(context.directory, entry, runs={})

    return await context.write(Change, stage_start)


async def delete_issue(context: RequestContext, issue_ref: str) -> None:
    """Also deletes a chat. The transaction has a constant size: it hides the issue, and a job erases it."""
    issue_id = await resolve_issue_id(context, issue_ref)

    async def stage_deletion(uow: UnitOfWork) -> None:
        write = await open_visible_issue(context, uow, issue_id, issue_ref)
        issue = write.issue
        if not context.can_manage(issue.creator.id):
            raise build_not_allowed_error("Only its creator or an admin may delete an issue.")
        issue.deleted, issue.title, issue.description = True, "", ""
        trigger = IssueDeleted(**write.allocate_trigger_fields())
        write.publish_trigger(trigger)
        write.publish_issue_event(public.DeletionEvent, "issue.deleted", public.Gone(id=issue.id))
        enqueue_job(uow, ErasureJob(issue_id=issue.id, whole_issue=True, trigger_number=trigger.number))

    await context.write(None, stage_deletion)


async def preview_creation(context: RequestContext, create: IssueCreate) -> Preview:
    [preview] = await preview_changes(
        context, [_build_preview_facts(context, _build_empty_issue(context), create)]
    )
    return preview


async def preview_update(context: RequestContext, issue_ref: str, update: IssueUpdate) -> Preview:
    issue = await get_visible_issue(context, issue_ref)
    [preview] = await preview_changes(context, [_build_preview_facts(context, issue, update)])
    return preview


async def preview_start(context: RequestContext, issue_ref: str) -> Preview:
    issue = await get_visible_issue(context, issue_ref)
    [preview] = await preview_changes(context, [build_start_facts(context.actor, issue)])
    return preview


async def preview_batch(context: RequestContext, batch: BatchUpdate) -> Page[BatchResult]:
    issue_ids = await resolve_issue_ids(context, batch.issue_ids)
    issues = await repository.load_issue_summaries(context.db, issue_ids)
    results = [BatchResult(issue_id=issue_ref) for issue_ref in batch.issue_ids]
    changes: list[ChangeFacts] = []
    changed_ids: set[str] = set()
    for result, issue_id in zip(results, issue_ids, strict=True):
        try:
            issue = require_visible_issue(context, issues.get(issue_id), result.issue_id)
            facts = _build_preview_facts(context, issue, batch.change)
        except ProblemError as error:
            result.problem = error.problem
            continue
        # An issue that is listed twice already has the change at its second occurrence.
        changes.append(facts.model_copy(update={"before": facts.after}) if issue_id in changed_ids else facts)
        changed_ids.add(issue_id)
    valid_results = [result for result in results if result.problem is None]
    for result, preview in zip(valid_results, await preview_changes(context, changes), strict=True):
        result.preview = preview
    return Page[BatchResult](items=results)


def _parse_id_filter(record_id: str | None) -> list[str | None] | None:
    if not record_id:
        return None
    return [None if record_id.lower() == "none" else record_id.lower()]


def _parse_project_filter(directory: Directory, project_id: str | None) -> list[str | None] | None:
    """An issue keeps the id of a removed project, and counts as having no project."""
    project_ids = _parse_id_filter(project_id)
    if project_ids == [None]:
        records = directory.records.values()
        project_ids += [record.id for record in records if record.removed and record.kind == "project"]
    return project_ids


async def _check_description_limits(context: RequestContext, update: IssueUpdate) -> None:
    actor = context.actor
    try:
        await parse_markdown(
            update.description or "", context.directory, actor.actor_ids, caller_id=actor.author.id
        )
    except TextLimitError as error:
        raise build_too_large_error(f"A description {error}") from None


def _build_empty_issue(context: RequestContext) -> StoredIssue:
    created_at = get_current_time()
    return StoredIssue(
        id=generate_id(),
        workspace_id=context.directory.id,
        number=0,
        title="",
        creator=context.actor.author,
        created_at=created_at,
        updated_at=created_at,
    )


def _build_preview_facts(context: RequestContext, issue: StoredIssue, update: IssueUpdate) -> ChangeFacts:
    new_fields = resolve_update(context.directory, context.actor, issue, update, is_preview=True)
    return build_change_facts(context.actor, issue, new_fields, start=update.start)
