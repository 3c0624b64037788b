"""The use cases of an operator, who has direct access to MongoDB and needs no token."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TypedDict

from pydantic import TypeAdapter, ValidationError

from callup_chassis.errors import ConfigurationError
from callup_chassis.mongo.data_format import check_format
from callup_chassis.outbox.relay import Outbox
from callup_chassis.service import Service
from callup_chassis.settings import Settings, load_settings
from callup_comments.auth.repository import delete_password_hash
from callup_comments.auth.sessions import create_link, invalidate_sessions
from callup_comments.core.database import Database
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.directory.editor import DirectoryEditor
from callup_comments.directory.repository import find_member_workspace_ids, find_workspaces
from callup_comments.wiring import build_write_batcher
from callup_contracts.api.common import Name
from callup_contracts.api.workspaces import IssuePrefix
from callup_contracts.directory import Directory, Member, Token, Workspace, normalize_name
from callup_contracts.ids import generate_id, generate_trace_id

_DEFAULT_ISSUE_PREFIX = "CAL"
_MAX_LISTED_WORKSPACES = 20


class CreatedWorkspace(TypedDict):
    workspace_id: str
    member_id: str
    token: str


class ServiceTokenSummary(TypedDict):
    name: str
    created_at: str


class CreatedServiceToken(TypedDict):
    name: str
    token: str


class Operator:
    """It runs no outbox relay: the comments service's sweep publishes the records that it commits.

    A method raises ConfigurationError for an invalid argument. `workspace_id` is optional if there is only
    one workspace.
    """

    def __init__(self, service: Service) -> None:
        self.service = service
        self.db = Database(service.mongo)
        self.write_batcher = build_write_batcher(self.db, Outbox(service.mongo, service.kafka, "comments"))

    async def ensure_first_workspace(self, name: str, owner_name: str) -> bool:
        """Return False if a workspace exists. The new owner has no token, and needs `recover_member`."""
        if await find_workspaces(self.db, limit=1):
            return False
        await self._insert_workspace(name, owner_name, _DEFAULT_ISSUE_PREFIX, lambda _editor, _owner: None)
        return True

    async def create_workspace(
        self, name: str, owner_name: str, issue_prefix: str = _DEFAULT_ISSUE_PREFIX
    ) -> CreatedWorkspace:
        def issue_owner_token(editor: DirectoryEditor, owner: Member) -> CreatedWorkspace:
            secret = editor.issue_token("member", owner.id, name="from the operator").secret
            return CreatedWorkspace(workspace_id=owner.workspace_id, member_id=owner.id, token=secret)

        return await self._insert_workspace(name, owner_name, issue_prefix, issue_owner_token)

    async def recover_member(self, name: str, workspace_id: str | None = None) -> str:
        """Delete a member's password and sessions, and return the URL of a sign-in link."""
        candidates = {
            member_id: candidate_workspace_id
            for member_id, candidate_workspace_id in (await find_member_workspace_ids(self.db, name)).items()
            if workspace_id in (None, candidate_workspace_id)
        }
        if not candidates:
            raise ConfigurationError(f"There is no member named {name!r}.")
        if len(candidates) > 1:
            raise ConfigurationError(
                f"Several workspaces have a member named {name!r}. "
                f"Select one with --workspace: {', '.join(candidates.values())}."
            )
        [(member_id, member_workspace_id)] = candidates.items()

        def stage_recovery(editor: DirectoryEditor) -> str:
            delete_password_hash(editor.uow, member_id)
            member = editor.save(invalidate_sessions(editor.directory.members[member_id]))
            return create_link(editor.uow, member, self.service.settings).url

        return await self._edit_directory(member_workspace_id, stage_recovery)

    async def list_service_tokens(self, workspace_id: str | None = None) -> list[ServiceTokenSummary]:
        directory = await self.service.directories.get_latest(await self._resolve_workspace_id(workspace_id))
        tokens = _get_service_tokens(directory).values() if directory else ()
        return [
            ServiceTokenSummary(name=token.name, created_at=token.created_at.isoformat()) for token in tokens
        ]

    async def issue_service_token(self, name: str, workspace_id: str | None = None) -> CreatedServiceToken:
        """The token's holder is the workspace, so removing a member never revokes it."""
        workspace_id = await self._resolve_workspace_id(workspace_id)
        try:
            name = TypeAdapter(Name).validate_python(name)
        except ValidationError:
            raise ConfigurationError("A name has 1 to 64 characters.") from None

        def stage_token(editor: DirectoryEditor) -> CreatedServiceToken:
            if normalize_name(name) in _get_service_tokens(editor.directory):
                raise ConfigurationError(f"There is a service token named {name!r} already.")
            secret = editor.issue_token("service", editor.directory.id, name=name).secret
            return CreatedServiceToken(name=name, token=secret)

        return await self._edit_directory(workspace_id, stage_token)

    async def revoke_service_token(self, name: str, workspace_id: str | None = None) -> None:
        def stage_revocation(editor: DirectoryEditor) -> None:
            if (token := _get_service_tokens(editor.directory).get(normalize_name(name))) is None:
                raise ConfigurationError(f"There is no service token named {name!r}.")
            editor.remove(token)

        await self._edit_directory(await self._resolve_workspace_id(workspace_id), stage_revocation)

    async def _insert_workspace[T](
        self,
        name: str,
        owner_name: str,
        issue_prefix: str,
        build_result: Callable[[DirectoryEditor, Member], T],
    ) -> T:
        """`build_result` runs in the same transaction, and receives the new owner."""
        try:
            name, owner_name = TypeAdapter(list[Name]).validate_python([name, owner_name])
            issue_prefix = TypeAdapter(IssuePrefix).validate_python(issue_prefix.upper())
        except ValidationError:
            raise ConfigurationError(
                "A name has 1 to 64 characters, and a prefix 1 to 10 letters and digits."
            ) from None
        workspace_id = generate_id()

        async def stage_workspace(uow: UnitOfWork) -> T:
            workspace = Workspace(
                id=workspace_id,
                workspace_id=workspace_id,
                created_at=uow.now,
                name=name,
                issue_prefix=issue_prefix,
            )
            await uow.counters.load([workspace_id])
            editor = DirectoryEditor(uow, Directory(workspace), generate_trace_id())
            editor.require_available_name(owner_name)
            owner = editor.save(Member(**editor.build_record_fields(), name=owner_name, role="owner"))
            return build_result(editor, owner)

        return await self.write_batcher.write(workspace_id, stage_workspace)

    async def _edit_directory[T](self, workspace_id: str, stage_changes: Callable[[DirectoryEditor], T]) -> T:
        async def stage_edit(uow: UnitOfWork) -> T:
            directories = self.service.directories
            return stage_changes(
                await DirectoryEditor.open(uow, directories, workspace_id, generate_trace_id())
            )

        return await self.write_batcher.write(workspace_id, stage_edit)

    async def _resolve_workspace_id(self, workspace_id: str | None) -> str:
        normalized_id = workspace_id.strip().lower() if workspace_id else None
        workspaces = await find_workspaces(self.db, workspace_id=normalized_id, limit=_MAX_LISTED_WORKSPACES)
        if not workspaces:
            raise ConfigurationError("There is no such workspace.")
        if len(workspaces) > 1:
            choices = ", ".join(f"{workspace.id} ({workspace.name})" for workspace in workspaces)
            raise ConfigurationError(f"There are several workspaces. Select one with --workspace: {choices}.")
        return workspaces[0].id


@asynccontextmanager
async def open_operator(settings: Settings | None = None) -> AsyncIterator[Operator]:
    """Raises ConfigurationError or TransientError, each with a one-line message for the user."""
    service = Service("operator", settings or load_settings())
    try:
        await service.mongo.check_server()
        await check_format(service.mongo)
        yield Operator(service)
    finally:
        await service.close()


def _get_service_tokens(directory: Directory) -> dict[str, Token]:
    """Return the tokens by normalized name."""
    return {
        normalize_name(token.name): token for token in directory.tokens.values() if token.purpose == "service"
    }
