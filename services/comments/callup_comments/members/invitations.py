"""Accepting an invitation."""

from callup_chassis.auth.tokens import find_valid_token, parse_workspace_id
from callup_chassis.directory_cache import DirectoryCache
from callup_chassis.http.problems import ProblemError
from callup_comments.directory.editor import DirectoryEditor
from callup_contracts.directory import Member


async def resolve_invitation_workspace_id(directories: DirectoryCache, code: str) -> str:
    """Return the id of the workspace that `code` names. Only `accept_invitation` validates the code."""
    workspace_id = parse_workspace_id(code)
    if workspace_id is None or await directories.get_latest(workspace_id) is None:
        raise _build_bad_invitation_error()
    return workspace_id


def accept_invitation(editor: DirectoryEditor, code: str, name: str) -> Member:
    invitation = find_valid_token(editor.directory, code)
    if invitation is None or invitation.purpose != "invitation":
        raise _build_bad_invitation_error()
    editor.require_available_name(name)
    editor.remove(invitation)
    return editor.save(Member(**editor.build_record_fields(), name=name, role=invitation.role or "member"))


def _build_bad_invitation_error() -> ProblemError:
    return ProblemError(
        403, "bad_invitation", "The invitation's code is wrong, has expired, or has been used."
    )
