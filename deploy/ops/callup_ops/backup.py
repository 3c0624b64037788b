"""Writes a point-in-time backup of all databases while the services run. These functions block.

MongoDB keeps a snapshot for only `minSnapshotHistoryWindowInSeconds`, so the collections are copied without
one. Change streams then name the documents that changed meanwhile, and only those are read from a snapshot.
Kafka needs no backup, because the outboxes hold every record in flight.
"""

import gzip
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import bson
from bson import Timestamp
from pymongo.client_session import ClientSession
from pymongo.database import Database
from pymongo.errors import OperationFailure

from callup_chassis.auth import keyring
from callup_chassis.errors import ConfigurationError, TransientError
from callup_chassis.mongo import data_format
from callup_chassis.mongo.client import Mongo
from callup_chassis.mongo.queries import Document
from callup_chassis.settings import Settings
from callup_ops.backup_format import RAW_DOCUMENTS, BackupHeader
from callup_ops.databases import DATABASE_NAMES, get_database, open_client

_SNAPSHOT_TOO_OLD = 239
_MAX_SNAPSHOT_ATTEMPTS = 10
_CHANGE_BATCH_SIZE = 1000
_DOCUMENT_OPERATIONS = ("insert", "update", "replace", "delete")


@dataclass(frozen=True, kw_only=True)
class BackupResult:
    document_count: int
    key_ids: list[str]


async def check_and_write_backup(settings: Settings, target: IO[bytes]) -> BackupResult:
    """Like `write_backup`, but it first diagnoses a wrong `CALLUP_MONGO_URL`."""
    mongo = Mongo(settings, "operator")
    try:
        await mongo.check_server()
    finally:
        mongo.close()
    return write_backup(settings, target)


def write_backup(settings: Settings, target: IO[bytes]) -> BackupResult:
    """It also accepts data of an older format, so that a backup can precede the migration."""
    with (
        open_client(settings) as client,
        client.start_session(causal_consistency=True) as session,
        gzip.GzipFile("", "wb", 1, target) as stream,
    ):
        databases = {name: get_database(client, settings, name) for name in DATABASE_NAMES}
        return _BackupWriter(databases, session, stream).write_records()


