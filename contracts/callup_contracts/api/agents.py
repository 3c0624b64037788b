"""Agents and their settings. In an update, an omitted field is unchanged."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from callup_contracts.api.common import Id, Name, RequestModel, ResponseModel, Text
from callup_contracts.directory import Access, McpServer, Skill, Slug, with_error_message
from callup_contracts.mcp_credentials import hide_credentials

EnvironmentName = Annotated[
    str,
    Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,127}$"),
    with_error_message("must be 1 to 128 of A-Z, a-z, 0-9 and _, with no digit first"),
]


EnvironmentValue = Annotated[
    str, Field(pattern=r"^[^\x00]*$"), with_error_message("must be text with no NUL character")
]


ModelName = Annotated[
    str,
    Field(pattern=r"^[A-Za-z0-9][^\s\x00-\x1f]{0,199}$"),
    with_error_message("must be 1 to 200 characters with no space, and start with a letter or digit"),
]


class AgentSettings(RequestModel):
    description: Annotated[Text, Field(max_length=500)] | None = None
    runtime_id: Id | None = None
    tool: Slug | None = None
    model: ModelName | None = None
    instructions: Text | None = None
    skills: list[Skill] | None = None
    mcp_servers: list[McpServer] | None = None
    """Replaces the list. `(hidden)` keeps a stored value, unless `url`, `command` or `args` changed."""
    environment: dict[EnvironmentName, EnvironmentValue | None] | None = None
    """Sets the variables named, and removes those given as null. Values are never returned."""
    allowed_tools: list[Annotated[str, Field(max_length=500)]] | None = None
    """The tools that the agent may use without approval, if the runtime's owner permits it too."""
    access: Access | None = None
    allowed_member_ids: list[Id] | None = Field(None, max_length=10_000)
    max_concurrent_runs: int | None = Field(None, ge=1, le=1000)
    daily_token_budget: int | None = Field(None, ge=1, le=10**15)


class AgentCreate(AgentSettings):
    name: Name


class AgentUpdate(AgentSettings):
    name: Name | None = None
    archived: bool | None = None
    cancel_runs: bool = False
    """Confirms that changing `runtime_id` may cancel the agent's unfinished runs."""


class AgentSummary(ResponseModel):
    id: str
    name: str
    description: str
    owner_id: str
    runtime_id: str | None
    tool: str | None
    model: str | None
    access: Access
    archived: bool
    has_tool: bool = True
    """False if it has no runtime, or one that lacks its tool. It is then refused as `no_runtime`."""
    can_run: bool
    """Whether Access lets the caller run it."""
    can_manage: bool
    created_at: datetime


class Agent(AgentSummary):
    instructions: str
    skills: list[Skill]
    # The validator also covers the replay of a response that was stored for an Idempotency-Key.
    mcp_servers: list[Annotated[McpServer, AfterValidator(hide_credentials)]]
    """Empty unless the caller manages the agent. Each secret value is `(hidden)`."""
    environment_names: list[str]
    missing_secrets: list[str] = []
    """Values that were lost with their encryption key. Runs fail until the owner sets or removes them."""
    allowed_tools: list[str]
    allowed_member_ids: list[str]
    max_concurrent_runs: int
    daily_token_budget: int | None
