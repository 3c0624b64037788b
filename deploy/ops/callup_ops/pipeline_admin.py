"""Inspects and repairs the pipeline across all services: lag, outboxes, dead letters and parked keys.

Consumers are idempotent, so every repair is safe to repeat.
"""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime

from aiokafka.errors import KafkaError
from pydantic import ValidationError

from callup_chassis.errors import TransientError
from callup_chassis.http.problems import build_invalid_error, build_not_found_error
from callup_chassis.kafka.dead_letters import DeadLetter, build_dead_letter
from callup_chassis.kafka.offsets import KAFKA_TIMEOUT_SECONDS, open_reader, read_consumer_lag
from callup_chassis.kafka.parking import ParkedKey, ParkedRecordStore
from callup_chassis.kafka.records import ConsumedRecord, ProducerRecord
from callup_chassis.mongo.client import Collection
from callup_chassis.mongo.queries import NON_EMPTY_STRING
from callup_chassis.outbox.refused_records import RefusedRecordStore
from callup_chassis.outbox.relay import MARK_UNSENT_UPDATE
from callup_chassis.outbox.rows import OUTBOX_COLLECTION, summarize_unsent_rows
from callup_chassis.service import Service
from callup_contracts.base import FrozenModel
from callup_contracts.topics import Topic
from callup_contracts.topology import TOPIC_CONSUMERS

_SERVICES_WITH_OUTBOX = ("comments", "router", "scheduler")
_REPLAY_MARKER_TTL_SECONDS = 31 * 24 * 3600
"""Longer than the retention of `dead-letters`."""
_REPUBLISH_PAGE_SIZE = 1000


class ConsumerLag(FrozenModel):
    topic: Topic
    service: str
    records: int
    by_partition: list[int]


class OutboxBacklog(FrozenModel):
    service: str
    commits: int
    since: datetime | None


class RefusedKey(FrozenModel):
    """`cause` and `parked_at` describe the key's oldest record."""

    service: str
    count: int
    topic: Topic
    key: str
    cause: str
    parked_at: datetime


class TriggerGap(FrozenModel):
    issue_id: str
    missing_number: int
    since: datetime


@dataclass(frozen=True, kw_only=True)
class DeadLetterEntry:
    id: str
    at: datetime
    replayed: bool
    content: DeadLetter


