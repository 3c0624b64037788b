"""Stages inbox items."""

from collections.abc import Iterable

from callup_comments.core.database import build_sort_key
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.inbox import repository
from callup_comments.inbox.models import StoredInboxItem
from callup_comments.issues.models import StoredIssue
from callup_contracts.api.inbox import InboxKind
from callup_contracts.directory import Author
from callup_contracts.ids import derive_id


def add_inbox_item(
    uow: UnitOfWork,
    issue: StoredIssue,
    kind: InboxKind,
    recipient_ids: Iterable[str],
    author: Author,
    *,
    cause: object,
    comment_id: str | None = None,
    run_id: str | None = None,
) -> None:
    """`recipient_ids` are member ids, or the workspace's id for all members.

    The item's id is derived from `kind` and `str(cause)`, so repeating the call adds no second item.
    """
    audience = issue.audience
    recipient_ids = [
        recipient_id
        for recipient_id in dict.fromkeys(recipient_ids)
        if recipient_id != author.id and (audience is None or recipient_id in audience)
    ]
    if not recipient_ids:
        return
    item_id = derive_id("inbox", issue.id, kind, cause)
    item = StoredInboxItem(
        id=item_id,
        to=recipient_ids,
        kind=kind,
        issue_id=issue.id,
        comment_id=comment_id,
        run_id=run_id,
        author=author,
        created_at=uow.now,
        place=build_sort_key(uow.now, item_id),
    )
    repository.insert_item_once(uow, item)
    stream_audience = None if issue.workspace_id in recipient_ids else recipient_ids
    uow.notify_streams(issue.workspace_id, "inbox.updated", subject_id=item_id, audience=stream_audience)
