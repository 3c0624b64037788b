"""Keeps a token that was set to expire only if it stays unused."""

from callup_comments.core.context import AppDependencies
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.directory.editor import DirectoryEditor
from callup_contracts.directory import Token
from callup_contracts.ids import generate_trace_id


async def retain_token(dependencies: AppDependencies, token: Token) -> Token:
    """Clear the token's expiry, unless it was revoked concurrently."""

    async def clear_expiry(uow: UnitOfWork) -> Token:
        editor = await DirectoryEditor.open(
            uow, dependencies.directories, token.workspace_id, generate_trace_id()
        )
        current = editor.directory.tokens.get(token.digest)
        if current and current.expires_if_unused:
            return editor.save(current, expires_at=None, expires_if_unused=False)
        return current or token

    return await dependencies.write_batcher.write(token.workspace_id, clear_expiry)
