"""The use cases of comments. An `issue_ref` is an id or a key."""

from callup_chassis.http.problems import build_invalid_error, build_not_allowed_error, build_too_large_error
from callup_chassis.observability.logs import log
from callup_comments.attachments import service as attachments_service
from callup_comments.comments.deletion import apply_comment_deletion
from callup_comments.comments.writes import append_comment, apply_comment_edit, build_comment_facts
from callup_comments.core.context import RequestContext
from callup_comments.core.pagination import Paginator, SortOrder
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.core.write_batcher import GroupCommit, Prefetch
from callup_comments.deliveries.polling import wait_for_routing
from callup_comments.deliveries.previews import preview_comment_routing
from callup_comments.issues.lookup import get_visible_issue, open_visible_issue, resolve_issue_id
from callup_comments.issues.models import StoredIssue
from callup_comments.issues.repository import IssueMap
from callup_comments.mentions.parser import ParsedText, TextLimitError, parse_markdown
from callup_comments.timeline import repository as timeline_repository
from callup_comments.timeline.lookup import get_visible_entry, reload_entry
from callup_comments.timeline.models import StoredEntry
from callup_comments.timeline.repository import EntryMap
from callup_comments.timeline.serializers import serialize_comment, serialize_comments, serialize_entry
from callup_contracts import limits
from callup_contracts.api.comments import (
    Comment,
    CommentCreate,
    CommentDraft,
    CommentUpdate,
    PostedComment,
    Preview,
)
from callup_contracts.api.common import Page
from callup_contracts.ids import generate_id

_BYTES_PER_WEIGHT = 16 * limits.KIB


async def create_comment(
    context: RequestContext, issue_ref: str, draft: CommentCreate, *, wait: bool = False
) -> PostedComment:
    """Returns once the comment is durable. With `wait`, and always for a run, also waits for its routing."""
    issue_id, comment_id = await resolve_issue_id(context, issue_ref), generate_id()
    text = await _parse_comment(context, draft.body)

    async def stage_comment(uow: UnitOfWork) -> PostedComment:
        write = await open_visible_issue(context, uow, issue_id, issue_ref)
        parent = None
        if draft.parent_id:
            parent = _require_parent(
                write.issue, draft.parent_id, await uow.get_map(EntryMap).get(draft.parent_id)
            )
        attachments = await attachments_service.get_uploaded_attachments(
            context, issue_id, draft.attachment_ids
        )
        entry = append_comment(
            write,
            comment_id,
            text,
            parent,
            attachments=attachments,
            choices=draft.delivery,
            seen_runs=draft.seen_runs,
        )
        return _serialize_posted_comment(context, entry, text)

    # Attachments are read by a query, which a group commit does not allow.
    group = None
    if not draft.attachment_ids:
        prefetch = [Prefetch(IssueMap, [issue_id], partial=True)]
        if draft.parent_id:
            prefetch.append(Prefetch(EntryMap, [draft.parent_id]))
        group = GroupCommit(weight=_estimate_weight(draft.body), prefetch=prefetch)
    comment = await context.write(PostedComment, stage_comment, group=group)
    log.info("comment accepted", trace_id=context.trace_id, comment_id=comment.id, issue_id=issue_id)
    if wait or context.run:
        await _add_deliveries(context, comment)
    return comment


async def preview_comment(context: RequestContext, issue_ref: str, draft: CommentDraft) -> Preview:
    issue = await get_visible_issue(context, issue_ref)
    text = await _parse_comment(context, draft.body)
    parent = None
    if draft.parent_id:
        entry = await timeline_repository.find_entry(context.db, draft.parent_id, include_body=False)
        parent = _require_parent(issue, draft.parent_id, entry)
    facts = build_comment_facts(issue, context.actor, text, parent, draft.delivery)
    preview = await preview_comment_routing(context, issue, facts, draft)
    preview.warnings = text.warnings
    return preview


async def list_comments(
    context: RequestContext,
    issue_ref: str,
    paginator: Paginator,
    order: SortOrder = "oldest",
    thread_id: str | None = None,
) -> Page[Comment]:
    issue = await get_visible_issue(context, issue_ref)
    entries, next_cursor = await timeline_repository.list_comments(
        context.db, paginator, issue.id, order, thread_id
    )
    return Page(items=await serialize_comments(context, entries), next=next_cursor)


async def get_comment(context: RequestContext, comment_id: str) -> Comment:
    _, entry = await get_visible_entry(context, comment_id, "comment", include_tombstone=True)
    [comment] = await serialize_comments(context, [entry])
    return comment


async def edit_comment(
    context: RequestContext, comment_id: str, update: CommentUpdate, *, wait: bool = False
) -> PostedComment:
    issue, entry = await get_visible_entry(context, comment_id, "comment")
    if entry.author.id != context.member.id:
        raise build_not_allowed_error("Only its author may edit a comment.")
    text = await _parse_comment(context, update.body)

    async def stage_edit(uow: UnitOfWork) -> PostedComment:
        write = await open_visible_issue(context, uow, issue.id)
        current_entry = await reload_entry(write, entry)
        apply_comment_edit(write, current_entry, text)
        return _serialize_posted_comment(context, current_entry, text)

    prefetch = [Prefetch(IssueMap, [issue.id]), Prefetch(EntryMap, [entry.id])]
    group = GroupCommit(weight=_estimate_weight(update.body), prefetch=prefetch)
    comment = await context.write(PostedComment, stage_edit, group=group)
    if wait:
        await _add_deliveries(context, comment)
    return comment


async def delete_comment(context: RequestContext, comment_id: str) -> None:
    issue, entry = await get_visible_entry(context, comment_id, "comment")
    if not context.can_manage(entry.author.id):
        raise build_not_allowed_error("Only its author or an admin may delete a comment.")

    async def stage_deletion(uow: UnitOfWork) -> None:
        write = await open_visible_issue(context, uow, issue.id)
        await apply_comment_deletion(write, await reload_entry(write, entry))

    await context.write(None, stage_deletion)


async def _parse_comment(context: RequestContext, body: str) -> ParsedText:
    actor = context.actor
    try:
        return await parse_markdown(body, context.directory, actor.actor_ids, caller_id=actor.author.id)
    except TextLimitError as error:
        raise build_too_large_error(f"A comment {error}") from None


def _require_parent(issue: StoredIssue, parent_id: str, entry: StoredEntry | None) -> StoredEntry:
    if entry is None or entry.issue_id != issue.id or entry.type != "comment" or entry.deleted:
        raise build_invalid_error(f"parent_id: this issue has no comment {parent_id!r}.")
    return entry


def _estimate_weight(body: str) -> int:
    return 1 + len(body) // _BYTES_PER_WEIGHT


def _serialize_posted_comment(context: RequestContext, entry: StoredEntry, text: ParsedText) -> PostedComment:
    comment = serialize_comment(PostedComment, context.directory, entry, runs={})
    if text.warnings:
        comment.warnings = text.warnings
    return comment


async def _add_deliveries(context: RequestContext, comment: PostedComment) -> None:
    routed = await wait_for_routing(context, comment.id)
    comment.deliveries = (await serialize_entry(context, routed.entry)).deliveries
    comment.routed = routed.routing is not None
