"""The writes and Kafka records of one MongoDB transaction."""

import os
import time
from typing import Any

from pydantic import BaseModel
from pymongo import DeleteMany, InsertOne, ReplaceOne, UpdateOne

from callup_chassis.kafka.records import ProducerRecord, build_record
from callup_chassis.mongo.client import Collection, WriteOperation
from callup_chassis.mongo.queries import Document
from callup_contracts.messaging.content_keys import get_content_key
from callup_contracts.topics import Topic


class VersionedDocument(BaseModel):
    """A document with optimistic locking. Version 0 has not been stored yet."""

    version: int = 0
    outbox_id: str | None = None
    """The id of the last transaction that wrote the document."""


class Transaction:
    """Collects operations in memory. `Outbox.commit` applies them."""

    def __init__(self) -> None:
        self.id = f"{time.time_ns():016x}{os.urandom(6).hex()}"
        self.writes: list[WriteOperation] = []
        self.records: list[ProducerRecord] = []
        self.content_keys: dict[int, str] = {}
        """By index in `records`. Erasure finds an outbox row by the content keys of its records."""
        self.predecessor_ids: set[str] = set()
        """The outbox rows that must be published before this transaction's records."""
        self.notes: list[Any] = []
        """Stored on the outbox row and not published, for readers of the outbox's change stream."""

    def insert(self, collection: Collection, document: Document) -> None:
        self.writes.append(InsertOne(document, namespace=collection.namespace))

    def update(
        self, collection: Collection, query: Document, update: Document, *, upsert: bool = False
    ) -> None:
        """`query` must have an `_id`. If it matches no document, the commit raises WriteConflictError."""
        hint = _choose_index_hint(query)
        self.writes.append(UpdateOne(query, update, upsert=upsert, hint=hint, namespace=collection.namespace))

    def replace(self, collection: Collection, query: Document, document: Document) -> None:
        """Like `update`, for the whole document."""
        hint = _choose_index_hint(query)
        self.writes.append(ReplaceOne(query, document, hint=hint, namespace=collection.namespace))

    def delete(self, collection: Collection, query: Document) -> None:
        self.writes.append(DeleteMany(query, namespace=collection.namespace))

    def compare_and_set(
        self, collection: Collection, document_id: str, versioned: VersionedDocument, fields: Document
    ) -> None:
        """Set `fields` if the stored version equals `versioned.version`, and increment both.

        This transaction's records are published after those of the document's previous transaction.
        """
        expected_version = versioned.version
        if versioned.outbox_id:
            self.predecessor_ids.add(versioned.outbox_id)
        versioned.version, versioned.outbox_id = expected_version + 1, self.id
        fields |= {"version": versioned.version, "outbox_id": self.id}
        if expected_version:
            self.update(collection, {"_id": document_id, "version": expected_version}, {"$set": fields})
        else:
            self.insert(collection, {**fields, "_id": document_id})

    def publish(self, topic: Topic, key: str, event: BaseModel) -> None:
        if content_key := get_content_key(event):
            self.content_keys[len(self.records)] = content_key
        self.records.append(build_record(topic, key, event))


def parse_transaction_time_ns(transaction_id: str) -> int:
    """Return the Unix time at which a transaction was created. It also accepts an outbox row id."""
    return int(transaction_id[:16], 16)


def _choose_index_hint(query: Document) -> Document | None:
    """A hint skips query planning, a third of an update's cost. A bare `_id` has its own fast path."""
    return {"_id": 1} if len(query) > 1 else None
