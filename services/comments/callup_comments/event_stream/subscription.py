"""A subscriber's bounded buffer of events, and their encoding as server-sent events."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from sse_starlette import ServerSentEvent

from callup_contracts.api.event_stream import LiveEvent

MAX_BUFFERED_EVENTS = 5000
"""A subscriber with more undelivered events is disconnected. It can resume from its last position."""
_RECONNECT_DELAY_MS = 1000
_SUBSCRIBER_SPECIFIC_TYPES = ("ready", "reset", "directory.updated", "runtime.updated")


class StreamEvent(NamedTuple):
    position: str
    """Sorts in commit order as a string. It is sent as the event's id."""
    event: LiveEvent
    audience: list[str] | None = None
    """The ids of the members who may receive it. None means all."""

    def encode(self) -> bytes:
        retry = _RECONNECT_DELAY_MS if self.event.type == "ready" else None
        return ServerSentEvent(self.event.model_dump_json(), id=self.position, retry=retry).encode()


@dataclass
class EventBatch:
    """Events that are delivered together. All subscribers of a workspace share one instance."""

    events: list[StreamEvent] = field(default_factory=list)

    @cached_property
    def shared_encoding(self) -> bytes | None:
        """None if the encoding depends on the subscriber."""
        if any(
            item.audience is not None or item.event.type in _SUBSCRIBER_SPECIFIC_TYPES for item in self.events
        ):
            return None
        return b"".join(item.encode() for item in self.events)


class Subscription:
    def __init__(self) -> None:
        self._batches: list[EventBatch] = []
        self._event_count = 0
        self._is_closed = False
        self._changed = asyncio.Event()

    def add_batch(self, batch: EventBatch) -> None:
        if self._event_count > MAX_BUFFERED_EVENTS:
            self.close()
        elif not self._is_closed:
            self._batches.append(batch)
            self._event_count += len(batch.events)
            self._changed.set()

    def close(self) -> None:
        self._is_closed = True
        self._changed.set()

    async def receive_batches(self) -> list[EventBatch]:
        """Wait for batches. Returns an empty list once the subscription is closed and its buffer is empty."""
        if not self._is_closed:
            await self._changed.wait()
        self._changed.clear()
        batches, self._batches, self._event_count = self._batches, [], 0
        return batches
