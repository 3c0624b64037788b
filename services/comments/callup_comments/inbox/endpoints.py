"""The HTTP endpoints of a member's inbox."""

from fastapi import Response

from callup_comments.api.dependencies import MemberContext, PaginatorDependency
from callup_comments.api.routing import create_router
from callup_comments.inbox import service
from callup_contracts.api.common import Page
from callup_contracts.api.inbox import InboxItem, InboxMark

router = create_router("inbox")


@router.get("/inbox")
async def list_inbox(
    context: MemberContext, paginator: PaginatorDependency, unread: bool = False
) -> Page[InboxItem]:
    """Newest first."""
    return await service.list_inbox(context, paginator, only_unread=unread)


@router.post("/inbox/mark", status_code=204, response_class=Response)
async def mark_inbox(context: MemberContext, mark: InboxMark) -> None:
    await service.mark_inbox(context, mark)
