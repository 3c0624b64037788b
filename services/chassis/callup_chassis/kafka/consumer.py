"""At-least-once batch consumption in a consumer group. An offset is committed after its batch is durable."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from aiokafka import ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError
from pydantic import TypeAdapter, ValidationError

from callup_chassis.errors import TransientError, WriteConflictError
from callup_chassis.kafka.aiokafka_internals import clear_static_membership, raise_if_consumer_failed
from callup_chassis.kafka.client import Kafka, RecordRefusedError
from callup_chassis.kafka.dead_letters import build_dead_letter, describe_validation_error
from callup_chassis.kafka.parking import ParkedRecordStore
from callup_chassis.kafka.polling import RAW_SUBSCRIBER_OPTIONS, poll_batch
from callup_chassis.kafka.records import ConsumedRecord
from callup_chassis.observability.logs import log
from callup_chassis.retry import retry_call
from callup_contracts import limits
from callup_contracts.topics import Topic

_MAX_BATCH_BYTES = 4 * limits.MIB
_CONFLICT_TIMEOUT_SECONDS = 8
"""A key that conflicts for this long is parked. Aborting an abandoned transaction takes less time."""
_MAX_CONFLICTS_BEFORE_SPLIT = 2
_CONFLICT_CAUSE = "Conflict"
_MAINTENANCE_INTERVAL_SECONDS = 1
_OFFSET_COMMIT_TIMEOUT_SECONDS = 3
_DRAIN_TIMEOUT_SECONDS = 5
_LEAVE_GROUP_TIMEOUT_SECONDS = 1


class _PartitionsRevokedError(Exception):
    """The partitions were revoked while a batch was being retried. Their next owner processes it."""


@dataclass(frozen=True, kw_only=True)
class _KeyOutcome:
    processed_count: int
    failure_cause: str | None = None
    """Why the record at index `processed_count` failed, or None if all records were processed."""


class BatchConsumer[Event](ConsumerRebalanceListener):  # type: ignore[misc]
    """One member of a service's consumer group.

    `handle_events` receives each key's events in order, possibly more than once, and returns when their
    effects are durable. A TransientError retries the batch. Any other exception parks the failing key.
    A key with persistent write conflicts is parked too, and is replayed automatically.
    """

    def __init__(
        self,
        kafka: Kafka,
        parked_records: ParkedRecordStore,
        topic: Topic,
        event_adapter: TypeAdapter[Event],
        handle_events: Callable[[list[Event]], Awaitable[None]],
        *,
        group_id: str,
        instance_id: str | None,
        linger_seconds: float,
    ) -> None:
        self.partitions: set[int] = set()
        self.lock = asyncio.Lock()
        """Held while a batch is processed, and acquired before partitions are released."""
        self._kafka = kafka
        self._parked_records = parked_records
        self._topic = topic
        self._event_adapter = event_adapter
        self._handle_events = handle_events
        self._linger_seconds = linger_seconds
        self._is_paused = True
        self._is_stopped = False
        self._are_parked_keys_stale = True
        self._processed_offsets: dict[int, int] = {}
        self._committed_offsets: dict[int, int] = {}
        self._fatal_error: Exception | None = None
        self._subscriber = kafka.broker.subscriber(
            kafka.topic_names[topic],
            group_id=group_id,
            group_instance_id=instance_id,
            auto_offset_reset="earliest",
            heartbeat_interval_ms=500,
            rebalance_timeout_ms=30_000,
            fetch_max_bytes=_MAX_BATCH_BYTES,
            listener=self,
            **RAW_SUBSCRIBER_OPTIONS,
        )
        self._subscriber(self._consume_batch)

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self.partitions = {topic_partition.partition for topic_partition in assigned}
        self._is_paused = self._is_stopped
        self._are_parked_keys_stale = True

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        # A poll blocks during a rebalance, so `_consume_batch` must not poll while it holds the lock.
        self._is_paused = True
        async with self.lock:
            await self._commit_offsets()
            self._processed_offsets, self._committed_offsets = {}, {}
            self.partitions = set()

    def owns_key(self, key: str) -> bool:
        """Whether the partition of `key` is assigned to this member, and `key` is not parked."""
        return self._kafka.get_partition(key) in self.partitions and key not in self._parked_records.keys

    async def run(self) -> None:
        """Commit offsets and replay parked keys periodically. Raises if consumption has failed."""
        await self._parked_records.create_indexes()
        while True:
            await asyncio.sleep(_MAINTENANCE_INTERVAL_SECONDS)
            if self._fatal_error:
                raise self._fatal_error
            if self._subscriber.consumer and not self._is_stopped:
                raise_if_consumer_failed(self._subscriber.consumer)
            await self._commit_offsets()
            with suppress(TransientError):
                await self._replay_parked_keys()

    async def stop(self) -> None:
        self._is_stopped = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self.on_partitions_revoked(set()), _DRAIN_TIMEOUT_SECONDS)
        if consumer := self._subscriber.consumer:
            clear_static_membership(consumer)
            # Leaving the group reassigns the partitions at once. It blocks while no broker is reachable.
            stop_task = asyncio.ensure_future(self._subscriber.stop())
            await asyncio.wait([stop_task], timeout=_LEAVE_GROUP_TIMEOUT_SECONDS)

    async def _consume_batch(self, first_record: ConsumerRecord) -> None:
        async with self.lock:
            try:
                if self._linger_seconds and not self._is_paused:
                    await asyncio.sleep(self._linger_seconds)
                if self._is_paused:
                    return
                for records in _split_by_size(await poll_batch(self._subscriber.consumer, first_record)):
                    await self._process_with_retries(records)
                    self._processed_offsets |= {record.partition: record.offset + 1 for record in records}
            except _PartitionsRevokedError:
                pass
            except Exception as error:
                # FastStream would log the error and continue, which would skip the polled records.
                self._is_paused = self._is_stopped = True
                self._fatal_error = error

    async def _process_with_retries(self, records: list[ConsumedRecord]) -> None:
        conflict_count = 0
        conflict_deadline = time.monotonic() + _CONFLICT_TIMEOUT_SECONDS

        async def attempt_batch() -> None:
            nonlocal conflict_count, conflict_deadline
            try:
                await self._process_or_park(records, park_on_conflict=time.monotonic() >= conflict_deadline)
            except TransientError as error:
                if isinstance(error, WriteConflictError):
                    conflict_count += 1
                else:
                    log.warning("batch will be retried", topic=self._topic, cause=str(error))
                    conflict_deadline = time.monotonic() + _CONFLICT_TIMEOUT_SECONDS
                if self._is_paused:
                    raise _PartitionsRevokedError from None
                if (
                    conflict_count <= _MAX_CONFLICTS_BEFORE_SPLIT
                    or len(groups := _group_by_key(records)) == 1
                ):
                    raise
            else:
                return
            # Under contention, a batch with many keys can conflict forever while smaller ones commit.
            for half in (groups[::2], groups[1::2]):
                await self._process_with_retries([record for group in half for record in group])

        await retry_call(attempt_batch, retry_on=TransientError)

    async def _process_or_park(self, records: list[ConsumedRecord], *, park_on_conflict: bool) -> None:
        if self._are_parked_keys_stale:
            await self._parked_records.reload_keys(self.partitions)
            self._are_parked_keys_stale = False
        if parked_keys := self._parked_records.keys:
            for group in _group_by_key([record for record in records if record.key in parked_keys]):
                await self._parked_records.park_records(group)
            records = [record for record in records if record.key not in parked_keys]
        try:
            if await self._try_process(records) is None:
                return
        except WriteConflictError:
            if not park_on_conflict or len(_group_by_key(records)) > 1:
                raise
            await self._park_key(records, _CONFLICT_CAUSE, replay=True)
            return
        for group in _group_by_key(records):
            outcome = await self._process_until_failure(group)
            if outcome.failure_cause:
                await self._park_key(group[outcome.processed_count :], outcome.failure_cause, replay=False)

    async def _park_key(self, records: list[ConsumedRecord], cause: str, *, replay: bool) -> None:
        await self._parked_records.park_records(records, cause, replay=replay)
        log.error("key parked", topic=self._topic, key=records[0].key[:100], cause=cause)

    async def _process_until_failure(self, records: list[ConsumedRecord]) -> _KeyOutcome:
        """Process the `records` of one key, and find the first failing record by bisection."""
        cause = await self._try_process(records)
        if cause is None:
            return _KeyOutcome(processed_count=len(records))
        if len(records) == 1:
            return _KeyOutcome(processed_count=0, failure_cause=cause)
        middle = len(records) // 2
        outcome = await self._process_until_failure(records[:middle])
        if outcome.failure_cause:
            return outcome
        outcome = await self._process_until_failure(records[middle:])
        return _KeyOutcome(
            processed_count=middle + outcome.processed_count, failure_cause=outcome.failure_cause
        )

    async def _try_process(self, records: list[ConsumedRecord]) -> str | None:
        """Handle the valid `records` and dead-letter the others. Returns the cause of a permanent failure."""
        events, dead_letters = [], []
        try:
            for record in records:
                try:
                    events.append(self._event_adapter.validate_json(record.value))
                except ValidationError as error:
                    cause = describe_validation_error(error)
                    dead_letters.append(build_dead_letter(self._topic, record, cause))
            if events:
                await self._handle_events(events)
        except TransientError:
            raise
        except Exception as error:
            log.exception("batch handler failed", topic=self._topic)
            return type(error).__name__
        if dead_letters:
            try:
                await self._kafka.publish(dead_letters)
            except RecordRefusedError as error:
                return str(error)
            log.error("records dead-lettered", topic=self._topic, count=len(dead_letters))
        return None

    async def _replay_parked_keys(self) -> None:
        if await self._parked_records.is_empty():
            return
        # Without the lock, the reload could drop a key that is parked during its query.
        async with self.lock:
            replayable_keys = await self._parked_records.reload_keys(self.partitions)
        for key in replayable_keys:
            with suppress(WriteConflictError):
                while await self._replay_next_page(key):
                    pass

    async def _replay_next_page(self, key: str) -> bool:
        """Returns whether to continue. The lock is released between pages, so other keys make progress."""
        async with self.lock:
            records_by_row_id = await self._parked_records.load_oldest_records(key)
            if not records_by_row_id:
                self._parked_records.keys.discard(key)
                return False
            row_ids, records = list(records_by_row_id), list(records_by_row_id.values())
            if self._is_paused or records[0].partition not in self.partitions:
                return False
            outcome = await self._process_until_failure(_split_by_size(records)[0])
            await self._parked_records.delete_rows(row_ids[: outcome.processed_count])
            if outcome.failure_cause:
                failed_row_id = row_ids[outcome.processed_count]
                await self._parked_records.mark_replay_failed(failed_row_id, outcome.failure_cause)
            return outcome.failure_cause is None

    async def _commit_offsets(self) -> None:
        """A failed commit is retried by the next call. Until then, a new owner only reprocesses records."""
        # A revocation during the commit replaces the dictionary, and the new one must stay empty.
        committed_offsets, consumer = self._committed_offsets, self._subscriber.consumer
        new_offsets = dict(self._processed_offsets.items() - committed_offsets.items())
        if new_offsets and consumer:
            topic_name = self._kafka.topic_names[self._topic]
            offsets = {TopicPartition(topic_name, index): offset for index, offset in new_offsets.items()}
            try:
                await asyncio.wait_for(consumer.commit(offsets), _OFFSET_COMMIT_TIMEOUT_SECONDS)
                committed_offsets |= new_offsets
            except (KafkaError, TimeoutError) as error:
                log.warning("offsets not committed", topic=self._topic, cause=type(error).__name__)


def _group_by_key(records: list[ConsumedRecord]) -> list[list[ConsumedRecord]]:
    records_by_key: dict[str, list[ConsumedRecord]] = defaultdict(list)
    for record in records:
        records_by_key[record.key].append(record)
    return list(records_by_key.values())


def _split_by_size(records: list[ConsumedRecord]) -> list[list[ConsumedRecord]]:
    """Split `records` into batches that each fit in one transaction."""
    batches: list[list[ConsumedRecord]] = [[]]
    batch_bytes = 0
    for record in records:
        if batch_bytes > _MAX_BATCH_BYTES:
            batches.append([])
            batch_bytes = 0
        batches[-1].append(record)
        batch_bytes += len(record.value)
    return batches
