"""Expensive work is shared fairly between callers, and leaves the event loop to other tasks."""

import asyncio
import time

from callup_chassis.http.throttling import CpuThrottle, FairLimiter


async def test_limiter_serves_callers_in_round_robin_order():
    limiter, order = FairLimiter(per_caller=1, total=1), []

    async def acquire_and_record(caller_id):
        async with limiter.acquire(caller_id):
            order.append(caller_id)
            await asyncio.sleep(0)

    await asyncio.gather(*(acquire_and_record(caller_id) for caller_id in "aaaaab"))

    assert "".join(order) == "abaaaa"


def count_slowly(step_count, log):
    for _ in range(step_count):
        time.sleep(0.005)
        log.append("step")
        yield
    return step_count


async def test_other_tasks_run_between_the_slices_of_a_long_computation():
    throttle, log = CpuThrottle(), []

    async def record_ticks():
        while True:
            log.append("tick")
            await asyncio.sleep(0)

    ticker = asyncio.create_task(record_ticks())
    computations = (throttle.run_incrementally(name, count_slowly(3, log), is_small=False) for name in "ab")
    results = await asyncio.gather(*computations)
    ticker.cancel()

    assert results == [3, 3]
    assert log.count("step") == 6
    assert "step step" not in " ".join(log)
