"""The MongoDB client. This is the only module that imports Motor.

All reads and writes use the majority concern, so no service acts on data that a failover could roll back.
"""

import os

# Motor sizes its thread pool on import, by the node's CPU count and not by the container's limit.
os.environ.setdefault("MOTOR_MAX_WORKERS", "16")

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC
from typing import Any, Self

from motor.motor_asyncio import AsyncIOMotorClient
from pymongo import DeleteMany, IndexModel, InsertOne, ReplaceOne, ReturnDocument, UpdateOne
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern

from callup_chassis.errors import ConfigurationError, WriteConflictError
from callup_chassis.mongo.errors import (
    AUTHENTICATION_FAILED,
    ChangeStreamHistoryLostError,
    PermanentDatabaseError,
    classify_error,
    get_error_code,
)
from callup_chassis.mongo.queries import Document
from callup_chassis.observability.host_resources import describe_error_text
from callup_chassis.observability.logs import log
from callup_chassis.retry import retry_blocking_call
from callup_chassis.settings import Settings

type WriteOperation = InsertOne[Document] | UpdateOne | ReplaceOne[Document] | DeleteMany
type _ClientFactory = Callable[[], AsyncIOMotorClient[Document]]

SOCKET_TIMEOUT_MS = 10_000
_COMMIT_TIMEOUT_SECONDS = 20
_ABANDONED_TRANSACTION_IDLE_SECONDS = 3
_MIN_ABORT_INTERVAL_SECONDS = 1
_MONGODB_8_WIRE_VERSION = 25


def build_client_options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "w": "majority",
        "readPreference": "primary",
        "serverSelectionTimeoutMS": 5000,
        "connectTimeoutMS": 5000,
    }
    if settings.mongo_ca_file:
        options |= {"tls": True, "tlsCAFile": str(settings.mongo_ca_file)}
    return options


