"""Commits transactions, and relays their records to Kafka in order and at least once.

A transaction stores its records in an outbox row. Each versioned document that it writes stores the row's id,
and the next transaction on that document lists the row as a predecessor. No row is published before its
predecessors, so a key's records stay in order when different replicas commit them, or when one crashes.
"""

import asyncio
import itertools
import time
from collections import deque
from functools import partial
from typing import Any

from cachetools import FIFOCache
from pymongo import InsertOne

from callup_chassis.errors import TransientError
from callup_chassis.kafka.client import Kafka
from callup_chassis.mongo.client import Mongo
from callup_chassis.mongo.queries import Document
from callup_chassis.observability.logs import log
from callup_chassis.outbox.refused_records import RefusedRecordStore
from callup_chassis.outbox.rows import OUTBOX_COLLECTION, RELAY_PROJECTION, OutboxRow, build_rows
from callup_chassis.outbox.transaction import Transaction
from callup_chassis.retry import poll_until
from callup_contracts import limits

MARK_UNSENT_UPDATE: Document = {"$set": {"unsent": True}, "$unset": {"sent_at": 1}}
"""Makes the row's service publish it again."""
_MAX_BUFFERED_BYTES = 16 * limits.MIB
_MAX_UNMARKED_ROWS = 5000
_MAX_SHORT_CHAIN_LENGTH = 20
_PAGE_SIZE = 200
_SWEEP_INTERVAL_SECONDS = 1.0
_BACKLOG_SWEEP_INTERVAL_SECONDS = 0.08
_MARK_INTERVAL_SECONDS = 0.1
_FAST_MARK_INTERVAL_SECONDS = 0.004
_FAST_MARK_PERIOD_SECONDS = 10
_PREDECESSOR_TIMEOUT_SECONDS = 0.15
_PREDECESSOR_POLL_INTERVAL_SECONDS = 0.005
_REFUSED_RETRY_INTERVAL_SECONDS = 2
_FLUSH_TIMEOUT_SECONDS = 2
_SENT_ROW_TTL_SECONDS = 24 * 3600


