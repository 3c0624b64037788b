"""The HTTP endpoints of an issue's timeline."""

from callup_comments.api.dependencies import MemberRunOrServiceContext, PaginatorDependency
from callup_comments.api.routing import create_router
from callup_comments.core.pagination import SortOrder
from callup_comments.timeline import service
from callup_contracts.api.comments import Entry
from callup_contracts.api.common import Page

router = create_router("timeline")


@router.get("/issues/{issue}/timeline")
async def list_timeline(
    context: MemberRunOrServiceContext,
    issue: str,
    paginator: PaginatorDependency,
    order: SortOrder = "oldest",
) -> Page[Entry]:
    return await service.list_timeline(context, issue, paginator, order)


@router.get("/triggers/{trigger_id}")
async def get_trigger(context: MemberRunOrServiceContext, trigger_id: str) -> Entry:
    """A comment or a change, with its deliveries."""
    return await service.get_trigger(context, trigger_id)
