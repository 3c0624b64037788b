"""Group commit: when a batch lingers for more items."""

import asyncio

import pytest

from callup_chassis import batching
from callup_chassis.batching import Batcher


@pytest.fixture
def batches():
    return []


@pytest.fixture
def batcher(batches, monkeypatch):
    async def handle_batch(items):
        batches.append(items)
        return items

    monkeypatch.setattr(batching, "_BUSY_PERIOD_SECONDS", 3600)
    monkeypatch.setattr(batching, "_MAX_LINGER_SECONDS", 3600)
    return Batcher(handle_batch, max_batch_weight=10, adaptive_linger=True)


async def test_single_item_and_full_batch_do_not_linger(batcher, batches, monkeypatch):
    monkeypatch.setattr(batching, "_IDLE_TIMEOUT_SECONDS", 3600)

    async with asyncio.timeout(60):
        await batcher.submit("a")
        await asyncio.gather(batcher.submit("b"), batcher.submit("c"))
        await batcher.submit("heavy", weight=10)

    assert batches == [["a"], ["b", "c"], ["heavy"]]


async def test_late_item_joins_lingering_batch_under_load(batcher, batches):
    await asyncio.gather(batcher.submit("a"), batcher.submit("b"))

    first = batcher.submit("c")
    await asyncio.sleep(0)
    await asyncio.gather(first, batcher.submit("d"))

    assert batches == [["a", "b"], ["c", "d"]]
