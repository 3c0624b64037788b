"""The HTTP endpoints of quick actions."""

from fastapi import Response

from callup_comments.api.dependencies import MemberContext, PaginatorDependency
from callup_comments.api.routing import create_router
from callup_comments.quick_actions import service
from callup_contracts.api.comments import PostedComment, Preview
from callup_contracts.api.common import Page
from callup_contracts.api.quick_actions import (
    QuickAction,
    QuickActionCreate,
    QuickActionUpdate,
    QuickActionUse,
)

router = create_router("quick actions")


@router.get("/quick-actions")
async def list_quick_actions(context: MemberContext, paginator: PaginatorDependency) -> Page[QuickAction]:
    """The caller's private actions and the workspace's shared ones, oldest first."""
    return await service.list_quick_actions(context, paginator)


@router.post("/quick-actions", status_code=201)
async def create_quick_action(context: MemberContext, create: QuickActionCreate) -> QuickAction:
    return await service.create_quick_action(context, create)


@router.patch("/quick-actions/{action_id}")
async def update_quick_action(
    context: MemberContext, action_id: str, update: QuickActionUpdate
) -> QuickAction:
    return await service.update_quick_action(context, action_id, update)


@router.delete("/quick-actions/{action_id}", status_code=204, response_class=Response)
async def delete_quick_action(context: MemberContext, action_id: str) -> None:
    await service.delete_quick_action(context, action_id)


@router.post("/issues/{issue}/quick-actions/{action_id}", status_code=201)
async def use_quick_action(
    context: MemberContext, issue: str, action_id: str, options: QuickActionUse, wait: bool = False
) -> PostedComment:
    return await service.use_quick_action(context, issue, action_id, options, wait=wait)


@router.post("/issues/{issue}/quick-actions/{action_id}/preview")
async def preview_quick_action(
    context: MemberContext, issue: str, action_id: str, options: QuickActionUse
) -> Preview:
    return await service.preview_quick_action(context, issue, action_id, options)