class PipelineAdmin:
    def __init__(self, service: Service) -> None:
        self._kafka = service.kafka
        self._mongo = service.mongo
        self._replay_markers = service.mongo.get_collection("operator", "replayed")

    async def get_consumer_lag(self) -> list[ConsumerLag]:
        return [
            ConsumerLag(topic=topic, service=TOPIC_CONSUMERS[topic], records=sum(lags), by_partition=lags)
            for topic, lags in (await read_consumer_lag(self._kafka)).items()
        ]

    async def get_outbox_backlog(self) -> list[OutboxBacklog]:
        """Return, for each service, the outbox rows that Kafka has not acknowledged."""
        backlogs = []
        for name in _SERVICES_WITH_OUTBOX:
            unsent = await summarize_unsent_rows(self._get_outbox_rows(name))
            backlogs.append(OutboxBacklog(service=name, commits=unsent.count, since=unsent.oldest_created_at))
        return backlogs

    async def list_refused_keys(self) -> list[RefusedKey]:
        """Return the keys whose records are parked because Kafka refused one."""
        return [
            RefusedKey(
                service=name,
                count=parked.count,
                topic=parked.topic,
                key=parked.key,
                cause=parked.cause,
                parked_at=parked.parked_at,
            )
            for name in _SERVICES_WITH_OUTBOX
            for parked in await RefusedRecordStore(self._mongo, self._kafka, name).list_keys()
        ]

    async def list_trigger_gaps(self) -> list[TriggerGap]:
        """Return the issues with a trigger that Kafka lost and that is not republished yet."""
        gaps = await self._mongo.get_collection("comments", "trigger_gaps").find({"_id": NON_EMPTY_STRING})
        return [
            TriggerGap(issue_id=gap["_id"], missing_number=gap["missing_number"], since=gap["detected_at"])
            for gap in gaps
        ]

    async def republish_outbox_rows(self, since: datetime) -> int:
        """Mark the rows sent since `since` as unsent, so their services republish them. Returns the count."""
        row_count = 0
        for rows in map(self._get_outbox_rows, _SERVICES_WITH_OUTBOX):
            # The upper bound excludes rows that are sent again during this loop, which get a later `sent_at`.
            newest = await rows.find(
                {"sent_at": {"$gte": since}}, {"sent_at": 1}, sort={"sent_at": -1}, limit=1
            )
            query = {"sent_at": {"$gte": since, "$lte": newest[0]["sent_at"] if newest else since}}
            # Paging keeps each update within the socket timeout.
            while page := await rows.find(query, {"_id": 1}, sort={"sent_at": 1}, limit=_REPUBLISH_PAGE_SIZE):
                row_ids = [row["_id"] for row in page]
                row_count += await rows.update({"_id": {"$in": row_ids}}, MARK_UNSENT_UPDATE)
        return row_count

    async def iterate_dead_letters(self) -> AsyncIterator[DeadLetterEntry]:
        """Yield the dead letters, oldest first within each partition."""
        replayed_ids = {marker["_id"] for marker in await self._replay_markers.find({})}
        async with open_reader(self._kafka) as reader:
            partitions = self._kafka.list_partitions("dead-letters")
            reader.assign(partitions)
            end_offsets = await asyncio.wait_for(reader.end_offsets(partitions), KAFKA_TIMEOUT_SECONDS)
            for partition in partitions:
                end_offset = end_offsets[partition]
                while await asyncio.wait_for(reader.position(partition), KAFKA_TIMEOUT_SECONDS) < end_offset:
                    record = await asyncio.wait_for(reader.getone(partition), KAFKA_TIMEOUT_SECONDS)
                    try:
                        content = DeadLetter.model_validate_json(record.value or b"")
                    except ValidationError:
                        continue
                    # Offsets restart on a new Kafka cluster. The timestamp keeps the ids distinct.
                    entry_id = f"{record.partition}-{record.offset}-{record.timestamp % 16**6:06x}"
                    yield DeadLetterEntry(
                        id=entry_id,
                        at=datetime.fromtimestamp(record.timestamp / 1000, UTC),
                        replayed=entry_id in replayed_ids,
                        content=content,
                    )

    async def get_dead_letters(self, entry_ids: list[str]) -> list[DeadLetterEntry]:
        """Raises ProblemError if one of `entry_ids` does not exist."""
        normalized_ids = dict.fromkeys(entry_id.strip().lower() for entry_id in entry_ids)
        entries = {
            entry.id: entry async for entry in self.iterate_dead_letters() if entry.id in normalized_ids
        }
        if missing_ids := [entry_id for entry_id in normalized_ids if entry_id not in entries]:
            raise build_not_found_error("dead letter", missing_ids[0])
        return list(entries.values())

    async def replay_dead_letter(self, entry: DeadLetterEntry) -> None:
        """Publish the record to its original topic. If it is still invalid, it becomes a new dead letter."""
        content = entry.content
        if content.cut:
            raise build_invalid_error(f"The dead letter {entry.id} was truncated, so it cannot be replayed.")
        await self._publish_record(ProducerRecord(topic=content.topic, key=content.key, value=content.value))
        await self._replay_markers.create_index({"at": 1}, expireAfterSeconds=_REPLAY_MARKER_TTL_SECONDS)
        await self._replay_markers.upsert({"_id": entry.id}, {"$currentDate": {"at": True}})

    async def list_parked_keys(self) -> list[ParkedKey]:
        return [
            parked for topic in TOPIC_CONSUMERS for parked in await self._get_parked_store(topic).list_keys()
        ]

    async def list_parked_records(self, topic: Topic, key: str, limit: int) -> dict[str, ConsumedRecord]:
        """Return the oldest records of `key` by row id. Raises ProblemError if `key` is not parked."""
        if records := await self._get_parked_store(topic).load_oldest_records(key, limit):
            return records
        raise build_not_found_error(f"key parked on {topic} as", key)

    async def replay_key(self, topic: Topic, key: str) -> None:
        await self.list_parked_records(topic, key, limit=1)
        await self._get_parked_store(topic).request_replay(key)

    async def skip_parked_record(self, topic: Topic, key: str) -> None:
        """Move the oldest parked record of `key` to `dead-letters`, which unblocks the later records."""
        [(row_id, record)] = (await self.list_parked_records(topic, key, limit=1)).items()
        await self._publish_record(build_dead_letter(topic, record, "skipped by an operator"))
        await self._get_parked_store(topic).delete_rows([row_id])

    async def _publish_record(self, record: ProducerRecord) -> None:
        await self._kafka.connect()
        try:
            await asyncio.wait_for(self._kafka.publish([record]), KAFKA_TIMEOUT_SECONDS)
        except (KafkaError, TimeoutError) as error:
            raise TransientError(f"Kafka did not acknowledge the record ({type(error).__name__}).") from None

    def _get_parked_store(self, topic: Topic) -> ParkedRecordStore:
        return ParkedRecordStore(self._mongo, TOPIC_CONSUMERS[topic], topic)

    def _get_outbox_rows(self, service_name: str) -> Collection:
        return self._mongo.get_collection(service_name, OUTBOX_COLLECTION)