class Collection:
    """Operations outside any transaction. Driver errors are converted by `classify_error`."""

    def __init__(
        self,
        client: AsyncIOMotorClient[Document],
        database_name: str,
        name: str,
        get_untimed_client: _ClientFactory,
    ) -> None:
        self.namespace = f"{database_name}.{name}"
        self._motor = client[database_name][name]
        self._get_untimed_client = get_untimed_client

    def without_timeout(self) -> Self:
        """Return this collection with no socket timeout, for operations whose duration grows with the data.

        The driver still interrupts them when the server stops responding to heartbeats.
        """
        database_name, name = self._motor.database.name, self._motor.name
        return type(self)(self._get_untimed_client(), database_name, name, self._get_untimed_client)

    async def find(
        self,
        query: Document,
        projection: Document | None = None,
        *,
        sort: Document | None = None,
        limit: int = 0,
    ) -> list[Document]:
        with _convert_driver_errors():
            cursor = self._motor.find(query, projection, sort=sort, limit=limit, batch_size=5000)
            return await cursor.to_list(None)

    async def find_one(self, query: Document, projection: Document | None = None) -> Document | None:
        with _convert_driver_errors():
            return await self._motor.find_one(query, projection)

    async def find_by_ids(
        self, ids: Sequence[str] | set[str], projection: Document | None = None
    ) -> dict[str, Document]:
        """Ids with no document are omitted. Empty `ids` need no query."""
        documents = await self.find({"_id": {"$in": list(ids)}}, projection) if ids else []
        return {document["_id"]: document for document in documents}

    async def iterate_snapshot(self, query: Document, batch_size: int) -> AsyncGenerator[Document]:
        """Yield the matching documents from one majority-committed snapshot."""
        snapshot = self._motor.with_options(read_concern=ReadConcern("snapshot"))
        with _convert_driver_errors():
            async with snapshot.find(query, batch_size=batch_size) as cursor:
                async for document in cursor:
                    yield document

    async def aggregate(self, pipeline: list[Document]) -> list[Document]:
        with _convert_driver_errors():
            return await self._motor.aggregate(pipeline).to_list(None)

    async def insert(self, documents: list[Document]) -> None:
        with _convert_driver_errors():
            await self._motor.insert_many(documents)

    async def update(self, query: Document, update: Document | list[Document]) -> int:
        """Update all documents that match `query`, and return their count."""
        with _convert_driver_errors():
            return (await self._motor.update_many(query, update)).matched_count

    async def upsert(self, query: Document, update: Document | list[Document]) -> Document:
        """Update or create one document, and return it after the update."""
        with _convert_driver_errors():
            return await self._motor.find_one_and_update(
                query, update, upsert=True, return_document=ReturnDocument.AFTER
            )

    async def delete(self, query: Document) -> None:
        """Delete all documents that match `query`."""
        with _convert_driver_errors():
            await self._motor.delete_many(query)

    async def create_index(self, keys: Document, **options: Any) -> None:
        """Idempotent. `options` are those of `pymongo.IndexModel`."""
        with _convert_driver_errors():
            await self.without_timeout()._motor.create_indexes([IndexModel(keys, **options)])

    async def set_ttl(self, field: str, seconds: int) -> None:
        """Create or modify the TTL index that deletes each document `seconds` after the time in `field`."""
        with _convert_driver_errors():
            indexes = await self._motor.index_information()
            current_seconds = indexes.get(f"{field}_1", {}).get("expireAfterSeconds")
            if current_seconds is None:
                await self.create_index({field: 1}, expireAfterSeconds=seconds)
            elif current_seconds != seconds:
                change = {"keyPattern": {field: 1}, "expireAfterSeconds": seconds}
                database = self.without_timeout()._motor.database
                await database.command("collMod", self._motor.name, index=change)

    async def watch_inserts(
        self, projection: Document, resume_token: str | None
    ) -> AsyncGenerator[tuple[str, Document | None]]:
        """Yield a resume token and a document for each insert after `resume_token`, in commit order.

        The document is None after an empty poll. Resume tokens sort as strings. Each open stream occupies
        one of Motor's threads.
        """
        pipeline: list[Document] = [
            {"$match": {"operationType": "insert"}},
            {"$project": {f"fullDocument.{name}": 1 for name in ("_id", *projection)}},
        ]
        resume_after = {"_data": resume_token} if resume_token else None
        with _convert_invalid_resume_token(resume_token), _convert_driver_errors():
            async with self._motor.watch(
                pipeline, resume_after=resume_after, max_await_time_ms=250
            ) as stream:
                while stream.alive:
                    change = await stream.try_next()
                    position = change["_id"] if change else stream.resume_token
                    yield position["_data"], change["fullDocument"] if change else None


