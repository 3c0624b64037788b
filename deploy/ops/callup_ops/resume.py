"""What a restore has paused, and how the operator revokes, cancels and resumes it.

A restore sets `Workspace.paused_at`, which suspends every credential created before it. Unfinished runs wait
because their runtimes cannot connect.
"""

import asyncio
import time
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Literal

from pydantic import BaseModel

from callup_chassis.auth.tokens import is_paused, is_token_valid
from callup_chassis.errors import ConfigurationError
from callup_chassis.kafka.records import ProducerRecord
from callup_chassis.serialization import encode_json, parse_document
from callup_comments.auth.repository import load_session
from callup_comments.auth.sessions import delete_session
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.directory.editor import DirectoryEditor
from callup_comments.directory.removals import remove_member, remove_runtime
from callup_comments.operator import Operator
from callup_contracts.directory import Directory, Token
from callup_contracts.ids import generate_trace_id
from callup_contracts.messaging.commands import StopRun
from callup_contracts.states import EXECUTING_STATES
from callup_ops.pipeline_admin import PipelineAdmin
from callup_ops.replicas import list_connected_services

_DRAIN_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.25
type CredentialKind = Literal[
    "token", "service token", "session", "sign-in link", "invitation", "password", "runtime"
]
_KINDS_BY_PURPOSE: dict[str, CredentialKind] = {
    "member": "token",
    "service": "service token",
    "session": "session",
    "sign_in": "sign-in link",
    "invitation": "invitation",
}


class PausedCredential(BaseModel):
    id: str
    """A password has its member's id."""
    kind: CredentialKind
    workspace_id: str
    workspace: str
    holder_id: str
    holder: str
    name: str = ""
    created_at: datetime | None = None


class PausedRun(BaseModel):
    id: str
    workspace_id: str
    workspace: str
    runtime_id: str
    issue: str
    agent: str
    state: str
    created_at: datetime


async def load_paused_directories(operator: Operator) -> list[Directory]:
    documents = await operator.db.directory.find({"kind": "workspace"}, {"paused_at": 1})
    workspace_ids = [document["_id"] for document in documents if document.get("paused_at")]
    directories = await operator.service.directories.get_latest_many(workspace_ids)
    return sorted(directories.values(), key=lambda directory: directory.workspace.created_at)


async def list_paused_credentials(operator: Operator) -> list[PausedCredential]:
    credentials: list[PausedCredential] = []
    for directory in await load_paused_directories(operator):
        credentials += await _list_workspace_credentials(operator, directory)
    return credentials


async def list_paused_runs(operator: Operator) -> list[PausedRun]:
    """Reads the scheduler's runs, which the API's copies can trail."""
    directories = {directory.id: directory for directory in await load_paused_directories(operator)}
    if not directories:
        return []
    # Exactly the unfinished runs, and stopped ones that await confirmation, have an indexed `slot`.
    query = {"slot": {"$gt": ""}, "state": {"$in": ["queued", *EXECUTING_STATES]}}
    fields = dict.fromkeys(("workspace_id", "runtime_id", "issue_id", "agent_id", "state", "created_at"), 1)
    documents = await operator.service.mongo.get_collection("scheduler", "runs").find(query, fields)
    issues = await operator.db.issues.find_by_ids(
        {run["issue_id"] for run in documents}, {"number": 1, "chat": 1}
    )
    runs = []
    for run in sorted(documents, key=lambda run: run["created_at"]):
        directory = directories.get(run["workspace_id"])
        runtime = directory.runtimes.get(run["runtime_id"]) if directory else None
        if directory is None or runtime is None or not is_paused(directory, runtime.created_at):
            continue
        issue = issues.get(run["issue_id"], {})
        runs.append(
            PausedRun(
                id=run["_id"],
                workspace_id=directory.id,
                workspace=directory.workspace.name,
                runtime_id=runtime.id,
                issue="chat"
                if issue.get("chat")
                else f"{directory.workspace.issue_prefix}-{issue.get('number')}",
                agent=directory.get_name(run["agent_id"]),
                state=run["state"],
                created_at=run["created_at"],
            )
        )
    return runs


async def wait_for_pipeline(operator: Operator) -> bool:
    """Wait until the triggers that were in flight have become runs. False if that does not happen."""
    service = operator.service
    await service.kafka.connect()
    admin, deadline = PipelineAdmin(service), time.monotonic() + _DRAIN_TIMEOUT_SECONDS
    while not await _is_pipeline_drained(admin):
        connected_services = await list_connected_services(service.settings)
        if time.monotonic() > deadline or not connected_services >= {"comments", "router", "scheduler"}:
            return False
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    return True


