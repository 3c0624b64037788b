"""The endpoints of a workspace's settings."""

from callup_comments.api.dependencies import MemberContext, MemberOrServiceContext
from callup_comments.api.routing import create_router
from callup_comments.workspaces import service
from callup_contracts.api.workspaces import Workspace, WorkspaceUpdate

router = create_router("members")


@router.get("/workspace")
async def get_workspace(context: MemberOrServiceContext) -> Workspace:
    return service.get_workspace(context)


@router.patch("/workspace")
async def update_workspace(context: MemberContext, update: WorkspaceUpdate) -> Workspace:
    return await service.update_workspace(context, update)