class Mongo:
    def __init__(self, settings: Settings, service_name: str) -> None:
        self._settings = settings
        self._app_name = f"{settings.prefix}-{service_name}"
        self._last_abort_check_at = 0.0
        self._client = self._create_client(SOCKET_TIMEOUT_MS)
        self._untimed_client: AsyncIOMotorClient[Document] | None = None

    def get_collection(self, database: str, name: str) -> Collection:
        """`database` is the name of the owning service, without CALLUP_PREFIX."""
        return Collection(self._client, f"{self._settings.prefix}_{database}", name, self._get_untimed_client)

    async def check_server(self) -> None:
        """Raise ConfigurationError unless the server is reachable and supports Callup's transactions."""
        try:
            hello = await self._client.admin.command("hello")
        except PyMongoError as error:
            raise ConfigurationError(_explain_connection_error(error)) from None
        if "setName" not in hello and hello.get("msg") != "isdbgrid":
            raise ConfigurationError("MongoDB is a standalone server, and Callup needs a replica set.")
        if hello["maxWireVersion"] < _MONGODB_8_WIRE_VERSION:
            raise ConfigurationError("Callup needs MongoDB 8.0 or later.")

    async def commit(self, writes: list[WriteOperation]) -> None:
        """Apply `writes` atomically. An update that matches no document raises WriteConflictError.

        After a WriteConflictError nothing is stored. After another TransientError, the outcome is unknown.
        """
        try:
            await asyncio.to_thread(self._run_transaction, writes)
        except WriteConflictError:
            await self._abort_abandoned_transactions()
            raise

    def close(self) -> None:
        self._client.close()
        if self._untimed_client is not None:
            self._untimed_client.close()

    def _create_client(self, socket_timeout_ms: int | None) -> AsyncIOMotorClient[Document]:
        try:
            return AsyncIOMotorClient(
                self._settings.mongo_url.get_secret_value(),
                appname=self._app_name,
                tz_aware=True,
                tzinfo=UTC,
                readConcernLevel="majority",
                socketTimeoutMS=socket_timeout_ms,
                heartbeatFrequencyMS=3000,
                **build_client_options(self._settings),
            )
        except (PyMongoError, ValueError, OSError) as error:
            message = f"CALLUP_MONGO_URL is not usable ({type(error).__name__})."
            raise ConfigurationError(describe_error_text(str(error)) or message) from None

    def _get_untimed_client(self) -> AsyncIOMotorClient[Document]:
        if self._untimed_client is None:
            self._untimed_client = self._create_client(socket_timeout_ms=None)
        return self._untimed_client

    def _run_transaction(self, writes: list[WriteOperation]) -> None:
        """Uses the PyMongo client that Motor wraps, so the commit needs no iteration of the event loop."""
        client = self._client.delegate
        with _convert_driver_errors(), client.start_session() as session:
            session.start_transaction()
            result = client.bulk_write(writes, session=session)
            # MongoDB reports no error for a compare-and-set that matches nothing.
            expected_count = sum(isinstance(write, UpdateOne | ReplaceOne) for write in writes)
            matched_count = result.matched_count + result.upserted_count
            if matched_count != expected_count:
                raise WriteConflictError(
                    f"Optimistic lock failed: {matched_count} of {expected_count} updates matched"
                )
            retry_blocking_call(
                session.commit_transaction,
                is_retryable=_is_commit_result_unknown,
                timeout_seconds=_COMMIT_TIMEOUT_SECONDS,
            )

    async def _abort_abandoned_transactions(self) -> None:
        """A replica that crashes in a transaction would leave its documents locked for 60 s.

        A user needs no privilege to list and kill its own sessions.
        """
        if time.monotonic() - self._last_abort_check_at < _MIN_ABORT_INTERVAL_SECONDS:
            return
        self._last_abort_check_at = time.monotonic()
        idle_filter = {
            "appName": self._app_name,
            "transaction.timeInactiveMicros": {"$gt": _ABANDONED_TRANSACTION_IDLE_SECONDS * 10**6},
        }
        pipeline: list[Document] = [{"$currentOp": {"idleSessions": True}}, {"$match": idle_filter}]
        with suppress(PyMongoError):
            response = await self._client.admin.command("aggregate", 1, pipeline=pipeline, cursor={})
            if sessions := [
                {"id": operation["lsid"]["id"]} for operation in response["cursor"]["firstBatch"]
            ]:
                await self._client.admin.command("killSessions", sessions)
                log.warning("abandoned transactions aborted", count=len(sessions))


def _is_commit_result_unknown(error: BaseException) -> bool:
    return isinstance(error, PyMongoError) and error.has_error_label("UnknownTransactionCommitResult")


def _explain_connection_error(error: PyMongoError) -> str:
    if exhausted_resource := describe_error_text(str(error)):
        return f"Cannot connect to MongoDB. {exhausted_resource}"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        cause = "has a certificate that is not trusted"
    elif "No replica set members available" in str(error):
        cause = "is a standalone server or another replica set than the one named"
    elif get_error_code(error) == AUTHENTICATION_FAILED:
        cause = "refused the user name or password"
    else:
        cause = "cannot be reached"
    return f"MongoDB {cause}: check CALLUP_MONGO_URL."


@contextmanager
def _convert_driver_errors() -> Iterator[None]:
    try:
        yield
    except PyMongoError as error:
        raise classify_error(error) from None


@contextmanager
def _convert_invalid_resume_token(resume_token: str | None) -> Iterator[None]:
    """MongoDB rejects a malformed resume token with one of many undocumented codes."""
    try:
        yield
    except PermanentDatabaseError as error:
        if resume_token is None:
            raise
        raise ChangeStreamHistoryLostError(str(error)) from None
