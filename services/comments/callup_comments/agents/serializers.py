"""Converts stored agents to API responses."""

from callup_chassis.auth.agent_secrets import decrypt_secrets
from callup_comments.core.context import RequestContext
from callup_contracts.api import agents as schemas
from callup_contracts.directory import Agent
from callup_contracts.policy import can_run_agent


def serialize_agent_summary(context: RequestContext, agent: Agent) -> schemas.AgentSummary:
    return schemas.AgentSummary(
        id=agent.id,
        name=agent.name,
        description=agent.description,
        owner_id=agent.owner_id,
        runtime_id=agent.runtime_id,
        tool=agent.tool,
        model=agent.model,
        access=agent.access,
        archived=agent.archived,
        has_tool=context.directory.get_agent_tool(agent) is not None,
        # `agent` may be newer than its record in `context.directory`.
        can_run=can_run_agent(context.directory, agent, context.actor.actor_ids),
        can_manage=context.can_manage(agent.owner_id),
        created_at=agent.created_at,
    )


def serialize_agent(context: RequestContext, agent: Agent) -> schemas.Agent:
    """`schemas.Agent` hides recognizable credentials. An admin gets the stored form, which hides more."""
    summary = serialize_agent_summary(context, agent)
    secrets = decrypt_secrets(context.dependencies.keyring, agent)
    servers = secrets.mcp_servers if context.member.id == agent.owner_id else agent.mcp_servers
    return schemas.Agent(
        id=summary.id,
        name=summary.name,
        description=summary.description,
        owner_id=summary.owner_id,
        runtime_id=summary.runtime_id,
        tool=summary.tool,
        model=summary.model,
        access=summary.access,
        archived=summary.archived,
        has_tool=summary.has_tool,
        can_run=summary.can_run,
        can_manage=summary.can_manage,
        created_at=summary.created_at,
        instructions=agent.instructions,
        skills=agent.skills,
        mcp_servers=servers if summary.can_manage else [],
        environment_names=sorted(agent.environment),
        missing_secrets=secrets.list_missing_names() if summary.can_manage else [],
        allowed_tools=agent.allowed_tools,
        allowed_member_ids=agent.allowed_member_ids,
        max_concurrent_runs=agent.max_concurrent_runs,
        daily_token_budget=agent.daily_token_budget,
    )
