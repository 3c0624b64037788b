"""The owner token of `callup start`, which is reused across restarts."""

from collections.abc import Collection
from datetime import timedelta

from callup_chassis.auth.tokens import is_paused, is_token_valid
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.directory.editor import DirectoryEditor
from callup_comments.directory.removals import purge_expired_tokens
from callup_comments.operator import Operator
from callup_contracts.directory import Directory, Token
from callup_contracts.ids import generate_trace_id
from callup_local.credentials import OwnerGrant

_TOKEN_NAME = "callup start"
_FORMAT_1_TOKEN_NAME = "from the operator"
_SUPERSEDED_TOKEN_NAME = "from an earlier start"
_GRACE_PERIOD = timedelta(days=30)


async def ensure_owner_token(
    operator: Operator, workspace_id: str, stored_digest: str, login_digests: Collection[str] = ()
) -> OwnerGrant:
    """Create a token, unless `stored_digest` identifies an owner's. `login_digests` never expire."""

    async def ensure_token(uow: UnitOfWork) -> OwnerGrant:
        editor = await DirectoryEditor.open(
            uow, operator.service.directories, workspace_id, generate_trace_id()
        )
        # The owner can only free space while the stack runs, so a full quota must not stop its start.
        editor.enforces_quotas = False
        purge_expired_tokens(editor)
        _expire_superseded_tokens(editor, {stored_digest, *login_digests})
        if token := _find_owner_token(editor.directory, stored_digest):
            return OwnerGrant(workspace_id=workspace_id, member_id=token.holder_id, token=None)
        owners = (member for member in editor.directory.members.values() if member.role == "owner")
        owner = min(owners, key=lambda member: member.created_at)
        _, secret = editor.issue_token("member", owner.id, name=_TOKEN_NAME)
        return OwnerGrant(workspace_id=workspace_id, member_id=owner.id, token=secret)

    return await operator.write_batcher.write(workspace_id, ensure_token)


async def ensure_first_workspace(operator: Operator, workspace_name: str, owner_name: str) -> str:
    """Returns the id of the oldest workspace, which is created if there is none."""
    await operator.ensure_first_workspace(workspace_name, owner_name)
    [workspace] = await operator.db.directory.find({"kind": "workspace"}, sort={"created_at": 1}, limit=1)
    return str(workspace["_id"])


def _find_owner_token(directory: Directory, token_digest: str) -> Token | None:
    token = directory.tokens.get(token_digest)
    if token is None or token.purpose != "member" or not is_token_valid(directory, token):
        return None
    if is_paused(directory, token.created_at):
        return None
    return token if directory.members[token.holder_id].role == "owner" else None


def _expire_superseded_tokens(editor: DirectoryEditor, kept_digests: Collection[str]) -> None:
    """Format 1 created a token at each start. Any may be in use, so each expires only if it is not used.

    The token that was created with the workspace stays: `callup ops workspace create` may have printed it.
    """
    for token in editor.directory.tokens.values():
        is_from_restart = (
            token.purpose == "member"
            and token.name == _FORMAT_1_TOKEN_NAME
            and token.created_at > editor.directory.workspace.created_at
        )
        if is_from_restart and token.digest not in kept_digests:
            expires_at = editor.uow.now + _GRACE_PERIOD
            editor.save(token, name=_SUPERSEDED_TOKEN_NAME, expires_at=expires_at, expires_if_unused=True)
