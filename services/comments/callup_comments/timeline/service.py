"""The use cases of an issue's timeline."""

from callup_comments.core.context import RequestContext
from callup_comments.core.pagination import Paginator, SortOrder
from callup_comments.issues.lookup import get_visible_issue
from callup_comments.timeline import repository
from callup_comments.timeline.lookup import get_visible_entry
from callup_comments.timeline.serializers import serialize_entries, serialize_entry
from callup_contracts.api.comments import Entry
from callup_contracts.api.common import Page


async def list_timeline(
    context: RequestContext, issue_ref: str, paginator: Paginator, order: SortOrder = "oldest"
) -> Page[Entry]:
    issue = await get_visible_issue(context, issue_ref)
    entries, next_cursor = await repository.list_entries(context.db, paginator, issue.id, order)
    return Page(items=await serialize_entries(context, entries), next=next_cursor)


async def get_trigger(context: RequestContext, trigger_id: str) -> Entry:
    _, entry = await get_visible_entry(context, trigger_id, "trigger", include_tombstone=True)
    return await serialize_entry(context, entry)
