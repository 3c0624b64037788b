"""Stores a failed record and all later records of its key in MongoDB, so that other keys make progress.

A key is replayed when its oldest row has `replay` set.
"""

import hashlib
from collections.abc import Container, Iterable
from datetime import datetime

from pydantic import BaseModel
from pymongo import UpdateOne

from callup_chassis.clock import get_current_time
from callup_chassis.kafka.records import ConsumedRecord
from callup_chassis.mongo.client import Collection, Mongo, WriteOperation
from callup_contracts.base import FrozenModel
from callup_contracts.topics import Topic

PARKED_COLLECTION = "parked"
PREDECESSOR_PARKED_CAUSE = "an earlier record of its key is parked"
_PAGE_SIZE = 100
_ROW_ORDER = {"topic": 1, "key": 1, "place": 1}


class ParkedRow(BaseModel):
    topic: Topic
    key: str
    value: bytes
    partition: int
    offset: int
    place: int
    """The row's position among the rows of its key."""
    parked_at: datetime
    cause: str
    replay: bool


class ParkedKey(FrozenModel):
    """The fields after `count` describe the key's oldest record."""

    topic: Topic
    key: str
    count: int
    replay: bool
    partition: int
    cause: str
    parked_at: datetime


async def summarize_parked_keys(rows: Collection, topics: Iterable[Topic]) -> list[ParkedKey]:
    field_names = ("topic", "key", "replay", "partition", "cause", "parked_at")
    oldest_row_fields = {name: {"$first": f"${name}"} for name in field_names}
    documents = await rows.aggregate(
        [
            {"$match": {"topic": {"$in": list(topics)}}},
            {"$sort": _ROW_ORDER},
            {"$group": {"_id": ["$topic", "$key"], "count": {"$sum": 1}, **oldest_row_fields}},
            {"$unset": "_id"},
        ]
    )
    return [ParkedKey.model_validate(document) for document in documents]


async def create_parked_indexes(rows: Collection) -> None:
    await rows.create_index(_ROW_ORDER)


class ParkedRecordStore:
    """The parked records of one topic in one service's database."""

    def __init__(self, mongo: Mongo, service_name: str, topic: Topic) -> None:
        self.topic = topic
        self.keys: set[str] = set()
        """The parked keys, as of the last `reload_keys`, and those parked here since."""
        self._mongo = mongo
        self._rows = mongo.get_collection(service_name, PARKED_COLLECTION)

    async def create_indexes(self) -> None:
        await create_parked_indexes(self._rows)

    async def is_empty(self) -> bool:
        return not self.keys and await self._rows.find_one({"topic": self.topic}, {"_id": 1}) is None

    async def list_keys(self) -> list[ParkedKey]:
        return await summarize_parked_keys(self._rows, [self.topic])

    async def reload_keys(self, partitions: Container[int]) -> list[str]:
        """Update `self.keys`. Returns the keys in `partitions` that are marked for replay."""
        parked_keys = await self.list_keys()
        self.keys = {parked.key for parked in parked_keys}
        return [parked.key for parked in parked_keys if parked.replay and parked.partition in partitions]

    async def park_records(
        self, records: list[ConsumedRecord], cause: str = PREDECESSOR_PARKED_CAUSE, *, replay: bool = True
    ) -> None:
        """Idempotent. `records` have one key, and `cause` and `replay` apply to the first of them."""
        key = records[0].key
        newest_rows = await self._rows.find(
            {"topic": self.topic, "key": key}, {"place": 1}, sort={"place": -1}, limit=1
        )
        next_position = newest_rows[0]["place"] + 1 if newest_rows else 0
        writes: list[WriteOperation] = []
        for index, record in enumerate(records):
            row = ParkedRow(
                topic=self.topic,
                key=key,
                value=record.value,
                partition=record.partition,
                offset=record.offset,
                place=next_position + index,
                parked_at=get_current_time(),
                cause=cause if index == 0 else PREDECESSOR_PARKED_CAUSE,
                replay=replay or index > 0,
            )
            query, update = {"_id": self._build_row_id(record)}, {"$setOnInsert": row.model_dump()}
            writes.append(UpdateOne(query, update, upsert=True, namespace=self._rows.namespace))
        # Added first, because a commit that raises may still have been applied.
        self.keys.add(key)
        await self._mongo.commit(writes)

    async def load_oldest_records(self, key: str, limit: int = _PAGE_SIZE) -> dict[str, ConsumedRecord]:
        """Return the oldest records of `key` in order, by row id."""
        documents = await self._rows.find({"topic": self.topic, "key": key}, sort={"place": 1}, limit=limit)
        rows = {document["_id"]: ParkedRow.model_validate(document) for document in documents}
        return {
            row_id: ConsumedRecord(key=key, value=row.value, partition=row.partition, offset=row.offset)
            for row_id, row in rows.items()
        }

    async def delete_rows(self, row_ids: list[str]) -> None:
        await self._rows.delete({"_id": {"$in": row_ids}})

    async def mark_replay_failed(self, row_id: str, cause: str) -> None:
        await self._rows.update({"_id": row_id}, {"$set": {"replay": False, "cause": cause}})

    async def request_replay(self, key: str) -> None:
        query = {"topic": self.topic, "key": key, "replay": False}
        await self._rows.update(query, {"$set": {"replay": True}})

    def _build_row_id(self, record: ConsumedRecord) -> str:
        """Offsets restart on a new Kafka cluster, so an offset alone neither identifies nor orders rows."""
        value_hash = hashlib.blake2b(record.value, digest_size=8).hexdigest()
        return f"{self.topic}:{record.partition}:{record.offset}:{value_hash}"