async def cancel_runs(operator: Operator, runs: Sequence[PausedRun]) -> None:
    """Publishes directly, so each stop precedes its runtime's reconnection in the same partition."""
    await operator.service.kafka.connect()
    commands = [
        StopRun(workspace_id=run.workspace_id, runtime_id=run.runtime_id, run_id=run.id) for run in runs
    ]
    await operator.service.kafka.publish(
        ProducerRecord("commands", command.runtime_id, encode_json(command)) for command in commands
    )


async def revoke_credentials(operator: Operator, credentials: Sequence[PausedCredential]) -> None:
    for credential in credentials:
        await operator.write_batcher.write(
            credential.workspace_id, partial(_revoke_credential, operator, credential)
        )


async def remove_paused_member(operator: Operator, member_id: str) -> str:
    """Remove a member with all of their credentials and runtimes. Returns their name."""
    directories = await load_paused_directories(operator)
    workspace_id = next((directory.id for directory in directories if member_id in directory.members), None)
    if workspace_id is None:
        raise ConfigurationError(f"No paused workspace has a member with id {member_id!r}.")

    async def apply_removal(uow: UnitOfWork) -> str:
        editor = await DirectoryEditor.open(
            uow, operator.service.directories, workspace_id, generate_trace_id()
        )
        members = editor.directory.members
        if not any(other.role == "owner" and other.id != member_id for other in members.values()):
            raise ConfigurationError(
                "The workspace's only owner cannot be removed. Revoke their credentials instead."
            )
        if member := members.get(member_id):
            await remove_member(editor, member)
            uow.transaction.delete(uow.db.passwords, {"_id": member_id})
        return editor.directory.get_name(member_id)

    return await operator.write_batcher.write(workspace_id, apply_removal)


async def resume_workspaces(operator: Operator) -> None:
    async def clear_pause(workspace_id: str, uow: UnitOfWork) -> None:
        editor = await DirectoryEditor.open(
            uow, operator.service.directories, workspace_id, generate_trace_id()
        )
        editor.save(editor.directory.workspace, paused_at=None)

    for directory in await load_paused_directories(operator):
        await operator.write_batcher.write(directory.id, partial(clear_pause, directory.id))


async def _list_workspace_credentials(operator: Operator, directory: Directory) -> list[PausedCredential]:
    def build_credential(
        kind: CredentialKind,
        credential_id: str,
        holder_id: str,
        name: str = "",
        created_at: datetime | None = None,
    ) -> PausedCredential:
        return PausedCredential(
            id=credential_id,
            kind=kind,
            workspace_id=directory.id,
            workspace=directory.workspace.name,
            holder_id=holder_id,
            holder=directory.get_name(holder_id),
            name=name,
            created_at=created_at,
        )

    member_ids = list(directory.members)
    sessions = await operator.db.sessions.find({"holder_id": {"$in": member_ids}})
    credentials = [
        build_credential(
            _KINDS_BY_PURPOSE[token.purpose], token.id, token.holder_id, token.name, token.created_at
        )
        for token in (*directory.tokens.values(), *(parse_document(Token, session) for session in sessions))
        if token.purpose != "runtime"
        and is_token_valid(directory, token)
        and is_paused(directory, token.created_at)
    ]
    credentials += [
        build_credential("runtime", runtime.id, runtime.owner_id, runtime.name, runtime.created_at)
        for runtime in directory.runtimes.values()
        if is_paused(directory, runtime.created_at)
    ]
    credentials += [
        build_credential("password", member_id, member_id)
        for member_id in await operator.db.passwords.find_by_ids(member_ids, {"_id": 1})
        if is_paused(directory, directory.members[member_id].created_at)
    ]
    return sorted(credentials, key=lambda credential: (credential.holder, credential.kind, credential.id))


async def _revoke_credential(operator: Operator, credential: PausedCredential, uow: UnitOfWork) -> None:
    editor = await DirectoryEditor.open(
        uow, operator.service.directories, credential.workspace_id, generate_trace_id()
    )
    if credential.kind == "password":
        uow.transaction.delete(uow.db.passwords, {"_id": credential.id})
    elif runtime := editor.directory.runtimes.get(credential.id):
        await remove_runtime(editor, runtime)
    elif session := await load_session(uow.db, credential.id):
        delete_session(uow, session)
    elif isinstance(token := editor.directory.records.get(credential.id), Token) and not token.removed:
        editor.save(token, removed=True)


async def _is_pipeline_drained(admin: PipelineAdmin) -> bool:
    """Checks the stages in pipeline order, so that a record moving between two of them is not missed."""
    for service_name, topic in (("comments", "triggers"), ("router", "commands")):
        if any(row.commits for row in await admin.get_outbox_backlog() if row.service == service_name):
            return False
        if any(row.records for row in await admin.get_consumer_lag() if row.topic == topic):
            return False
    return True
