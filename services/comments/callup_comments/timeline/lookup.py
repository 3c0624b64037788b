"""Finds timeline entries for a principal. One that the principal may not see is reported as not found."""

from typing import Literal, NamedTuple

from callup_chassis.http.problems import build_not_found_error
from callup_comments.core.context import RequestContext
from callup_comments.issues import repository as issues_repository
from callup_comments.issues.lookup import can_see_issue
from callup_comments.issues.models import StoredIssue
from callup_comments.issues.write_context import IssueWriteContext
from callup_comments.timeline import repository
from callup_comments.timeline.models import StoredEntry
from callup_comments.timeline.repository import EntryMap


class VisibleEntry(NamedTuple):
    issue: StoredIssue
    entry: StoredEntry


async def get_visible_entry(
    context: RequestContext,
    entry_id: str,
    resource: Literal["comment", "trigger"],
    *,
    include_tombstone: bool = False,
) -> VisibleEntry:
    """A `trigger` is a comment or a change."""
    entry = await repository.find_entry(context.db, entry_id.lower())
    if (
        entry
        and resource in ("trigger", entry.type)
        and (not entry.deleted or (include_tombstone and entry.tombstone))
    ):
        issue = await issues_repository.find_issue(context.db, entry.issue_id)
        if issue and can_see_issue(context, issue):
            return VisibleEntry(issue=issue, entry=entry)
    raise build_not_found_error(resource, entry_id)


async def reload_entry(write: IssueWriteContext, entry: StoredEntry) -> StoredEntry:
    """Return the copy that `write.uow` tracks of an entry that was read before the transaction."""
    current_entry = await write.uow.get_map(EntryMap).get(entry.id)
    if current_entry is None or current_entry.deleted:
        raise build_not_found_error(entry.type, entry.id)
    return current_entry
