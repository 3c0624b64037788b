"""What an admin may change in another member's agent. No I/O.

Whoever controls where an agent runs, or its instructions or its tools, can obtain its secrets and its chats,
including those added later. So those settings belong to the agent's owner alone.
"""

from collections.abc import Mapping
from typing import Any

from callup_chassis.http.problems import build_not_allowed_error
from callup_contracts.api.agents import AgentUpdate
from callup_contracts.directory import Agent, Directory
from callup_contracts.policy import can_run_agent
from callup_contracts.url_credentials import PLACEHOLDER

_ADMIN_FIELDS = {"name", "description", "archived", "max_concurrent_runs", "daily_token_budget"}


def check_admin_update(
    directory: Directory, admin_id: str, agent: Agent, update: AgentUpdate, changes: Mapping[str, Any]
) -> None:
    """`changes` holds the fields of `update` that differ from `agent`, except its secret settings.

    This reads no decrypted value, so an error cannot confirm a guessed secret.
    """
    if changes.keys() & {"access", "allowed_member_ids"}:
        raise build_not_allowed_error("Only its owner may change an agent's Access.")
    denied_fields = changes.keys() - _ADMIN_FIELDS
    if changes.get("runtime_id") is None:
        denied_fields.discard("runtime_id")
    environment = update.environment or {}
    servers = agent.mcp_servers if update.mcp_servers is None else update.mcp_servers
    if any(value not in (None, PLACEHOLDER) for value in environment.values()):
        denied_fields.add("environment")
    if any(server not in agent.mcp_servers for server in servers):
        denied_fields.add("mcp_servers")
    if denied_fields:
        raise build_not_allowed_error(
            f"Only its owner may set an agent's {', '.join(sorted(denied_fields))}. An admin may rename, "
            "limit, unbind or archive it, and remove its variables and MCP servers."
        )
    keeps_secrets = servers or any((agent.environment | environment).values())
    if changes.get("archived") is False and keeps_secrets and can_run_agent(directory, agent, [admin_id]):
        raise build_not_allowed_error(
            "Restoring this agent would let you run it with its owner's secrets. "
            "Ask its owner to restore it, or remove its variables and MCP servers first."
        )
