"""Outbox records that Kafka refused. They are parked with all later records of their key, and retried."""

import random

from callup_chassis.kafka.client import Kafka, RecordRefusedError
from callup_chassis.kafka.parking import (
    PARKED_COLLECTION,
    PREDECESSOR_PARKED_CAUSE,
    ParkedKey,
    ParkedRecordStore,
    create_parked_indexes,
    summarize_parked_keys,
)
from callup_chassis.kafka.records import ConsumedRecord, ProducerRecord
from callup_chassis.mongo.client import Mongo
from callup_chassis.observability.logs import log
from callup_chassis.outbox.rows import OutboxRow
from callup_chassis.outbox.transaction import parse_transaction_time_ns
from callup_contracts.topics import TOPICS, Topic
from callup_contracts.topology import TOPIC_CONSUMERS

_MAX_REFUSALS_PER_ROUND = 10
_RETRY_PAGE_SIZE = 10


class RefusedRecordStore:
    """Shares the `parked` collection with the service's consumers, and uses the topics that they do not."""

    def __init__(self, mongo: Mongo, kafka: Kafka, service_name: str) -> None:
        self.keys: set[tuple[Topic, str]] = set()
        """Each parked topic and key. A record with one of them must be parked, not sent."""
        self._kafka = kafka
        self._rows = mongo.get_collection(service_name, PARKED_COLLECTION)
        self._stores = {
            topic: ParkedRecordStore(mongo, service_name, topic)
            for topic in TOPICS
            if TOPIC_CONSUMERS.get(topic) != service_name
        }

    async def initialize_storage(self) -> None:
        await create_parked_indexes(self._rows)
        self.keys = await self.load_keys()

    async def list_keys(self) -> list[ParkedKey]:
        return await summarize_parked_keys(self._rows, self._stores)

    async def load_keys(self) -> set[tuple[Topic, str]]:
        group = {"$group": {"_id": {"topic": "$topic", "key": "$key"}}}
        documents = await self._rows.aggregate([{"$match": {"topic": {"$in": list(self._stores)}}}, group])
        return {(document["_id"]["topic"], document["_id"]["key"]) for document in documents}

    async def park_blocked_records(self, row: OutboxRow) -> list[ProducerRecord]:
        """Park the records of `row` whose key is parked, and return the others."""
        remaining_records = []
        for index, record in enumerate(row.records):
            if (record.topic, record.key) in self.keys:
                await self._park_record(row, index, PREDECESSOR_PARKED_CAUSE)
            else:
                remaining_records.append(record)
        return remaining_records

    async def publish_or_park(self, row: OutboxRow) -> None:
        """Publish one record at a time, because Kafka refuses a whole batch without naming the record."""
        for index, record in enumerate(row.records):
            if (record.topic, record.key) in self.keys:
                await self._park_record(row, index, PREDECESSOR_PARKED_CAUSE)
                continue
            try:
                await self._kafka.publish([record])
            except RecordRefusedError as error:
                cause = f"{error} The record has {len(record.value)} bytes."
                await self._park_record(row, index, cause)
                log.error("refused record parked", topic=record.topic, key=record.key, cause=cause)

    async def retry_records(self) -> None:
        """Any replica may do this: each publishes a key's records in order, and duplicates are allowed."""
        refusal_count = 0
        # In random order, so that keys that are still refused do not starve the others.
        for topic, key in random.sample(list(self.keys), len(self.keys)):
            store = self._stores[topic]
            try:
                while records_by_row_id := await store.load_oldest_records(key, _RETRY_PAGE_SIZE):
                    for row_id, record in records_by_row_id.items():
                        await self._kafka.publish([ProducerRecord(topic=topic, key=key, value=record.value)])
                        await store.delete_rows([row_id])
            except RecordRefusedError:
                refusal_count += 1
                if refusal_count == _MAX_REFUSALS_PER_ROUND:
                    return

    async def _park_record(self, row: OutboxRow, index: int, cause: str) -> None:
        record = row.records[index]
        parked_record = ConsumedRecord(
            key=record.key,
            value=record.value,
            partition=self._kafka.get_partition(record.key),
            # The record has no offset. A number derived from its outbox row makes parking idempotent.
            offset=parse_transaction_time_ns(row.id) + index,
        )
        self.keys.add((record.topic, record.key))
        await self._stores[record.topic].park_records([parked_record], cause)
