"""A workspace's reference data. The comments service writes it, and every service reads it."""

import copy
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationError, WrapValidator, model_validator

from callup_contracts.base import FrozenModel
from callup_contracts.record_size import estimate_bytes
from callup_contracts.states import StatusCategory


def with_error_message(message: str) -> WrapValidator:
    """Replace a validation error, such as a pattern mismatch, with `message`."""

    def validate_value(value: object, handler: Callable[[object], object]) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(message) from None

    return WrapValidator(validate_value)


Role = Literal["owner", "admin", "member"]
Access = Literal["only_me", "specific_people", "workspace"]
ReplyPreference = Literal["steer", "after"]
Slug = Annotated[
    str,
    Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"),
    with_error_message("must be 1 to 64 of A-Z, a-z, 0-9, _ and -, with no _ or - first"),
]
"""A name that is safe as a directory name and as a key in a tool's settings."""
_INVISIBLE_CHARACTERS = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]")


def normalize_name(name: str) -> str:
    """Return the comparison key of `name`, which ignores case, Unicode form, spacing and invisible marks."""
    normalized = unicodedata.normalize("NFKC", _INVISIBLE_CHARACTERS.sub("", name)).casefold()
    return " ".join(unicodedata.normalize("NFKC", normalized).split())


class Ref(FrozenModel):
    type: Literal["member", "agent", "squad"]
    id: str


class Author(FrozenModel):
    type: Literal["member", "agent"]
    id: str
    name: str


class Tool(FrozenModel):
    """A coding tool that a runtime has."""

    name: Slug
    version: str | None = Field(None, max_length=100)
    steering: bool = False


class Skill(FrozenModel):
    name: Slug
    description: str = Field("", max_length=1024)
    content: str