class Outbox:
    def __init__(self, mongo: Mongo, kafka: Kafka, service_name: str, linger_seconds: float = 0) -> None:
        """`linger_seconds` delays the relay, so records that the caller sends after a commit go first."""
        self.rows = mongo.get_collection(service_name, OUTBOX_COLLECTION)
        self.refused_records = RefusedRecordStore(mongo, kafka, service_name)
        self._mongo = mongo
        self._kafka = kafka
        self._linger_seconds = linger_seconds
        self._buffer: deque[OutboxRow] = deque()
        """Rows that this replica committed and has not relayed yet."""
        self._buffered_bytes = 0
        self._rows_buffered = asyncio.Event()
        self._enqueued_row_ids: FIFOCache[str, bool] = FIFOCache(30_000)
        """Rows that this replica's producer has queued or delivered, so that successors may follow."""
        self._unmarked_rows: dict[str, asyncio.Future[Any]] = {}
        """The acknowledgement of each queued row that is not marked as sent yet, in sending order."""
        self._rows_enqueued = asyncio.Event()
        self._fast_mark_until = 0.0
        """Until then, other replicas are likely to be waiting for this one's rows to be marked as sent."""
        self._are_refused_keys_stale = False
        self._handled_refusal_count = 0
        self._send_lock = asyncio.Lock()
        """Held while a row is queued, and while refused records are parked."""

    async def initialize_storage(self) -> None:
        await self.rows.create_index({"unsent": 1, "_id": 1}, partialFilterExpression={"unsent": True})
        await self.rows.create_index({"content_keys": 1}, sparse=True)
        await self.rows.create_index({"sent_at": 1}, sparse=True, expireAfterSeconds=_SENT_ROW_TTL_SECONDS)
        await self.refused_records.initialize_storage()

    async def commit(self, transaction: Transaction) -> None:
        """Returns once `transaction` is durable. Its records are published asynchronously."""
        if not (transaction.writes or transaction.records or transaction.notes):
            return
        rows = build_rows(transaction)
        inserts = [InsertOne(row.to_unsent_document(), namespace=self.rows.namespace) for row in rows]
        await self._mongo.commit([*transaction.writes, *inserts])
        for row in rows:
            # The buffer fills up while Kafka is unavailable. The sweep then reads the rows from MongoDB.
            if self._buffered_bytes < _MAX_BUFFERED_BYTES and len(self._buffer) < _PAGE_SIZE:
                self._buffer.append(row)
                self._buffered_bytes += row.size
        self._rows_buffered.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._relay_buffered_rows())
            tasks.create_task(self._sweep_unsent_rows())
            tasks.create_task(self._mark_sent_rows())
            tasks.create_task(self._retry_refused_records())

    async def flush(self) -> None:
        """Wait briefly for committed rows to be published. Another replica's sweep publishes the rest."""

        async def is_drained() -> bool:
            return not (self._buffer or self._unmarked_rows)

        await poll_until(is_drained, bool, timeout_seconds=_FLUSH_TIMEOUT_SECONDS, interval_seconds=0.01)

    async def _relay_buffered_rows(self) -> None:
        while True:
            await self._rows_buffered.wait()
            if self._linger_seconds:
                await asyncio.sleep(self._linger_seconds)
            self._rows_buffered.clear()
            while self._buffer:
                row = self._buffer[0]
                try:
                    await self._relay_row(row)
                except TransientError as error:
                    log.warning("outbox row deferred to the sweep", cause=str(error))
                self._buffer.popleft()
                self._buffered_bytes -= row.size

    async def _relay_row(self, row: OutboxRow) -> None:
        if row.id in self._enqueued_row_ids:
            return
        if await self._wait_for_predecessors(row):
            await self._enqueue_row(row)
        else:
            await self._enqueue_chain(row.id, max_length=_MAX_SHORT_CHAIN_LENGTH)

    async def _wait_for_predecessors(self, row: OutboxRow) -> bool:
        """Returns False on timeout. Waiting avoids duplicating a row that another replica is sending."""
        unsent_ids = await poll_until(
            partial(self._filter_unsent_ids, row.predecessor_ids),
            lambda row_ids: not row_ids,
            timeout_seconds=_PREDECESSOR_TIMEOUT_SECONDS,
            interval_seconds=_PREDECESSOR_POLL_INTERVAL_SECONDS,
        )
        return not unsent_ids

    async def _filter_unsent_ids(self, row_ids: list[str]) -> list[str]:
        """Return the `row_ids` that are neither marked as sent nor queued in this replica's producer."""
        unknown_ids = [row_id for row_id in row_ids if row_id not in self._enqueued_row_ids]
        documents = await self.rows.find_by_ids(unknown_ids, {"unsent": 1, "has_refused_keys": 1})
        if any(document.get("has_refused_keys") for document in documents.values()):
            self._are_refused_keys_stale = True
        if unsent_ids := [row_id for row_id, document in documents.items() if "unsent" in document]:
            self._fast_mark_until = time.monotonic() + _FAST_MARK_PERIOD_SECONDS
        return unsent_ids

    async def _enqueue_chain(self, row_id: str, *, max_length: int | None = None) -> None:
        """Queue a stored row after its unsent predecessors. A chain of `max_length` is left to the sweep."""
        chain = [row_id]
        while chain and (max_length is None or len(chain) < max_length):
            if document := await self.rows.find_one({"_id": chain[-1], "unsent": True}, RELAY_PROJECTION):
                row = OutboxRow.from_document(document)
                if unsent_ids := await self._filter_unsent_ids(row.predecessor_ids):
                    chain.append(unsent_ids[0])
                    continue
                if row.id not in self._unmarked_rows:
                    await self._enqueue_row(row)
            chain.pop()

    async def _enqueue_row(self, row: OutboxRow) -> None:
        while len(self._unmarked_rows) >= _MAX_UNMARKED_ROWS:
            await asyncio.sleep(_MARK_INTERVAL_SECONDS)
        async with self._send_lock:
            if self._are_refused_keys_stale:
                await self._reload_refused_keys()
            if self._handled_refusal_count != self._kafka.refusal_count:
                await self._resend_refused_rows()
            records = row.records
            if self.refused_records.keys:
                records = await self.refused_records.park_blocked_records(row)
            acknowledgement = await self._kafka.enqueue_records(records, self._handled_refusal_count)
            self._enqueued_row_ids[row.id] = True
            self._unmarked_rows[row.id] = acknowledgement
        self._rows_enqueued.set()

    async def _resend_refused_rows(self) -> None:
        """Resend in order each row that a refusal affected, and park what is refused. Needs `_send_lock`."""
        for row_id, acknowledgement in list(self._unmarked_rows.items()):
            await asyncio.wait([acknowledgement])
            if acknowledgement.exception():
                if document := await self.rows.find_one({"_id": row_id}, RELAY_PROJECTION):
                    await self.refused_records.publish_or_park(OutboxRow.from_document(document))
                # With no arguments, `gather` returns a completed future.
                self._unmarked_rows[row_id] = asyncio.gather()
        self._handled_refusal_count = self._kafka.refusal_count

    async def _reload_refused_keys(self) -> None:
        """Needs `_send_lock`, or it could drop a key that is parked during the query."""
        self._are_refused_keys_stale = False
        try:
            self.refused_records.keys = await self.refused_records.load_keys()
        except TransientError:
            self._are_refused_keys_stale = True
            raise

    async def _retry_refused_records(self) -> None:
        while True:
            await asyncio.sleep(_REFUSED_RETRY_INTERVAL_SECONDS)
            try:
                await self.refused_records.retry_records()
                if await self.refused_records.load_keys() != self.refused_records.keys:
                    async with self._send_lock:
                        await self._reload_refused_keys()
            except TransientError as error:
                log.warning("refused records not retried", cause=str(error))

    async def _sweep_unsent_rows(self) -> None:
        """Publish the rows that a crashed replica or a Kafka outage left unsent.

        A row is orphaned if two consecutive sweeps find it. At startup and during a backlog, every row is.
        """
        previous_ids: set[str] = set()
        has_backlog = True
        while True:
            try:
                page = await self.rows.find({"unsent": True}, {"size": 1}, sort={"_id": 1}, limit=_PAGE_SIZE)
                await self._publish_orphaned_rows(
                    {
                        document["_id"]: document["size"]
                        for document in page
                        if has_backlog or document["_id"] in previous_ids
                    }
                )
                previous_ids = {document["_id"] for document in page}
                has_backlog = len(page) == _PAGE_SIZE
            except TransientError as error:
                log.warning("outbox sweep failed", cause=str(error))
            await asyncio.sleep(_BACKLOG_SWEEP_INTERVAL_SECONDS if has_backlog else _SWEEP_INTERVAL_SECONDS)

    async def _publish_orphaned_rows(self, sizes_by_row_id: dict[str, int]) -> None:
        """Each query loads as many rows as fit in _MAX_BUFFERED_BYTES."""
        row_ids = [row_id for row_id in sizes_by_row_id if row_id not in self._unmarked_rows]
        largest_size = max((sizes_by_row_id[row_id] for row_id in row_ids), default=0)
        # `batched` allocates a tuple of the full batch size, even for an empty input.
        rows_per_query = max(1, min(len(row_ids), _MAX_BUFFERED_BYTES // (largest_size + 1)))
        for batch_ids in itertools.batched(row_ids, rows_per_query, strict=False):
            query = {"_id": {"$in": batch_ids}, "unsent": True}
            documents = await self.rows.find(query, RELAY_PROJECTION, sort={"_id": 1})
            rows = [OutboxRow.from_document(document) for document in documents]
            predecessor_ids = [row_id for row in rows for row_id in row.predecessor_ids]
            unsent_ids = set(await self._filter_unsent_ids(predecessor_ids))
            for row in rows:
                if any(
                    row_id in unsent_ids and row_id not in self._enqueued_row_ids
                    for row_id in row.predecessor_ids
                ):
                    await self._enqueue_chain(row.id)
                elif row.id not in self._unmarked_rows:
                    await self._enqueue_row(row)

    async def _mark_sent_rows(self) -> None:
        while True:
            await self._rows_enqueued.wait()
            is_urgent = time.monotonic() < self._fast_mark_until or len(self._unmarked_rows) >= _PAGE_SIZE
            await asyncio.sleep(_FAST_MARK_INTERVAL_SECONDS if is_urgent else _MARK_INTERVAL_SECONDS)
            try:
                await self._mark_acknowledged_prefix()
            except TransientError as error:
                log.warning("outbox rows not marked as sent", cause=str(error))
            if not self._unmarked_rows:
                self._rows_enqueued.clear()

    async def _mark_acknowledged_prefix(self) -> None:
        """A marked row implies that its predecessors were sent, so marking stops at the first pending row."""
        oldest_ids = itertools.islice(self._unmarked_rows, _PAGE_SIZE)
        row_ids = list(itertools.takewhile(lambda row_id: self._unmarked_rows[row_id].done(), oldest_ids))
        if not row_ids:
            return
        if any(self._unmarked_rows[row_id].exception() for row_id in row_ids):
            async with self._send_lock:
                await self._resend_refused_rows()
        update: Document = {"$unset": {"unsent": 1}, "$currentDate": {"sent_at": True}}
        if self.refused_records.keys:
            # Tells a replica that sends a successor of these rows to reload the parked keys first.
            update["$set"] = {"has_refused_keys": True}
        await self.rows.update({"_id": {"$in": row_ids}, "unsent": True}, update)
        for row_id in row_ids:
            del self._unmarked_rows[row_id]
