"""The bodies of the CLI's API requests. A unit test checks them against `callup_contracts.api`.

An absent field keeps its value on the server, and `None` clears it. `omit_none` removes the fields whose
command-line options were not given.
"""

from collections.abc import Mapping, Sequence
from typing import TypedDict, cast

from callup_cli.client.responses import AssigneeType, McpServer, Skill
from callup_contracts.states import DeliveryMode


def omit_none[T: Mapping[str, object]](fields: T) -> T:
    return cast(T, {name: value for name, value in fields.items() if value is not None})


class Reference(TypedDict):
    """Identifies a member, an agent or a squad."""

    type: AssigneeType
    id: str


class Join(TypedDict):
    code: str
    name: str


class MeUpdate(TypedDict, total=False):
    name: str | None
    reply_preference: str | None


class WorkspaceUpdate(TypedDict, total=False):
    name: str | None
    max_hops: int | None


class MemberUpdate(TypedDict):
    role: str


class InvitationCreate(TypedDict):
    role: str


class TokenCreate(TypedDict):
    name: str


class RuntimeFields(TypedDict, total=False):
    name: str | None
    shared: bool | None


class McpServerFields(TypedDict, total=False):
    name: str
    url: str
    headers: dict[str, str]
    command: str
    args: list[str]
    env: dict[str, str]


class AgentFields(TypedDict, total=False):
    name: str | None
    description: str | None
    runtime_id: str | None
    tool: str | None
    model: str | None
    instructions: str | None
    skills: list[Skill]
    mcp_servers: Sequence[McpServer | McpServerFields]
    environment: Mapping[str, str | None]
    allowed_tools: list[str]
    access: str | None
    allowed_member_ids: list[str]
    max_concurrent_runs: int | None
    daily_token_budget: int | None
    archived: bool
    cancel_runs: bool


class SquadFields(TypedDict, total=False):
    name: str | None
    leader_id: str | None
    members: list[Reference]
    instructions: str | None
    archived: bool


class ProjectFields(TypedDict, total=False):
    name: str | None
    description: str | None
    repository: str | None


class StatusFields(TypedDict, total=False):
    name: str
    category: str


class QuickActionFields(TypedDict, total=False):
    name: str | None
    body: str | None
    target: Reference | None
    shared: bool | None


class IssueFields(TypedDict, total=False):
    title: str | None
    description: str | None
    status: str
    priority: str | None
    assignee: Reference | None
    project_id: str | None
    start: bool


class BatchUpdate(TypedDict):
    issue_ids: list[str]
    change: IssueFields


class CommentFields(TypedDict, total=False):
    body: str
    parent_id: str | None
    delivery: dict[str, DeliveryMode]
    seen_runs: dict[str, str]
    attachment_ids: list[str]


class ChatCreate(TypedDict):
    agent_id: str


class MessageCreate(TypedDict):
    body: str


class ApprovalDecision(TypedDict):
    decision: str


class DeliveryRetry(TypedDict):
    choice: str


class InboxMark(TypedDict, total=False):
    ids: list[str] | None
    read: bool
