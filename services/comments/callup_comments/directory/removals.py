"""Cascading removals: the records that change when a member, a runtime or a token is removed."""

from collections.abc import Collection, Generator, Iterator
from itertools import islice

from callup_chassis.http.throttling import cpu_throttle
from callup_comments.directory.editor import DirectoryEditor
from callup_contracts.directory import Agent, Member, Runtime, Token

_PURGE_BATCH_SIZE = 200


async def remove_member(editor: DirectoryEditor, member: Member) -> None:
    editor.remove(member)
    runtime_ids = {
        runtime.id for runtime in editor.directory.runtimes.values() if runtime.owner_id == member.id
    }
    await _stage_throttled(editor, _stage_removals(editor, runtime_ids, member.id))


async def remove_runtime(editor: DirectoryEditor, runtime: Runtime) -> None:
    await _stage_throttled(editor, _stage_removals(editor, {runtime.id}))


async def revoke_member_token(editor: DirectoryEditor, token: Token, *, keep_runtimes: bool) -> None:
    editor.remove(token)
    runtimes = editor.directory.runtimes.values()
    runtime_ids = {runtime.id for runtime in runtimes if runtime.registration_token_id == token.id}
    if runtime_ids and not keep_runtimes:
        await _stage_throttled(editor, _stage_removals(editor, runtime_ids))


def purge_expired_tokens(editor: DirectoryEditor) -> None:
    """Call it wherever an expiring token is created, so that expired ones cannot accumulate."""
    tokens = editor.directory.tokens.values()
    expired_tokens = (token for token in tokens if token.expires_at and token.expires_at <= editor.uow.now)
    for token in islice(expired_tokens, _PURGE_BATCH_SIZE):
        editor.remove(token)


def unbind_other_members_agents(editor: DirectoryEditor, runtime: Runtime) -> None:
    for agent in editor.directory.agents.values():
        if agent.runtime_id == runtime.id and agent.owner_id != runtime.owner_id:
            editor.save(_unbind_agent(agent))
    editor.request_reconciliation(runtime.id)


async def _stage_throttled(editor: DirectoryEditor, steps: Iterator[None]) -> None:
    """One removal can cover thousands of records, which would block the event loop for seconds."""

    def run_steps() -> Generator[None, None, bool]:
        yield from steps
        return True

    await cpu_throttle.run_incrementally(editor.directory.id, run_steps(), is_small=True)


def _stage_removals(
    editor: DirectoryEditor, runtime_ids: Collection[str], member_id: str | None = None
) -> Iterator[None]:
    """Remove the runtimes and unbind their agents. Yields after each change.

    With `member_id`, also revoke that member's tokens and archive their agents.
    """
    directory = editor.directory
    for runtime_id in runtime_ids:
        editor.remove(directory.runtimes[runtime_id])
        editor.request_reconciliation(runtime_id)
        yield
    for token in directory.tokens.values():
        if token.holder_id in runtime_ids or token.holder_id == member_id:
            editor.remove(token)
            yield
    for agent in directory.agents.values():
        updated = _unbind_agent(agent) if agent.runtime_id in runtime_ids else agent
        if agent.owner_id == member_id and not agent.archived:
            updated = updated.model_copy(update={"archived": True, "archivings": agent.archivings + 1})
        if updated is not agent:
            editor.save(updated)
            yield
        if member_id:
            # Any runtime's queue may contain a run that acts for the member.
            editor.request_reconciliation(agent.runtime_id)


def _unbind_agent(agent: Agent) -> Agent:
    return agent.model_copy(update={"runtime_id": None, "binding": agent.binding + 1})
