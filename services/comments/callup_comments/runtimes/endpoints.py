"""The endpoints of runtimes."""

from fastapi import Response

from callup_comments.api.dependencies import MemberContext, PaginatorDependency, RuntimeContext
from callup_comments.api.routing import create_router
from callup_comments.runtimes import service
from callup_contracts.api.common import Page
from callup_contracts.api.runtimes import NewRuntime, Runtime, RuntimeCreate, RuntimeUpdate

router = create_router("runtimes")


@router.get("/runtimes")
async def list_runtimes(context: MemberContext, paginator: PaginatorDependency) -> Page[Runtime]:
    """Lists the caller's runtimes and the shared ones. For an admin, it lists all."""
    return await service.list_runtimes(context, paginator)


@router.post("/runtimes", status_code=201)
async def create_runtime(context: MemberContext, create: RuntimeCreate) -> NewRuntime:
    return await service.create_runtime(context, create)


@router.get("/runtimes/self")
async def get_own_runtime(context: RuntimeContext) -> Runtime:
    """Returns the runtime whose token made the request, with the URL that it connects to."""
    return await service.get_calling_runtime(context)


@router.get("/runtimes/{runtime_id}")
async def get_runtime(context: MemberContext, runtime_id: str) -> Runtime:
    return await service.get_runtime(context, runtime_id)


@router.patch("/runtimes/{runtime_id}")
async def update_runtime(context: MemberContext, runtime_id: str, update: RuntimeUpdate) -> Runtime:
    return await service.update_runtime(context, runtime_id, update)


@router.put("/runtimes/{runtime_id}/registration", status_code=204, response_class=Response)
async def renew_registration(context: MemberContext, runtime_id: str) -> None:
    """Records the caller's token as the one that registered the runtime, as after a new login there."""
    await service.renew_registration(context, runtime_id)


@router.delete("/runtimes/{runtime_id}", status_code=204, response_class=Response)
async def delete_runtime(context: MemberContext, runtime_id: str) -> None:
    """Unbinds its agents and cancels their unfinished runs."""
    await service.delete_runtime(context, runtime_id)
