"""The endpoints of agents."""

from callup_comments.agents import service
from callup_comments.api.dependencies import MemberContext, PaginatorDependency
from callup_comments.api.routing import create_router
from callup_contracts.api.agents import Agent, AgentCreate, AgentSummary, AgentUpdate
from callup_contracts.api.common import Page

router = create_router("agents")


@router.get("/agents")
async def list_agents(
    context: MemberContext, paginator: PaginatorDependency, archived: bool = False
) -> Page[AgentSummary]:
    """Lists the agents that the caller may run, or all for an admin. `archived` selects archived agents."""
    return service.list_agents(context, paginator, archived=archived)


@router.post("/agents", status_code=201)
async def create_agent(context: MemberContext, create: AgentCreate) -> Agent:
    return await service.create_agent(context, create)


@router.get("/agents/{agent_id}")
async def get_agent(context: MemberContext, agent_id: str) -> Agent:
    return service.get_agent(context, agent_id)


@router.patch("/agents/{agent_id}")
async def update_agent(context: MemberContext, agent_id: str, update: AgentUpdate) -> Agent:
    """Archiving cancels its unfinished runs. So does rebinding, which `cancel_runs` must then confirm.

    An admin who is not its owner may only rename, limit, unbind or archive it, and remove its secrets.
    """
    return await service.update_agent(context, agent_id, update)
