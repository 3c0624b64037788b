"""The documents of a service's `outbox` collection."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

from callup_chassis.kafka.client import MAX_VALUE_BYTES
from callup_chassis.kafka.records import ProducerRecord
from callup_chassis.mongo.client import Collection
from callup_chassis.mongo.queries import Document
from callup_chassis.outbox.transaction import Transaction, parse_transaction_time_ns
from callup_contracts import limits

OUTBOX_COLLECTION = "outbox"
RELAY_PROJECTION: Document = {"after": 1, "records": 1, "traceparents": 1}
"""The fields that are needed to publish a row."""
_ROW_SPLIT_BYTES = 4 * limits.MIB
_RECORD_OVERHEAD_BYTES = 100


@dataclass(slots=True, kw_only=True)
class OutboxRow:
    """A dataclass, because pydantic would validate every record again on each commit.

    A stored row also has `unsent` until it is published, and then `sent_at` and possibly `has_refused_keys`.
    """

    id: str
    predecessor_ids: list[str]
    """Stored as `after`."""
    records: list[ProducerRecord] = field(default_factory=list)
    """Stored as `[topic, key, value]` arrays, with a parallel `traceparents` array if any record has one."""
    size: int = 0
    """The approximate size of `records` in bytes."""
    content_keys: set[str] = field(default_factory=set)
    notes: list[Any] | None = None

    @classmethod
    def from_document(cls, document: Document) -> Self:
        """`document` needs only the fields of RELAY_PROJECTION."""
        traceparents = dict(enumerate(document.get("traceparents", ())))
        return cls(
            id=document["_id"],
            predecessor_ids=document["after"],
            records=[
                ProducerRecord(topic=topic, key=key, value=value, traceparent=traceparents.get(index))
                for index, (topic, key, value) in enumerate(document["records"])
            ],
            size=document.get("size", 0),
            content_keys=set(document.get("content_keys", ())),
            notes=document.get("notes"),
        )

    def to_unsent_document(self) -> Document:
        document: Document = {
            "_id": self.id,
            "after": self.predecessor_ids,
            "records": [(record.topic, record.key, record.value) for record in self.records],
            "unsent": True,
            "size": self.size,
        }
        if self.notes is not None:
            document["notes"] = self.notes
        if self.content_keys:
            document["content_keys"] = list(self.content_keys)
        if any(traceparents := [record.traceparent for record in self.records]):
            document["traceparents"] = traceparents
        return document


@dataclass(frozen=True, kw_only=True)
class UnsentRows:
    count: int
    oldest_created_at: datetime | None


def build_rows(transaction: Transaction) -> list[OutboxRow]:
    """Split the records into a chain of rows below MongoDB's size limit. The last has `transaction.id`."""
    rows = [OutboxRow(id=transaction.id, predecessor_ids=list(transaction.predecessor_ids))]
    for index, record in enumerate(transaction.records):
        # Once stored, such a record would stop every replica that tried to send it.
        if len(record.value) > MAX_VALUE_BYTES:
            raise ValueError(
                f"A record for {record.topic} has {len(record.value)} bytes, which Kafka would refuse."
            )
        if rows[-1].size > _ROW_SPLIT_BYTES:
            rows[-1].id = f"{transaction.id}-{len(rows) - 1}"
            rows.append(OutboxRow(id=transaction.id, predecessor_ids=[rows[-1].id]))
        row = rows[-1]
        row.records.append(record)
        row.size += len(record.value) + _RECORD_OVERHEAD_BYTES
        if index in transaction.content_keys:
            row.content_keys.add(transaction.content_keys[index])
    rows[-1].notes = transaction.notes
    return rows


async def summarize_unsent_rows(rows: Collection) -> UnsentRows:
    group = {"_id": None, "count": {"$sum": 1}, "oldest_id": {"$min": "$_id"}}
    summaries = await rows.without_timeout().aggregate([{"$match": {"unsent": True}}, {"$group": group}])
    if not summaries:
        return UnsentRows(count=0, oldest_created_at=None)
    created_at = datetime.fromtimestamp(parse_transaction_time_ns(summaries[0]["oldest_id"]) / 1e9, UTC)
    return UnsentRows(count=summaries[0]["count"], oldest_created_at=created_at)
