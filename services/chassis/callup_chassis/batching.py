"""Group commit: concurrent callers share one database round trip."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from callup_chassis.errors import OverloadedError

_IDLE_TIMEOUT_SECONDS = 0.007
"""A lingering batch starts once no item has arrived for this long."""
_MAX_LINGER_SECONDS = 0.06
_BUSY_PERIOD_SECONDS = 0.25
"""Batches linger only for this long after more than one item was queued."""


@dataclass(slots=True, kw_only=True)
class _QueuedItem[Item, Result]:
    item: Item
    weight: int
    exclusive: bool
    future: asyncio.Future[Result]


class Batcher[Item, Result]:
    """Passes all queued items to `handle_batch`, one batch at a time.

    An item's batch always starts after the item was submitted. `handle_batch` returns a result or an
    exception for each item, so an invalid item does not fail the others.
    """

    def __init__(
        self,
        handle_batch: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]],
        *,
        max_batch_weight: int = 500,
        max_queued_weight: int = 10_000,
        adaptive_linger: bool = False,
    ) -> None:
        """With `adaptive_linger`, a batch waits for more items while the batcher is under load."""
        self._handle_batch = handle_batch
        self._max_batch_weight = max_batch_weight
        self._max_queued_weight = max_queued_weight
        self._adaptive_linger = adaptive_linger
        self._busy_until = 0.0
        self._queue: deque[_QueuedItem[Item, Result]] = deque()
        self._queued_weight = 0
        self._worker: asyncio.Task[None] | None = None

    def submit(self, item: Item, weight: int = 1, *, exclusive: bool = False) -> asyncio.Future[Result]:
        """An `exclusive` item, or one whose `weight` reaches `max_batch_weight`, is handled alone."""
        weight = max(1, min(weight, self._max_batch_weight))
        if self._queued_weight > self._max_queued_weight:
            raise OverloadedError("Too many requests are queued.")
        self._queued_weight += weight
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append(_QueuedItem(item=item, weight=weight, exclusive=exclusive, future=future))
        if self._worker is None:
            self._worker = asyncio.create_task(self._drain_queue())
        return future

    async def _drain_queue(self) -> None:
        try:
            while self._queue:
                if self._adaptive_linger and not self._queue[0].exclusive:
                    await self._wait_for_more_items()
                await self._process_batch(self._dequeue_batch())
        finally:
            self._worker = None

    async def _wait_for_more_items(self) -> None:
        """A batch stays together through the later pipeline stages, where most of the cost is per batch."""
        started_at, previous_weight = time.monotonic(), 0
        is_busy = started_at < self._busy_until
        while is_busy and previous_weight < self._queued_weight < self._max_batch_weight:
            previous_weight = self._queued_weight
            await asyncio.sleep(_IDLE_TIMEOUT_SECONDS)
            if time.monotonic() > started_at + _MAX_LINGER_SECONDS:
                break
        if len(self._queue) > 1:
            self._busy_until = time.monotonic() + _BUSY_PERIOD_SECONDS

    def _dequeue_batch(self) -> list[_QueuedItem[Item, Result]]:
        batch: list[_QueuedItem[Item, Result]] = []
        remaining_weight = self._max_batch_weight
        while self._queue:
            queued = self._queue[0]
            if queued.weight > remaining_weight or (queued.exclusive and batch):
                break
            batch.append(self._queue.popleft())
            remaining_weight = 0 if queued.exclusive else remaining_weight - queued.weight
            self._queued_weight -= queued.weight
        return batch

    async def _process_batch(self, batch: list[_QueuedItem[Item, Result]]) -> None:
        try:
            results = await self._handle_batch([queued.item for queued in batch])
        except Exception as error:
            results = [error] * len(batch)
        for queued, result in zip(batch, results, strict=True):
            if queued.future.done():
                continue
            if isinstance(result, Exception):
                queued.future.set_exception(result)
            else:
                queued.future.set_result(result)
