"""Limits on expensive work, so that one caller cannot exhaust a replica's memory or block its event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from starlette.types import Scope

CALLER_ID_KEY = "callup.caller_id"
"""Where authentication stores the id of the member or agent in a request's ASGI scope."""
_UNTHROTTLED_SECONDS = 0.001
_TIME_SLICE_SECONDS = 0.004


def get_caller_id(scope: Scope) -> str:
    """Return one id for all of a member's tokens. Unauthenticated requests share the empty id."""
    return str(scope.get(CALLER_ID_KEY, ""))


class FairLimiter:
    """A semaphore that callers acquire in round-robin order, however many requests each has queued."""

    def __init__(self, *, per_caller: int, total: int) -> None:
        self._per_caller = per_caller
        self._caller_semaphores: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._total_semaphore = asyncio.Semaphore(total)

    @asynccontextmanager
    async def acquire(self, caller_id: str) -> AsyncIterator[None]:
        caller_semaphore = self._caller_semaphores.setdefault(caller_id, asyncio.Semaphore(self._per_caller))
        async with caller_semaphore, self._total_semaphore:
            yield


class CpuThrottle:
    """Runs CPU-bound work one slice at a time, and leaves at least half of the event loop to other tasks."""

    def __init__(self) -> None:
        self._slices = FairLimiter(per_caller=1, total=1)
        self._computations = FairLimiter(per_caller=1, total=3)
        self._next_slice_at = 0.0

    async def wait_for_slice(self, caller_id: str) -> None:
        """The slice lasts from this call's return until the calling task next suspends."""
        async with self._slices.acquire(caller_id):
            # The previous slice is measured by a callback, which runs in the next iteration of the loop.
            await asyncio.sleep(0)
            await asyncio.sleep(self._next_slice_at - time.monotonic())
            asyncio.get_running_loop().call_soon(self._end_slice, time.monotonic())

    async def run_incrementally[T](
        self, caller_id: str, computation: Generator[None, None, T], *, is_small: bool
    ) -> T:
        """Drive `computation`, which yields wherever it may be suspended, and return its result (not None).

        With `is_small`, it starts at once and is throttled only if it turns out to be slow.
        """
        if is_small and (result := _advance_computation(computation, _UNTHROTTLED_SECONDS)) is not None:
            return result
        # A suspended computation keeps its memory, so their number is limited too.
        async with self._computations.acquire(caller_id):
            while True:
                await self.wait_for_slice(caller_id)
                if (result := _advance_computation(computation, _TIME_SLICE_SECONDS)) is not None:
                    return result

    def _end_slice(self, started_at: float) -> None:
        ended_at = time.monotonic()
        self._next_slice_at = ended_at + (ended_at - started_at)


def _advance_computation[T](computation: Generator[None, None, T], seconds: float) -> T | None:
    """Return the computation's result, or None if it is unfinished after `seconds`."""
    deadline = time.monotonic() + seconds
    try:
        while True:
            next(computation)
            if time.monotonic() > deadline:
                return None
    except StopIteration as stop:
        result: T = stop.value
        return result


cpu_throttle = CpuThrottle()
"""A singleton, because the process has one event loop."""
