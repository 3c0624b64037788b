"""The HTTP endpoints of comments."""

from fastapi import Response

from callup_comments.api.dependencies import (
    MemberContext,
    MemberOrRunContext,
    MemberRunOrServiceContext,
    PaginatorDependency,
)
from callup_comments.api.routing import create_router
from callup_comments.comments import service
from callup_comments.core.pagination import SortOrder
from callup_contracts.api.comments import (
    Comment,
    CommentCreate,
    CommentDraft,
    CommentUpdate,
    PostedComment,
    Preview,
)
from callup_contracts.api.common import Page

router = create_router("comments")


@router.post("/issues/{issue}/comments", status_code=201)
async def create_comment(
    context: MemberOrRunContext, issue: str, draft: CommentCreate, wait: bool = False
) -> PostedComment:
    """Responds once the comment is durable. With `wait`, and always for a run, also once it is routed."""
    return await service.create_comment(context, issue, draft, wait=wait)


@router.post("/issues/{issue}/comments/preview")
async def preview_comment(context: MemberOrRunContext, issue: str, draft: CommentDraft) -> Preview:
    """The agents that the comment would be routed to. Nothing is stored."""
    return await service.preview_comment(context, issue, draft)


@router.get("/issues/{issue}/comments")
async def list_comments(
    context: MemberRunOrServiceContext,
    issue: str,
    paginator: PaginatorDependency,
    order: SortOrder = "oldest",
    thread_id: str | None = None,
) -> Page[Comment]:
    return await service.list_comments(context, issue, paginator, order, thread_id)


@router.get("/comments/{comment_id}")
async def get_comment(context: MemberRunOrServiceContext, comment_id: str) -> Comment:
    return await service.get_comment(context, comment_id)


@router.patch("/comments/{comment_id}")
async def edit_comment(
    context: MemberContext, comment_id: str, update: CommentUpdate, wait: bool = False
) -> PostedComment:
    return await service.edit_comment(context, comment_id, update, wait=wait)


@router.delete("/comments/{comment_id}", status_code=204, response_class=Response)
async def delete_comment(context: MemberContext, comment_id: str) -> None:
    """Its replies are kept, under a tombstone."""
    await service.delete_comment(context, comment_id)
