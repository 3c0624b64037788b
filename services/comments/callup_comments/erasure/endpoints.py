"""The HTTP endpoints with which a runtime learns which tool sessions it must delete."""

from fastapi import Response

from callup_comments.api.dependencies import PaginatorDependency, RuntimeContext
from callup_comments.api.routing import create_router
from callup_comments.erasure import service
from callup_contracts.api.common import Page
from callup_contracts.api.erasures import ErasureAcknowledgement, RuntimeErasure

router = create_router("runtimes")


@router.get("/runtimes/self/erasures")
async def list_runtime_erasures(
    context: RuntimeContext, paginator: PaginatorDependency
) -> Page[RuntimeErasure]:
    """The pairs whose tool sessions the runtime must delete. Each is listed until it is acknowledged."""
    return await service.list_runtime_erasures(context, paginator)


@router.post("/runtimes/self/erasures/acknowledge", status_code=204, response_class=Response)
async def acknowledge_runtime_erasures(
    context: RuntimeContext, acknowledgement: ErasureAcknowledgement
) -> None:
    await service.acknowledge_runtime_erasures(context, acknowledgement.ids)
