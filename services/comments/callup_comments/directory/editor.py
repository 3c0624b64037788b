"""Changes to the directory. Each transaction increments the workspace's revision once."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Literal, NamedTuple, Self, TypedDict, cast

from pydantic import BaseModel

from callup_chassis.auth.tokens import generate_secret, hash_secret
from callup_chassis.directory_cache import DirectoryCache
from callup_chassis.http.problems import ProblemError, build_invalid_error
from callup_comments.core.context import RequestContext
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.directory.quotas import check_quotas
from callup_comments.directory.repository import upsert_record
from callup_contracts import public
from callup_contracts.directory import (
    Agent,
    Directory,
    DirectoryRecord,
    Member,
    Role,
    Squad,
    Token,
    normalize_name,
)
from callup_contracts.ids import generate_id
from callup_contracts.messaging.commands import Reconcile

type TokenPurpose = Literal["member", "runtime", "invitation", "service"]


class NewRecordFields(TypedDict):
    id: str
    workspace_id: str
    created_at: datetime


class IssuedToken(NamedTuple):
    token: Token
    secret: str
    """Only its digest is stored."""


class DirectoryEditor:
    """`directory` does not reflect this editor's changes. The commit fails if another edit commits first.

    The workspace's counter is the optimistic lock: its version is the directory's revision, and its count is
    the sequence number of the last public event.
    """

    def __init__(self, uow: UnitOfWork, directory: Directory, trace_id: str) -> None:
        """`uow` must have loaded the workspace's counter before `directory` was read."""
        self.uow = uow
        self.directory = directory
        self.enforces_quotas = True
        self._trace_id = trace_id
        self._reconciled_runtime_ids: set[str] = set()
        self._new_revision = 0

    @classmethod
    async def open(
        cls, uow: UnitOfWork, directories: DirectoryCache, workspace_id: str, trace_id: str
    ) -> Self:
        await uow.counters.load([workspace_id])
        directory = await directories.get_latest(workspace_id)
        if directory is None:
            raise ProblemError(404, "not_found", "There is no such workspace.")
        return cls(uow, directory, trace_id)

    def build_record_fields(self) -> NewRecordFields:
        return NewRecordFields(id=generate_id(), workspace_id=self.directory.id, created_at=self.uow.now)

    def save[Record: DirectoryRecord](self, record: Record, **changes: object) -> Record:
        """Store and return a copy of `record` with the fields in `changes` and the new revision."""
        if unknown_fields := changes.keys() - type(record).model_fields.keys():
            raise TypeError(f"{type(record).__name__} has no fields {sorted(unknown_fields)}.")
        if self.enforces_quotas:
            check_quotas(self.directory, record.model_copy(update=changes))
        if not self._new_revision:
            self._new_revision = self.uow.counters.increment_version(self.directory.id)
            upsert_record(
                self.uow, self.directory.workspace.model_copy(update={"revision": self._new_revision})
            )
        saved = record.model_copy(update=changes | {"revision": self._new_revision})
        upsert_record(self.uow, saved)
        self._notify_streams(saved)
        self._publish_event(saved)
        return cast("Record", saved)

    def remove(self, record: DirectoryRecord) -> None:
        self.save(record, removed=True)

    def issue_token(
        self,
        purpose: TokenPurpose,
        holder_id: str,
        *,
        name: str = "",
        role: Role | None = None,
        expires_at: datetime | None = None,
        owner_id: str | None = None,
    ) -> IssuedToken:
        secret = generate_secret(self.directory.id)
        token = Token(
            **self.build_record_fields(),
            digest=hash_secret(secret),
            purpose=purpose,
            holder_id=holder_id,
            name=name,
            role=role,
            expires_at=expires_at,
            owner_id=owner_id,
        )
        return IssuedToken(token=self.save(token), secret=secret)

    def revoke_tokens(self, holder_id: str, purpose: TokenPurpose) -> None:
        for token in self.directory.tokens.values():
            if token.holder_id == holder_id and token.purpose == purpose:
                self.remove(token)

    def request_reconciliation(self, runtime_id: str | None) -> None:
        """Make the scheduler check the runtime's queue against this change, even if that queue is idle."""
        if runtime_id and runtime_id not in self._reconciled_runtime_ids:
            self._reconciled_runtime_ids.add(runtime_id)
            command = Reconcile(workspace_id=self.directory.id, runtime_id=runtime_id)
            self.uow.transaction.publish("commands", runtime_id, command)

    def require_available_name(self, name: str, record_id: str | None = None) -> None:
        """Members, agents and squads share a namespace, so that an `@name` is unambiguous.

        `record_id` is the record that gets `name`, which may already have it.
        """
        normalized_name = normalize_name(name)
        if normalized_name == "all" or normalized_name.startswith("@"):
            raise build_invalid_error("A name cannot be `all` or start with `@`.")
        holder = self.directory.names.get(normalized_name)
        if holder and holder.id != record_id:
            raise ProblemError(409, "name_taken", f"The name {name!r} is taken in this workspace.")

    def _notify_streams(self, record: DirectoryRecord) -> None:
        """Only its holder learns of a token's change. An agent's id is omitted, because it may be private."""
        if isinstance(record, Token):
            self.uow.notify_streams(self.directory.id, "directory.updated", audience=[record.holder_id])
        else:
            subject_id = None if isinstance(record, Agent) else record.id
            self.uow.notify_streams(self.directory.id, "directory.updated", subject_id=subject_id)

    def _publish_event(self, record: DirectoryRecord) -> None:
        event_class: type[public.Envelope]
        data: BaseModel
        match record:
            case Member():
                event_class = public.MemberEvent
                data = public.MemberData(
                    id=record.id, name=record.name, role=record.role, removed=record.removed
                )
            case Agent():
                event_class = public.AgentEvent
                data = public.AgentData(
                    id=record.id,
                    name=record.name,
                    owner_id=record.owner_id,
                    access=record.access,
                    archived=record.archived,
                )
            case Squad():
                event_class = public.SquadEvent
                data = public.SquadData(
                    id=record.id,
                    name=record.name,
                    leader_id=record.leader_id,
                    members=record.members,
                    archived=record.archived,
                )
            case _:
                return
        self.uow.publish_event(
            "directory",
            event_class,
            f"{record.kind}.updated",
            data,
            workspace_id=self.directory.id,
            subject=self.directory.id,
            sequence=self.uow.counters.increment(self.directory.id),
            trace_id=self._trace_id,
        )


async def edit_directory[Response: BaseModel | None](
    context: RequestContext,
    response_type: type[Response] | None,
    stage_changes: Callable[[DirectoryEditor], Awaitable[Response]],
) -> Response:
    """Commit `stage_changes`. Check permissions in it, where `context.directory` is the locked revision."""

    async def stage_edit(uow: UnitOfWork) -> Response:
        directories = context.dependencies.directories
        editor = await DirectoryEditor.open(uow, directories, context.directory.id, context.trace_id)
        context.directory = editor.directory
        return await stage_changes(editor)

    return await context.write(response_type, stage_edit)
