"""Cursor pagination, with a limit on the bytes of each page and on the pages that are in memory."""

import heapq
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

import orjson
from pydantic import BaseModel

from callup_chassis.http.problems import ProblemError, build_invalid_error
from callup_chassis.http.throttling import FairLimiter, cpu_throttle
from callup_chassis.mongo.client import Collection
from callup_chassis.mongo.queries import Document
from callup_chassis.serialization import encode_json
from callup_contracts import limits
from callup_contracts.api.common import Page
from callup_contracts.directory import BaseRecord

SortOrder = Literal["oldest", "newest"]
type SortField = Literal["number", "place", "_id"]

DEFAULT_PAGE_SIZE = 100
_CURSOR_PATTERNS: dict[SortField, re.Pattern[str]] = {
    "number": re.compile(r"[0-9]{1,15}"),
    "place": re.compile(r"[0-9]{17}[0-9a-f]{8}"),
    "_id": re.compile(r"[0-9a-f-]{36}(:.+)?"),
}
_RECORD_CURSOR_PATTERN = re.compile(r"([0-9]+\.[0-9]{3})([0-9a-f-]{36})")
_INLINE_DOCUMENT_BYTES = 4 * limits.KIB
"""A larger document is first read as a stub with its size, and fetched only if it fits in the page."""
_STUB_SIZE_FIELD = "stub_size"
_LARGE_PAGE_BYTES = 256 * limits.KIB
# Both are held until the response has been sent, because the page is in memory until then.
_list_request_limiter = FairLimiter(per_caller=4, total=256)
_large_page_limiter = FairLimiter(per_caller=1, total=4)


class DocumentPage(NamedTuple):
    docs: list[Document]
    next_cursor: str | None


class RecordPosition(NamedTuple):
    """The sort key of a directory record."""

    timestamp: float
    record_id: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Paginator:
    cursor: str | None
    limit: int
    caller_id: str
    exit_stack: AsyncExitStack

    async def read_page(
        self,
        collection: Collection,
        query: Document,
        sort_field: SortField,
        order: SortOrder,
        projection: Document | None = None,
    ) -> DocumentPage:
        """`sort_field` must be unique among the documents that match `query`."""
        if self.cursor:
            if not _CURSOR_PATTERNS[sort_field].fullmatch(self.cursor):
                raise build_invalid_cursor_error(self.cursor)
            bound = int(self.cursor) if sort_field == "number" else self.cursor
            condition = query.get(sort_field, {}) | {"$gt" if order == "oldest" else "$lt": bound}
            query = query | {sort_field: condition}
        candidates = await collection.aggregate(self._build_pipeline(query, sort_field, order, projection))
        page = list(_take_until_full(candidates[: self.limit], lambda doc: doc.get(_STUB_SIZE_FIELD, 0)))
        stub_sizes = {doc["_id"]: doc[_STUB_SIZE_FIELD] for doc in page if _STUB_SIZE_FIELD in doc}
        is_large = len(page) > DEFAULT_PAGE_SIZE or sum(stub_sizes.values()) > _LARGE_PAGE_BYTES
        if is_large:
            await self.exit_stack.enter_async_context(_large_page_limiter.acquire(self.caller_id))
        if stub_sizes:
            docs = await collection.find({"$and": [{"_id": {"$in": list(stub_sizes)}}, query]}, projection)
            docs_by_id = {doc["_id"]: doc for doc in docs}
            page = [docs_by_id.get(doc["_id"], doc) for doc in page]
        if is_large:
            await cpu_throttle.wait_for_slice(self.caller_id)
            # Escapes can make a document six times as large in JSON as in BSON.
            page = list(_take_until_full(page, lambda doc: len(orjson.dumps(doc, default=str))))
        return DocumentPage(
            # A stub that was not loaded no longer matches the query.
            docs=[doc for doc in page if _STUB_SIZE_FIELD not in doc],
            next_cursor=str(page[-1][sort_field]) if len(candidates) > len(page) else None,
        )

    def paginate_records[Record: BaseRecord, Item: BaseModel](
        self, records: Iterable[Record], serialize: Callable[[Record], Item]
    ) -> Page[Item]:
        """Return one page of directory records, oldest first."""
        start = self.get_record_position()
        remaining = (record for record in records if _get_position(record) > start)
        candidates = heapq.nsmallest(self.limit + 1, remaining, key=_get_position)
        items = list(
            _take_until_full(map(serialize, candidates[: self.limit]), lambda item: len(encode_json(item)))
        )
        if len(items) == len(candidates):
            return Page(items=items)
        last = _get_position(candidates[len(items) - 1])
        return Page(items=items, next=f"{last.timestamp:.3f}{last.record_id}")

    def get_record_position(self) -> RecordPosition:
        """Return the position of the last record on the previous page of `paginate_records`."""
        if not self.cursor:
            return RecordPosition(timestamp=0, record_id="")
        match = _RECORD_CURSOR_PATTERN.fullmatch(self.cursor)
        if match is None:
            raise build_invalid_cursor_error(self.cursor)
        return RecordPosition(timestamp=float(match[1]), record_id=match[2])

    def _build_pipeline(
        self, query: Document, sort_field: SortField, order: SortOrder, projection: Document | None
    ) -> list[Document]:
        pipeline: list[Document] = [
            {"$match": query},
            {"$sort": {sort_field: 1 if order == "oldest" else -1}},
            {"$limit": self.limit + 1},
        ]
        if projection:
            pipeline.append({"$project": projection})
        size = {"$bsonSize": "$$ROOT"}
        stub = {"_id": "$_id", sort_field: f"${sort_field}", _STUB_SIZE_FIELD: size}
        pipeline.append(
            {"$replaceWith": {"$cond": [{"$gt": [size, _INLINE_DOCUMENT_BYTES]}, stub, "$$ROOT"]}}
        )
        return pipeline


@asynccontextmanager
async def open_paginator(
    caller_id: str, *, cursor: str | None = None, limit: int = DEFAULT_PAGE_SIZE
) -> AsyncIterator[Paginator]:
    """Wait for one of `caller_id`'s slots for list requests. Keep the block open while the page is in use."""
    async with _list_request_limiter.acquire(caller_id), AsyncExitStack() as exit_stack:
        yield Paginator(cursor=cursor or None, limit=limit, caller_id=caller_id, exit_stack=exit_stack)


def build_invalid_cursor_error(cursor: str) -> ProblemError:
    return build_invalid_error(f"Invalid cursor {cursor!r}: pass the 'next' value of the previous response.")


def _get_position(record: BaseRecord) -> RecordPosition:
    return RecordPosition(record.created_at.timestamp(), record.id)


def _take_until_full[T](items: Iterable[T], get_size: Callable[[T], int]) -> Iterator[T]:
    """The first item is always taken, so that a cursor always advances."""
    total_bytes = 0
    for index, item in enumerate(items):
        total_bytes += get_size(item)
        if index and total_bytes > limits.MAX_PAGE_BYTES:
            return
        yield item
