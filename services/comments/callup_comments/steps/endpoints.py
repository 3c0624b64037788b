"""The HTTP endpoint of a run's execution log."""

from callup_comments.api.dependencies import MemberContext, PaginatorDependency
from callup_comments.api.routing import create_router
from callup_comments.core.pagination import SortOrder
from callup_comments.steps import service
from callup_contracts.api.runs import StepPage

router = create_router("runs")


@router.get("/runs/{run_id}/steps")
async def list_steps(
    context: MemberContext, run_id: str, paginator: PaginatorDependency, order: SortOrder = "oldest"
) -> StepPage:
    return await service.list_steps(context, run_id, paginator, order)
