"""Stages the deletion of a comment. The transaction has a bounded size: it hides, and a job erases."""

from callup_comments.attachments import repository as attachments_repository
from callup_comments.core.jobs import enqueue_job
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.erasure.models import ErasureJob
from callup_comments.issues.write_context import IssueWriteContext
from callup_comments.timeline import repository as timeline_repository
from callup_comments.timeline.models import StoredEntry
from callup_comments.timeline.repository import EntryMap
from callup_contracts import public
from callup_contracts.messaging.triggers import CommentsDeleted

_MAX_PRUNED_TOMBSTONES = 10


async def apply_comment_deletion(write: IssueWriteContext, entry: StoredEntry) -> None:
    """Keeps the comment's replies. While it has any, it is listed as a tombstone."""
    uow = write.uow
    attachment_ids = [
        attachment.id
        for attachment in entry.attachments
        if not await timeline_repository.is_attachment_in_use(uow.db, attachment.id, excluded_ids=[entry.id])
    ]
    is_tombstone = await _has_listed_replies(uow, entry)
    timeline_repository.erase_entry(uow, entry.id, is_tombstone=is_tombstone)
    if not is_tombstone:
        await _prune_tombstones(uow, entry.parent_id)
    for attachment_id in attachment_ids:
        attachments_repository.hide_attachment(uow, attachment_id)
    trigger = CommentsDeleted(**write.allocate_trigger_fields(), comment_ids=[entry.id])
    write.publish_trigger(trigger)
    write.publish_issue_event(public.DeletionEvent, "comment.deleted", public.Gone(id=entry.id))
    job = ErasureJob(
        issue_id=entry.issue_id,
        entry_ids=[entry.id],
        attachment_ids=attachment_ids,
        trigger_number=trigger.number,
    )
    enqueue_job(uow, job)


async def _prune_tombstones(uow: UnitOfWork, parent_id: str | None) -> None:
    """Unlist the ancestors that have lost their last reply."""
    for _ in range(_MAX_PRUNED_TOMBSTONES):
        parent = await uow.get_map(EntryMap).get(parent_id) if parent_id else None
        if parent is None or not parent.tombstone or await _has_listed_replies(uow, parent):
            return
        parent.tombstone = False
        parent_id = parent.parent_id


async def _has_listed_replies(uow: UnitOfWork, parent: StoredEntry) -> bool:
    """Ignores the entries that `uow` has loaded: those are the comment being deleted and its ancestors."""
    excluded_ids = uow.get_map(EntryMap).loaded_ids
    return await timeline_repository.has_listed_replies(uow.db, parent.id, excluded_ids)
