"""Loads a backup's records into empty databases. These functions block."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import bson
from bson.raw_bson import RawBSONDocument
from pymongo import DeleteOne, IndexModel, ReplaceOne
from pymongo.collection import Collection

from callup_chassis.clock import get_current_time
from callup_chassis.errors import ConfigurationError
from callup_chassis.mongo import data_format
from callup_chassis.mongo.queries import Document
from callup_chassis.outbox.relay import MARK_UNSENT_UPDATE
from callup_chassis.settings import Settings
from callup_ops.databases import DATABASE_NAMES, Client, get_database, open_client
from callup_ops.event_sequences import advance_sequences
from callup_ops.retention import LOG_TTL_INDEXES, SECONDS_PER_DAY

_BATCH_SIZE = 100


@dataclass(frozen=True, kw_only=True)
class _IndexSpec:
    database_name: str
    collection_name: str
    options: Document


def load_backup(settings: Settings, records: Iterator[RawBSONDocument]) -> int:
    """Returns the document count. The data stays marked `restoring`, so no service starts on it."""
    with open_client(settings) as client:
        _prepare_empty_databases(client, settings)
        document_count, indexes = _load_records(client, settings, records)
        # Before the indexes exist: the TTL index would delete the rows of an old backup.
        for name in DATABASE_NAMES:
            get_database(client, settings, name).outbox.update_many({}, MARK_UNSENT_UPDATE)
        for index in indexes:
            _create_index(client, settings, index)
        comments, restored_at = get_database(client, settings, "comments"), get_current_time()
        advance_sequences(comments, restored_at)
        comments.directory.update_many({"kind": "workspace"}, {"$set": {"paused_at": restored_at}})
    return document_count


def _prepare_empty_databases(client: Client, settings: Settings) -> None:
    """Only the data of an interrupted restore is ever dropped."""
    states = get_database(client, settings, data_format.DATABASE)[data_format.COLLECTION]
    databases = [get_database(client, settings, name) for name in DATABASE_NAMES]
    collections = [database[name] for database in databases for name in database.list_collection_names()]
    collections = [collection for collection in collections if collection != states]
    if not states.find_one({"restoring": True}):
        for collection in collections:
            if collection.find_one():
                raise ConfigurationError(
                    f"A restore needs empty databases, and {collection.full_name} holds data."
                )
    states.replace_one(data_format.FORMAT_DOCUMENT_FILTER, {"restoring": True}, upsert=True)
    for collection in collections:
        collection.drop()


def _load_records(
    client: Client, settings: Settings, records: Iterator[RawBSONDocument]
) -> tuple[int, list[_IndexSpec]]:
    document_count, expected_count = 0, None
    indexes: list[_IndexSpec] = []
    collection: Collection[Any]
    for record_type, group in itertools.groupby(records, lambda record: next(iter(record))):
        for batch in itertools.batched(group, _BATCH_SIZE, strict=False):
            match record_type:
                case "database":
                    for record in (bson.decode(raw_record.raw) for raw_record in batch):
                        database_name, name = record["database"], record["collection"]
                        collection = get_database(client, settings, database_name)[name]
                        indexes += [
                            _IndexSpec(database_name=database_name, collection_name=name, options=options)
                            for options in record["indexes"]
                        ]
                case "doc":
                    collection.insert_many([record["doc"] for record in batch])
                    document_count += len(batch)
                case "changed_id":
                    collection.bulk_write([_build_change(record) for record in batch])
                case "end":
                    expected_count = batch[0]["end"]
    if document_count != expected_count:
        raise ConfigurationError("The backup is cut short. Restore another.")
    return document_count, indexes


def _build_change(record: RawBSONDocument) -> DeleteOne | ReplaceOne[Any]:
    query = {"_id": record["changed_id"]}
    return DeleteOne(query) if record["value"] is None else ReplaceOne(query, record["value"], upsert=True)


def _create_index(client: Client, settings: Settings, index: _IndexSpec) -> None:
    options = dict(index.options)
    # A longer CALLUP_LOG_DAYS must apply before the backup's own lifetime can delete anything.
    if settings.log_days and LOG_TTL_INDEXES.get(index.collection_name) == options["name"]:
        options["expireAfterSeconds"] = settings.log_days * SECONDS_PER_DAY
    collection = get_database(client, settings, index.database_name)[index.collection_name]
    collection.create_indexes([IndexModel(options.pop("key"), **options)])