class _BackupWriter:
    def __init__(
        self, databases: dict[str, Database[Any]], session: ClientSession, stream: gzip.GzipFile
    ) -> None:
        self._databases, self._session, self._stream = databases, session, stream

    def write_records(self) -> BackupResult:
        start_time, header = self._read_committed_time(), self._read_header()
        self._write_record(header.model_dump())
        document_count = self._copy_collections()
        self._copy_until_snapshot(start_time)
        if self._read_header() != header:
            raise TransientError("A migration or key rotation ran during the backup. Run the backup again.")
        self._write_record({"end": document_count})
        return BackupResult(document_count=document_count, key_ids=header.key_ids)

    def _read_header(self) -> BackupHeader:
        states = self._databases[data_format.DATABASE][data_format.COLLECTION]
        state = data_format.FormatState.model_validate(
            states.find_one(data_format.FORMAT_DOCUMENT_FILTER, session=self._session) or {}
        )
        data_format.reject_newer_format("The stored data", state.version)
        if state.restoring or state.migrating:
            raise ConfigurationError(
                "A restore or migration has not finished. Finish it before taking a backup."
            )
        keyrings = self._databases[keyring.DATABASE][keyring.COLLECTION]
        stored_keyring = keyrings.find_one({"_id": keyring.DOCUMENT_ID}, session=self._session)
        return BackupHeader(
            callup_backup=state.version,
            completed_migrations=state.completed_migrations,
            key_ids=keyring.list_required_key_ids(stored_keyring),
        )

    def _read_committed_time(self) -> Timestamp:
        """A majority-committed time that is not before any earlier read of this session."""
        self._databases[data_format.DATABASE][data_format.COLLECTION].find_one(session=self._session)
        assert self._session.operation_time
        return self._session.operation_time

    def _copy_collections(self) -> int:
        document_count = 0
        for database_name, database in self._databases.items():
            for name in sorted(database.list_collection_names()):
                if not _is_backed_up(database_name, name):
                    continue
                indexes = [index for index in database[name].list_indexes() if index["name"] != "_id_"]
                self._write_record({"database": database_name, "collection": name, "indexes": indexes})
                # In `_id` order, a document that is deleted and inserted again cannot be returned twice.
                collection = database.get_collection(name, RAW_DOCUMENTS)
                for document in collection.find(sort={"_id": 1}, session=self._session):
                    self._write_record({"doc": document})
                    document_count += 1
        return document_count

    def _copy_until_snapshot(self, start_time: Timestamp) -> None:
        for _ in range(_MAX_SNAPSHOT_ATTEMPTS):
            # Catching up first leaves few changes for the snapshot read, which has a time limit.
            start_time = self._copy_changes(start_time, from_snapshot=False)
            try:
                self._copy_changes(start_time, from_snapshot=True)
            except OperationFailure as error:
                if error.code != _SNAPSHOT_TOO_OLD:
                    raise
            else:
                return
        raise TransientError(
            "Documents change faster than the backup can write them. Use a faster destination."
        )

    def _copy_changes(self, start_time: Timestamp, *, from_snapshot: bool) -> Timestamp:
        """Write every document that changed between `start_time` and now. Returns the time of "now"."""
        end_time = self._read_committed_time()
        for database_name, database in self._databases.items():
            changes = _iterate_changes(database, start_time, end_time)
            for batch in itertools.batched(changes, _CHANGE_BATCH_SIZE, strict=False):
                changed_ids: dict[str, set[Any]] = defaultdict(set)
                for collection_name, document_id in batch:
                    if _is_backed_up(database_name, collection_name):
                        changed_ids[collection_name].add(document_id)
                for name, ids in changed_ids.items():
                    self._copy_documents(database_name, name, ids, end_time if from_snapshot else None)
        return end_time

    def _copy_documents(
        self, database_name: str, collection_name: str, ids: set[Any], snapshot_time: Timestamp | None
    ) -> None:
        database, query = self._databases[database_name], {"_id": {"$in": list(ids)}}
        documents: Iterator[Any]
        if snapshot_time:
            read_concern = {"level": "snapshot", "atClusterTime": snapshot_time}
            documents = database.cursor_command(
                "find", collection_name, codec_options=RAW_DOCUMENTS, filter=query, readConcern=read_concern
            )
        else:
            documents = database.get_collection(collection_name, RAW_DOCUMENTS).find(
                query, session=self._session
            )
        self._write_record({"database": database_name, "collection": collection_name, "indexes": []})
        deleted_ids = set(ids)
        for document in documents:
            deleted_ids.discard(document["_id"])
            self._write_record({"changed_id": document["_id"], "value": document})
        for document_id in deleted_ids:
            self._write_record({"changed_id": document_id, "value": None})

    def _write_record(self, record: Document) -> None:
        self._stream.write(bson.encode(record))


def _is_backed_up(database_name: str, collection_name: str) -> bool:
    """The header stands for the format collection. `system.profile` belongs to the server."""
    is_format = (database_name, collection_name) == (data_format.DATABASE, data_format.COLLECTION)
    return not is_format and not collection_name.startswith("system.")


def _iterate_changes(
    database: Database[Any], start_time: Timestamp, end_time: Timestamp
) -> Iterator[tuple[str, Any]]:
    """Yields the collection name and `_id` of each write from `start_time` to `end_time`, inclusive."""
    pipeline = [{"$project": {"operationType": 1, "clusterTime": 1, "ns": 1, "documentKey": 1}}]
    with database.watch(pipeline, start_at_operation_time=start_time, max_await_time_ms=1) as changes:
        while True:
            change = changes.try_next()
            if change is None:
                if _decode_token_time(changes.resume_token) >= end_time:
                    return
            elif change["clusterTime"] > end_time:
                return
            elif change["operationType"] in _DOCUMENT_OPERATIONS:
                yield change["ns"]["coll"], change["documentKey"]["_id"]
            elif change["clusterTime"] > start_time:
                raise TransientError(
                    f"A collection of {database.name} was dropped or renamed during the backup."
                )


def _decode_token_time(resume_token: Any) -> Timestamp:
    """How far an idle change stream has read the oplog. A token starts with type 0x82 and a timestamp."""
    data = resume_token["_data"]
    if not data.startswith("82"):
        raise ConfigurationError(f"This MongoDB version has an unsupported resume token type {data[:2]}.")
    return Timestamp(int(data[2:10], 16), int(data[10:18], 16))
