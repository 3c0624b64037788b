"""The endpoints of squads."""

from callup_comments.api.dependencies import MemberContext, PaginatorDependency
from callup_comments.api.routing import create_router
from callup_comments.squads import service
from callup_contracts.api.common import Page
from callup_contracts.api.squads import Squad, SquadCreate, SquadUpdate

router = create_router("squads")


@router.get("/squads")
async def list_squads(
    context: MemberContext, paginator: PaginatorDependency, archived: bool = False
) -> Page[Squad]:
    return service.list_squads(context, paginator, archived=archived)


@router.post("/squads", status_code=201)
async def create_squad(context: MemberContext, create: SquadCreate) -> Squad:
    return await service.create_squad(context, create)


@router.get("/squads/{squad_id}")
async def get_squad(context: MemberContext, squad_id: str) -> Squad:
    return service.get_squad(context, squad_id)


@router.patch("/squads/{squad_id}")
async def update_squad(context: MemberContext, squad_id: str, update: SquadUpdate) -> Squad:
    """Archiving reassigns the squad's issues to its leader, and starts no run."""
    return await service.update_squad(context, squad_id, update)
