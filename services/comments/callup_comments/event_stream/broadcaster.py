"""Broadcasts the outbox's change stream to subscribers. Any replica can, also while Kafka is unavailable.

A position is `RESUME_TOKEN.EVENT_INDEX.ROW_ID` for one event of an outbox row, or `RESUME_TOKEN.~` for the
end of that row.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Container, Iterator
from contextlib import aclosing, suppress

from callup_chassis.errors import TransientError
from callup_chassis.mongo.client import Collection
from callup_chassis.mongo.errors import ChangeStreamHistoryLostError
from callup_chassis.mongo.queries import Document
from callup_chassis.observability.logs import log
from callup_comments.core.unit_of_work import StreamNotification
from callup_comments.event_stream.subscription import (
    MAX_BUFFERED_EVENTS,
    EventBatch,
    StreamEvent,
    Subscription,
)
from callup_contracts.api.event_stream import LiveEvent

_OPEN_TIMEOUT_SECONDS = 5
_REPLAY_TIMEOUT_SECONDS = 10
_MAX_CONCURRENT_REPLAYS = 4
_DELAY_SECONDS_PER_SUBSCRIBER = 0.001
"""The delay between a subscriber's writes, which limits a replica to about 1,000 writes per second."""
_MAX_DELAY_SECONDS = 0.5
_ROW_END_SUFFIX = ".~"
_ROW_PROJECTION = {"notes": 1}


class EventBroadcaster:
    def __init__(self, outbox: Collection) -> None:
        self._outbox = outbox
        self._subscriptions: dict[str, set[Subscription]] = defaultdict(set)
        """By workspace id."""
        self._subscription_count = 0
        self._stream_requested = asyncio.Event()
        self._stream_open = asyncio.Event()
        self._resume_token = ""
        self._replay_slots = asyncio.Semaphore(_MAX_CONCURRENT_REPLAYS)

    async def run(self) -> None:
        """One change stream serves all subscribers, and none is open while there is no subscriber."""
        while True:
            await self._stream_requested.wait()
            try:
                await self._watch_outbox()
            except (TransientError, ChangeStreamHistoryLostError) as error:
                log.warning("live stream broken", cause=str(error))
                self._reset_stream()
                await asyncio.sleep(1)

    def disconnect_all(self) -> None:
        for subscriptions in self._subscriptions.values():
            for subscription in subscriptions:
                subscription.close()

    async def subscribe(self, workspace_id: str, after: str | None) -> AsyncGenerator[list[EventBatch]]:
        """Yield `ready`, then the events since the position `after` or a `reset`, then new events."""
        subscription = Subscription()
        self._subscriptions[workspace_id].add(subscription)
        self._subscription_count += 1
        try:
            self._stream_requested.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stream_open.wait(), _OPEN_TIMEOUT_SECONDS)
            if not self._stream_open.is_set():
                return
            start_position = self._resume_token + _ROW_END_SUFFIX
            # A later `after` is from a replica that is ahead, or is invalid. Duplicate events are harmless.
            ready_position = min(after or start_position, start_position)
            yield [EventBatch([StreamEvent(position=ready_position, event=LiveEvent(type="ready"))])]
            if after and after < start_position:
                missed_events = await self._load_missed_events(workspace_id, after, start_position)
                if missed_events is None:
                    missed_events = [StreamEvent(position=start_position, event=LiveEvent(type="reset"))]
                yield [EventBatch(missed_events)]
            while batches := await subscription.receive_batches():
                yield [batch for batch in batches if batch.events[0].position > start_position]
                delay_seconds = _DELAY_SECONDS_PER_SUBSCRIBER * self._subscription_count
                await asyncio.sleep(min(delay_seconds, _MAX_DELAY_SECONDS))
        finally:
            self._subscription_count -= 1
            self._subscriptions[workspace_id].discard(subscription)
            if not self._subscriptions[workspace_id]:
                del self._subscriptions[workspace_id]

    async def _watch_outbox(self) -> None:
        async with aclosing(self._outbox.watch_inserts(_ROW_PROJECTION, None)) as rows:
            async for resume_token, row in rows:
                self._resume_token = resume_token
                self._stream_open.set()
                self._broadcast_row(row)
                if not self._subscriptions:
                    break
            # Closing suspends. A subscriber that arrives meanwhile must wait for the next change stream.
            self._reset_stream()

    def _reset_stream(self) -> None:
        self._stream_open.clear()
        self._stream_requested.clear()
        self.disconnect_all()

    def _broadcast_row(self, row: Document | None) -> None:
        batches: dict[str, EventBatch] = defaultdict(EventBatch)
        for workspace_id, event in _parse_row_events(self._resume_token, row, self._subscriptions):
            batches[workspace_id].events.append(event)
        for workspace_id, batch in batches.items():
            for subscription in self._subscriptions[workspace_id]:
                subscription.add_batch(batch)

    async def _load_missed_events(
        self, workspace_id: str, after: str, until: str
    ) -> list[StreamEvent] | None:
        """The events between two positions, or None if they are too many or no longer available."""
        resume_token, events = after.partition(".")[0], []
        try:
            async with asyncio.timeout(_REPLAY_TIMEOUT_SECONDS), self._replay_slots:
                # A change stream resumes after a row, of which the subscriber may have received only a part.
                if not after.endswith(_ROW_END_SUFFIX):
                    row = await self._outbox.find_one({"_id": after.rpartition(".")[2]}, _ROW_PROJECTION)
                    if row is None:
                        return None
                    events = [event for _, event in _parse_row_events(resume_token, row, {workspace_id})]
                async with aclosing(self._outbox.watch_inserts(_ROW_PROJECTION, resume_token)) as rows:
                    async for resume_token, row in rows:
                        if resume_token > until:
                            break
                        events += [event for _, event in _parse_row_events(resume_token, row, {workspace_id})]
                        if len(events) > MAX_BUFFERED_EVENTS:
                            return None
                        if resume_token + _ROW_END_SUFFIX >= until:
                            break
        except TransientError, ChangeStreamHistoryLostError, TimeoutError:
            return None
        return [event for event in events if event.position > after]


def _parse_row_events(
    resume_token: str, row: Document | None, workspace_ids: Container[str]
) -> Iterator[tuple[str, StreamEvent]]:
    """Yield the row's events for `workspace_ids`, each with its workspace id."""
    if row is None:
        return
    for index, notification in enumerate(map(StreamNotification._make, row.get("notes", []))):
        if notification.workspace_id in workspace_ids:
            event = LiveEvent(
                type=notification.event_type, issue_id=notification.issue_id, id=notification.subject_id
            )
            position = f"{resume_token}.{index:06d}.{row['_id']}"
            yield (
                notification.workspace_id,
                StreamEvent(position=position, event=event, audience=notification.audience),
            )
