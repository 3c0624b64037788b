"""The use case of following the event stream, with only the events that the member may see."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from callup_chassis.auth.tokens import is_token_valid
from callup_chassis.errors import TransientError
from callup_comments.auth.sessions import reload_token
from callup_comments.core.context import RequestContext
from callup_comments.event_stream.broadcaster import EventBroadcaster
from callup_comments.event_stream.subscription import EventBatch, StreamEvent
from callup_comments.issues.lookup import get_visible_issue
from callup_contracts.api.event_stream import LiveEvent
from callup_contracts.directory import Directory, Runtime
from callup_contracts.policy import can_see_runtime

_REAUTHENTICATION_EVENT_TYPES = ("directory.updated", "ready", "reset")
"""A revocation arrives as one of these, so the stream ends before any later event is sent."""


async def open_event_stream(
    context: RequestContext,
    broadcaster: EventBroadcaster,
    *,
    issue_ref: str | None = None,
    after: str | None = None,
) -> AsyncIterator[bytes]:
    """Return the encoded server-sent events that follow the position `after`.

    `issue_ref` excludes the events of other issues. The stream ends when the member's credential is revoked.
    """
    issue_id = (await get_visible_issue(context, issue_ref)).id if issue_ref else None
    return _MemberStream(context, issue_id).iterate_chunks(broadcaster, after)


class _MemberStream:
    def __init__(self, context: RequestContext, issue_id: str | None) -> None:
        self._context = context
        self._issue_id = issue_id
        self._token = context.token
        """None once it is a session that has been deleted."""

    async def iterate_chunks(self, broadcaster: EventBroadcaster, after: str | None) -> AsyncIterator[bytes]:
        context = self._context
        with suppress(TransientError):
            async with aclosing(broadcaster.subscribe(context.directory.id, after)) as subscription:
                async for batches in subscription:
                    await self._adopt_cached_directory()
                    chunk = b"".join([await self._encode_batch(batch) for batch in batches])
                    if self._token is None or not is_token_valid(context.directory, self._token):
                        return
                    if chunk:
                        yield chunk

    async def _adopt_cached_directory(self) -> None:
        """Release the previous snapshot, or each stream could keep a different one in memory."""
        context = self._context
        minimum = (context.directory.id, context.directory.revision)
        directories = await context.dependencies.directories.get_at_min_revision([minimum])
        context.directory = directories.get(context.directory.id, context.directory)

    async def _encode_batch(self, batch: EventBatch) -> bytes:
        if self._issue_id is None and batch.shared_encoding:
            return batch.shared_encoding
        member_id, encoded_events, is_reauthenticated = self._context.actor.author.id, [], False
        for position, event, audience in batch.events:
            if audience is not None and member_id not in audience:
                continue
            if self._issue_id is not None and event.issue_id not in (None, self._issue_id):
                continue
            if event.type in _REAUTHENTICATION_EVENT_TYPES and not is_reauthenticated:
                await self._reload_credential()
                is_reauthenticated = True
            visible_event = _redact_hidden_runtime(event, self._context.directory, member_id)
            encoded_events.append(StreamEvent(position=position, event=visible_event).encode())
        return b"".join(encoded_events)

    async def _reload_credential(self) -> None:
        await self._context.refresh_directory()
        if self._token:
            self._token = await reload_token(self._context.db, self._token)


def _redact_hidden_runtime(event: LiveEvent, directory: Directory, member_id: str) -> LiveEvent:
    """Every member is notified when a runtime changes, because runs wait on it. Its id may be hidden."""
    record = directory.records.get(event.id or "")
    if isinstance(record, Runtime) and not can_see_runtime(directory, record, member_id):
        return LiveEvent(type=event.type)
    return event
