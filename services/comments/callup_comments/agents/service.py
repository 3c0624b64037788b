"""The use cases of agents."""

from typing import Any

from callup_chassis.auth.agent_secrets import AgentSecrets, decrypt_secrets, encrypt_secrets
from callup_chassis.http.problems import (
    ProblemError,
    build_invalid_error,
    build_not_allowed_error,
    build_not_found_error,
    build_too_large_error,
)
from callup_chassis.serialization import encode_json
from callup_comments.agents.permissions import check_admin_update
from callup_comments.agents.secret_updates import list_retired_values, merge_secrets
from callup_comments.agents.serializers import serialize_agent, serialize_agent_summary
from callup_comments.core.context import RequestContext
from callup_comments.core.pagination import Paginator
from callup_comments.core.validation import get_update_fields
from callup_comments.directory.editor import DirectoryEditor, edit_directory
from callup_comments.runs.repository import has_unfinished_runs
from callup_contracts import limits
from callup_contracts.api import agents as schemas
from callup_contracts.api.common import Page
from callup_contracts.directory import Agent
from callup_contracts.frames import TaskAgent

_NULLABLE_FIELDS = ("runtime_id", "tool", "model", "daily_token_budget")
_SCHEDULING_FIELDS = {
    "access",
    "allowed_member_ids",
    "archived",
    "runtime_id",
    "tool",
    "max_concurrent_runs",
    "daily_token_budget",
}
"""The settings that can change what happens to a queued run."""


def list_agents(
    context: RequestContext, paginator: Paginator, *, archived: bool
) -> Page[schemas.AgentSummary]:
    agents = (
        agent
        for agent in context.directory.agents.values()
        if agent.archived == archived and context.can_see_agent(agent)
    )
    return paginator.paginate_records(agents, lambda agent: serialize_agent_summary(context, agent))


def get_agent(context: RequestContext, agent_id: str) -> schemas.Agent:
    return serialize_agent(context, _get_visible_agent(context, agent_id))


async def create_agent(context: RequestContext, create: schemas.AgentCreate) -> schemas.Agent:
    async def stage_agent(editor: DirectoryEditor) -> schemas.Agent:
        empty_agent = Agent(**editor.build_record_fields(), name="", owner_id=context.member.id)
        changes = _get_changed_fields(empty_agent, create)
        return _save_agent(context, editor, empty_agent, changes, merge_secrets(AgentSecrets(), create))

    return await edit_directory(context, schemas.Agent, stage_agent)


async def update_agent(context: RequestContext, agent_id: str, update: schemas.AgentUpdate) -> schemas.Agent:
    async def stage_update(editor: DirectoryEditor) -> schemas.Agent:
        agent = _get_visible_agent(context, agent_id)
        if not context.can_manage(agent.owner_id):
            raise build_not_allowed_error("Only its owner or an admin may change an agent.")
        changes = _get_changed_fields(agent, update)
        if context.member.id != agent.owner_id:
            check_admin_update(editor.directory, context.member.id, agent, update, changes)
        if "runtime_id" in changes:
            changes["binding"] = agent.binding + 1
            if not update.cancel_runs and await has_unfinished_runs(context.db, agent.id):
                detail = f"Rebinding cancels {agent.name}'s unfinished runs. Confirm with cancel_runs."
                raise ProblemError(409, "unfinished_runs", detail)
        if changes.get("archived"):
            changes["archivings"] = agent.archivings + 1
        response = _save_agent(context, editor, agent, changes, await _update_secrets(context, agent, update))
        if changes.keys() & _SCHEDULING_FIELDS:
            editor.request_reconciliation(agent.runtime_id)
        return response

    return await edit_directory(context, schemas.Agent, stage_update)


def _get_visible_agent(context: RequestContext, agent_id: str) -> Agent:
    agent = context.directory.agents.get(agent_id.lower())
    if agent is None or not context.can_see_agent(agent):
        raise build_not_found_error("agent", agent_id)
    return agent


def _get_changed_fields(agent: Agent, settings: schemas.AgentSettings) -> dict[str, Any]:
    """Return the fields of `settings` that differ from `agent`, except those that `merge_secrets` applies."""
    fields = get_update_fields(settings, *_NULLABLE_FIELDS)
    for name in ("cancel_runs", "environment", "mcp_servers"):
        fields.pop(name, None)
    return {name: value for name, value in fields.items() if value != getattr(agent, name)}


async def _update_secrets(context: RequestContext, agent: Agent, update: schemas.AgentUpdate) -> AgentSecrets:
    """Replaced values are kept for masking while a run that may have received them is unfinished."""
    stored = decrypt_secrets(context.dependencies.keyring, agent)
    updated = merge_secrets(stored, update)
    retired_values = list_retired_values(stored, updated)
    if retired_values and not await has_unfinished_runs(context.db, agent.id):
        retired_values = []
    return updated.model_copy(update={"retired_values": retired_values})


def _save_agent(
    context: RequestContext,
    editor: DirectoryEditor,
    agent: Agent,
    changes: dict[str, Any],
    secrets: AgentSecrets,
) -> schemas.Agent:
    updated = agent.model_copy(update=changes)
    if changes.keys() & {"name", "archived"} and not updated.archived:
        editor.require_available_name(updated.name, agent.id)
    if "runtime_id" in changes and updated.runtime_id:
        _require_bindable_runtime(context, updated.runtime_id)
    for member_id in set(updated.allowed_member_ids).difference(agent.allowed_member_ids):
        if member_id not in editor.directory.members:
            raise build_invalid_error(f"allowed_member_ids: there is no member {member_id!r}.")
    _validate_task_settings(updated, secrets)
    return serialize_agent(
        context, editor.save(encrypt_secrets(context.dependencies.keyring, updated, secrets))
    )


def _require_bindable_runtime(context: RequestContext, runtime_id: str) -> None:
    runtime = context.directory.runtimes.get(runtime_id)
    if runtime is None:
        raise build_invalid_error(f"runtime_id: there is no runtime {runtime_id!r}.")
    if not (runtime.shared or runtime.owner_id == context.member.id):
        raise build_not_allowed_error("That runtime is private: only its owner may bind agents to it.")


def _validate_task_settings(agent: Agent, secrets: AgentSecrets) -> None:
    """Validate the settings that the gateway sends in each task."""
    for field_name, items in (("skills", agent.skills), ("mcp_servers", secrets.mcp_servers)):
        if len({item.name.lower() for item in items}) < len(items):
            raise build_invalid_error(f"{field_name}: two have the same name.")
    task_agent = TaskAgent(
        name=agent.name,
        tool=agent.tool,
        model=agent.model,
        instructions=agent.instructions,
        skills=agent.skills,
        mcp_servers=secrets.mcp_servers,
        environment=secrets.environment,
        allowed_tools=agent.allowed_tools,
    )
    if len(encode_json(task_agent)) > limits.MAX_AGENT_BYTES:
        raise build_too_large_error(
            "An agent's instructions, skills, MCP servers and environment may have 256 KiB in all."
        )
