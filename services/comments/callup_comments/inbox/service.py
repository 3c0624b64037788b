"""The use cases of a member's inbox."""

from callup_comments.core.context import RequestContext
from callup_comments.core.idempotency import is_key_used
from callup_comments.core.pagination import Paginator
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.core.write_batcher import GroupCommit
from callup_comments.inbox import repository
from callup_comments.inbox.models import MemberInboxItem
from callup_comments.issues import repository as issues_repository
from callup_comments.issues.models import StoredIssue
from callup_comments.timeline.serializers import serialize_author
from callup_contracts.api.common import Page
from callup_contracts.api.inbox import InboxItem, InboxMark
from callup_contracts.directory import Directory


async def list_inbox(
    context: RequestContext, paginator: Paginator, *, only_unread: bool = False
) -> Page[InboxItem]:
    items, next_cursor = await repository.list_items(
        context.db, paginator, context.member, only_unread=only_unread
    )
    issues = await issues_repository.load_issue_summaries(context.db, (item.issue_id for item in items))
    return Page(
        items=[
            _serialize_item(context.directory, item, issues[item.issue_id])
            for item in items
            if not issues[item.issue_id].deleted
        ],
        next=next_cursor,
    )


async def mark_inbox(context: RequestContext, mark: InboxMark) -> None:
    member, key = context.member, await context.build_idempotency_key()
    # A repeated request must not mark the items that have arrived since the first.
    if not (key and await is_key_used(context.db, key)):
        await repository.mark_items(context.db, member, mark.ids, is_read=mark.read)

    async def stage_notification(uow: UnitOfWork) -> None:
        uow.notify_streams(context.directory.id, "inbox.updated", audience=[member.id])

    await context.write(None, stage_notification, key=key, group=GroupCommit())


def _serialize_item(directory: Directory, item: MemberInboxItem, issue: StoredIssue) -> InboxItem:
    return InboxItem(
        id=item.id,
        kind=item.kind,
        issue_id=issue.id,
        issue_key=issue.format_key(directory),
        issue_title=issue.title,
        comment_id=item.comment_id,
        run_id=item.run_id,
        author=serialize_author(directory, item.author),
        created_at=item.created_at,
        read=item.read,
    )