class McpServer(FrozenModel):
    """A remote server at `url`, or a local `command`, which needs the approval of the runtime's owner."""

    name: Slug
    url: (
        Annotated[
            str, Field(pattern=r"^https?://"), with_error_message("must start with http:// or https://")
        ]
        | None
    ) = None
    headers: dict[str, str] = {}
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}

    @model_validator(mode="after")
    def _validate_transport(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("an MCP server needs either a url or a command")
        return self


class BaseRecord(FrozenModel):
    id: str
    workspace_id: str
    created_at: datetime
    revision: int = 0
    """The workspace's revision at this record's last change."""
    removed: bool = False
    """A removed record is kept as a tombstone, so that caches see the removal and history keeps its name."""


class Workspace(BaseRecord):
    kind: Literal["workspace"] = "workspace"
    name: str
    issue_prefix: str
    max_hops: int | None = 50
    paused_at: datetime | None = None
    """Set by a restore, and cleared by `callup ops resume`. Credentials from before it are paused."""


class Member(BaseRecord):
    kind: Literal["member"] = "member"
    name: str
    role: Role
    reply_preference: ReplyPreference = "steer"
    session_generation: int = 0
    """Incrementing it revokes the member's sessions and sign-in links, except `kept_session_id`."""
    kept_session_id: str | None = None

    @property
    def is_admin(self) -> bool:
        return self.role != "member"


class Runtime(BaseRecord):
    kind: Literal["runtime"] = "runtime"
    name: str
    owner_id: str
    shared: bool = False
    tools: list[Tool] | None = None
    """None until the runtime has reported them."""
    registration_token_id: str | None = None
    """The member token that registered it. Revoking that token removes the runtime by default."""

    def find_tool(self, name: str | None) -> Tool | None:
        """Match `name` in any case; None selects the first tool. If `tools` is None, any name matches."""
        if self.tools is None:
            return Tool(name=name or "any", steering=True)
        matches = (tool for tool in self.tools if name is None or tool.name.lower() == name.lower())
        return min(matches, key=lambda tool: tool.name != name, default=None)


class Agent(BaseRecord):
    kind: Literal["agent"] = "agent"
    name: str
    description: str = ""
    owner_id: str
    runtime_id: str | None = None
    binding: int = 0
    """Incremented whenever `runtime_id` changes."""
    archived: bool = False
    archivings: int = 0
    """Incremented by each archiving, so that one is detected even after the agent is restored."""
    access: Access = "only_me"
    allowed_member_ids: list[str] = []
    tool: str | None = None
    model: str | None = None
    instructions: str = ""
    skills: list[Skill] = []
    mcp_servers: list[McpServer] = []
    """With a placeholder for everything that can hold a credential."""
    environment: dict[str, str] = Field({}, repr=False)
    """With a placeholder for each value."""
    encrypted_secrets: str | None = Field(None, repr=False)
    """The ciphertext of the complete `mcp_servers` and `environment`."""
    allowed_tools: list[str] = []
    max_concurrent_runs: int = 6
    daily_token_budget: int | None = None


class Squad(BaseRecord):
    kind: Literal["squad"] = "squad"
    name: str
    owner_id: str
    leader_id: str
    members: list[Ref] = []
    instructions: str = ""
    archived: bool = False


class Project(BaseRecord):
    kind: Literal["project"] = "project"
    name: str
    description: str = ""
    repository: str | None = Field(None, repr=False)
    repository_set_by: str | None = None
    """The id of the member who last changed `repository`. None if that is unknown."""


class Status(BaseRecord):
    kind: Literal["status"] = "status"
    name: str
    category: StatusCategory


class Token(BaseRecord):
    kind: Literal["token"] = "token"
    digest: str
    """SHA-256 of the secret, which is stored nowhere."""
    purpose: Literal["member", "session", "sign_in", "runtime", "invitation", "service"]
    holder_id: str
    """The member or runtime that it authenticates, an invitation's creator, or a service's workspace."""
    name: str = ""
    role: Role | None = None
    """The role that an invitation grants."""
    expires_at: datetime | None = None
    owner_id: str | None = None
    """For a runtime's token: the member whose quota it counts against."""
    expires_if_unused: bool = False
    """If set, the token's next use clears `expires_at`."""
    session_generation: int = 0
    """For a session or sign-in link: its holder's `session_generation` when it was created."""


DirectoryRecord = Annotated[
    Workspace | Member | Runtime | Agent | Squad | Project | Status | Token, Field(discriminator="kind")
]
MentionableRecord = Member | Agent | Squad


class Directory:
    """One workspace's records at one revision."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.records: dict[str, DirectoryRecord] = {}
        """Every record by id, removed ones too, except tokens. The other tables hold live ones only."""
        self.members: dict[str, Member] = {}
        self.runtimes: dict[str, Runtime] = {}
        self.agents: dict[str, Agent] = {}
        self.squads: dict[str, Squad] = {}
        self.projects: dict[str, Project] = {}
        self.statuses: dict[str, Status] = {}
        self.tokens: dict[str, Token] = {}
        """By digest."""
        self.names: dict[str, MentionableRecord] = {}
        """The targets of a plain `@name`, by `normalize_name`."""
        self.quota_usage: Counter[str] = Counter()
        """The estimated bytes in `records`, by `get_quota_key`."""

    def copy(self) -> Self:
        """A copy with its own tables. The records are immutable, so they are shared."""
        duplicate = copy.copy(self)
        vars(duplicate).update(
            {name: table.copy() for name, table in vars(self).items() if isinstance(table, dict)}
        )
        return duplicate

    @property
    def id(self) -> str:
        return self.workspace.id

    @property
    def revision(self) -> int:
        return self.workspace.revision

    def apply_record(self, record: DirectoryRecord) -> None:
        """Insert or replace `record`, unless the directory has a newer revision of it."""
        previous = self.records.get(record.id)
        if previous is not None and previous.revision > record.revision:
            return
        self._store_record(record, previous)
        if (
            isinstance(previous, MentionableRecord)
            and self.names.get(normalize_name(previous.name)) is previous
        ):
            del self.names[normalize_name(previous.name)]
        if (
            isinstance(record, MentionableRecord)
            and not record.removed
            and not getattr(record, "archived", False)
        ):
            self.names[normalize_name(record.name)] = record
        self._update_table(record)

    def _update_table(self, record: DirectoryRecord) -> None:
        match record:
            case Member():
                _index_record(self.members, record.id, record)
            case Runtime():
                _index_record(self.runtimes, record.id, record)
            case Agent():
                _index_record(self.agents, record.id, record)
            case Squad():
                _index_record(self.squads, record.id, record)
            case Project():
                _index_record(self.projects, record.id, record)
            case Status():
                _index_record(self.statuses, record.id, record)
            case Token():
                _index_record(self.tokens, record.digest, record)
            case Workspace():
                self.workspace = record

    def _store_record(self, record: DirectoryRecord, previous: DirectoryRecord | None) -> None:
        """History needs a removed record's name, but no removed token and no project's description."""
        if previous:
            self.quota_usage[self.get_quota_key(previous)] -= estimate_bytes(previous)
        if record.removed and isinstance(record, Token):
            self.records.pop(record.id, None)
            return
        if record.removed and isinstance(record, Project):
            record = record.model_copy(update={"description": ""})
        self.records[record.id] = record
        self.quota_usage[self.get_quota_key(record)] += estimate_bytes(record)

    @staticmethod
    def get_quota_key(record: DirectoryRecord) -> str:
        """The id of the record's owner or holder, or its kind if it has neither."""
        if isinstance(record, Runtime | Agent | Squad):
            return record.owner_id
        return (record.owner_id or record.holder_id) if isinstance(record, Token) else record.kind

    def get_name(self, record_id: str) -> str:
        record = self.records.get(record_id)
        return record.name if record else ""

    def get_agent_tool(self, agent: Agent) -> Tool | None:
        runtime = self.runtimes.get(agent.runtime_id or "")
        return runtime.find_tool(agent.tool) if runtime else None


def _index_record[R: BaseRecord](table: dict[str, R], key: str, record: R) -> None:
    if record.removed:
        table.pop(key, None)
    else:
        table[key] = record
