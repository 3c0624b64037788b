"""The endpoints of statuses."""

from fastapi import Response

from callup_comments.api.dependencies import MemberContext, MemberRunOrServiceContext
from callup_comments.api.routing import create_router
from callup_comments.statuses import service
from callup_contracts.api.common import Page
from callup_contracts.api.statuses import Status, StatusCreate, StatusUpdate

router = create_router("statuses")


@router.get("/statuses")
async def list_statuses(context: MemberRunOrServiceContext) -> Page[Status]:
    """Lists all statuses in one page, ordered by category."""
    return service.list_statuses(context)


@router.post("/statuses", status_code=201)
async def create_status(context: MemberContext, create: StatusCreate) -> Status:
    return await service.create_status(context, create)


@router.patch("/statuses/{status_id}")
async def rename_status(context: MemberContext, status_id: str, update: StatusUpdate) -> Status:
    return await service.rename_status(context, status_id, update)


@router.delete("/statuses/{status_id}", status_code=204, response_class=Response)
async def delete_status(context: MemberContext, status_id: str) -> None:
    await service.delete_status(context, status_id)
