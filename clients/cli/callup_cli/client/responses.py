"""The fields that the CLI reads from API responses. A unit test checks them against `callup_contracts.api`.

They are `TypedDict`s, because importing pydantic would double a command's startup time, and because
`--output json` must keep the fields of a newer server. Timestamps stay ISO 8601 strings.
"""

from typing import Literal, ReadOnly, TypedDict

from callup_contracts.states import (
    DeliveryMode,
    DeliveryReason,
    DeliverySource,
    DeliveryState,
    RoutingRule,
    RunState,
    StatusCategory,
)

type AssigneeType = Literal["member", "agent", "squad"]


class Named(TypedDict):
    name: ReadOnly[str]


class Resource(Named):
    id: ReadOnly[str]


class Page[T](TypedDict):
    items: list[T]
    next: str | None


class Problem(TypedDict):
    detail: str
    code: str


class Workspace(Resource):
    issue_prefix: str
    max_hops: int | None


class Member(Resource):
    role: str
    created_at: str


class Me(Member):
    reply_preference: str
    workspace: Workspace


class NewMember(Member):
    token: str


class Invitation(TypedDict):
    id: str
    role: str
    created_at: str
    expires_at: str


class NewInvitation(Invitation):
    code: str


class Token(Resource):
    purpose: str
    created_at: str
    expires_at: str | None
    runtime_ids: list[str]


class NewToken(Token):
    token: str


class SignInLink(TypedDict):
    url: str


class Tool(Named):
    version: str | None
    steering: bool


class Runtime(Resource):
    owner_id: str
    shared: bool
    online: bool
    capacity: int | None
    tools: list[Tool] | None
    connect_url: str


class NewRuntime(Runtime):
    token: str


class Skill(Named):
    description: str
    content: str


class McpServer(Named):
    url: str | None
    headers: dict[str, str]
    command: str | None
    args: list[str]
    env: dict[str, str]


class AgentSummary(Resource):
    description: str
    owner_id: str
    runtime_id: str | None
    tool: str | None
    model: str | None
    access: str
    archived: bool
    has_tool: bool
    can_run: bool


class Agent(AgentSummary):
    instructions: str
    skills: list[Skill]
    mcp_servers: list[McpServer]
    environment_names: list[str]
    missing_secrets: list[str]
    allowed_tools: list[str]
    allowed_member_ids: list[str]
    max_concurrent_runs: int
    daily_token_budget: int | None


class Mentionable(Resource):
    """A member, an agent or a squad."""

    type: AssigneeType


class Squad(Resource):
    leader_id: str
    members: list[Mentionable]
    instructions: str
    archived: bool
    can_run: bool


class Project(Resource):
    description: str
    repository: str | None


class Status(Resource):
    category: StatusCategory


class QuickAction(Resource):
    body: str
    target: Mentionable
    target_gone: bool
    shared: bool


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost_usd: float | None


class IssueUsage(TypedDict):
    usage: Usage | None
    runs: int
    runs_without_usage: int
    runs_without_cost: int


class Approval(TypedDict):
    id: str
    tool: str
    detail: str
    decision: str | None


class Run(TypedDict):
    id: str
    issue_id: str
    issue_key: str
    agent_id: str
    agent_name: str
    runtime_id: str
    version: int
    state: RunState
    reason: str | None
    wait_reason: DeliveryReason | None
    message: str | None
    attempt: int
    actor_ids: list[str]
    usage: Usage | None
    retry_at: str | None
    retried_as: str | None
    created_at: str
    started_at: str | None
    finished_at: str | None
    needs_approval: bool
    approver: Resource | None
    approvals: list[Approval]


class Step(TypedDict):
    index: int
    kind: str
    text: str
    tool: str | None
    continues: bool
    comment_id: str | None


class StepPage(Page[Step]):
    last: str | None


class Delivery(TypedDict):
    trigger_id: str
    agent_id: str
    agent_name: str | None
    version: int
    state: DeliveryState
    reason: DeliveryReason | None
    run_id: str | None
    retry_run_id: str | None
    run_failure: str | None
    steer: bool
    step: int | None


class Attachment(Resource):
    size: int


class TimelineEntry(TypedDict):
    id: str
    issue_id: str
    number: int
    author: Resource
    run_id: str | None
    created_at: str
    deliveries: list[Delivery]


class Comment(TimelineEntry):
    type: Literal["comment"]
    body: str
    parent_id: str | None
    thread_id: str
    note: bool
    attachments: list[Attachment]
    edited_at: str | None
    deleted: bool


class PostedComment(Comment):
    warnings: list[str]
    routed: bool


class FieldChange(TypedDict):
    field: str
    before: str | None
    after: str | None


class Change(TimelineEntry):
    type: Literal["change"]
    kind: str
    fields: list[FieldChange]


type Entry = Comment | Change


class Target(TypedDict):
    agent_id: str
    agent_name: str | None
    source: DeliverySource
    squad_id: str | None
    will_start: bool
    reason: DeliveryReason | None
    runtime_offline: bool
    waiting_run_id: str | None
    running_run_id: str | None
    options: list[DeliveryMode]
    default: DeliveryMode | None
    warnings: list[str]


class Preview(TypedDict):
    rule: RoutingRule
    targets: list[Target]
    warnings: list[str]


class Explanation(TypedDict):
    entry: Entry
    rule: RoutingRule | None
    explanation: str
    runs: list[Run]


class IssueSummary(TypedDict):
    id: str
    key: str
    title: str
    status: str
    category: StatusCategory
    priority: str
    assignee: Mentionable | None
    project_id: str | None
    creator: Resource
    created_at: str
    active_runs: list[Run]


class Issue(IssueSummary):
    description: str


class ChangedIssue(Issue):
    change_id: str | None


class BatchResult(TypedDict):
    issue: IssueSummary | None
    change_id: str | None
    preview: Preview | None
    problem: Problem | None


class Chat(TypedDict):
    id: str
    agent_id: str
    agent_name: str
    title: str
    opening: str
    created_at: str


class InboxItem(TypedDict):
    id: str
    kind: str
    issue_key: str
    issue_title: str
    author: Resource
    created_at: str
    read: bool


class LiveEvent(TypedDict):
    type: str
    id: str | None
