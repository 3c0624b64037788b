"""Retries and polling, built on tenacity.

Each function makes its first attempt directly. Most calls succeed at once, and setting up tenacity for them
would cost tens of microseconds per Kafka record or write.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable

from tenacity import (
    AsyncRetrying,
    RetryCallState,
    Retrying,
    retry_if_exception,
    retry_if_exception_type,
    retry_if_not_result,
    stop_after_attempt,
    stop_after_delay,
    stop_any,
    wait_fixed,
)
from tenacity.stop import stop_base

_INITIAL_BACKOFF_SECONDS = 0.002
_MAX_BACKOFF_SECONDS = 1.0


async def retry_call[T](
    operation: Callable[[], Awaitable[T]],
    *,
    retry_on: type[Exception] | tuple[type[Exception], ...],
    max_attempts: int | None = None,
    timeout_seconds: float | None = None,
    interval_seconds: float | None = None,
    before_retry: Callable[[], Awaitable[object]] | None = None,
) -> T:
    """Await `operation` until it does not raise `retry_on`, and return its result.

    The last error is raised after `max_attempts` calls, or `timeout_seconds` after the first failure. With
    neither, there is no limit. Attempts are `interval_seconds` apart, or use exponential backoff if that is
    None. `before_retry` is awaited after each delay, and an exception from it ends the retries.
    """
    try:
        return await operation()
    except retry_on as error:
        first_error = error
    limits: list[stop_base] = []
    if max_attempts is not None:
        limits.append(stop_after_attempt(max_attempts))
    if timeout_seconds is not None:
        limits.append(stop_after_delay(timeout_seconds))

    async def sleep_and_prepare(seconds: float) -> None:
        await asyncio.sleep(seconds)
        if before_retry:
            await before_retry()

    async for attempt in AsyncRetrying(
        retry=retry_if_exception_type(retry_on),
        stop=stop_any(*limits),
        wait=_compute_backoff_seconds if interval_seconds is None else wait_fixed(interval_seconds),
        sleep=sleep_and_prepare,
        reraise=True,
    ):
        with attempt:
            if attempt.retry_state.attempt_number == 1:
                raise first_error
            return await operation()
    raise AssertionError("AsyncRetrying ended without a result or an exception")


def retry_blocking_call[T](
    operation: Callable[[], T], *, is_retryable: Callable[[BaseException], bool], timeout_seconds: float
) -> T:
    """Call `operation` again, with no delay, while it raises a retryable error. For worker threads."""
    try:
        return operation()
    except Exception as error:
        if not is_retryable(error):
            raise
    retrying = Retrying(
        retry=retry_if_exception(is_retryable), stop=stop_after_delay(timeout_seconds), reraise=True
    )
    return retrying(operation)


async def poll_until[T](
    read: Callable[[], Awaitable[T]],
    is_done: Callable[[T], bool],
    *,
    timeout_seconds: float,
    interval_seconds: float,
) -> T:
    """Await `read` until its value satisfies `is_done`. Returns the last value, also after a timeout."""
    value = await read()
    if is_done(value):
        return value

    async def read_again() -> T:
        nonlocal value
        value = await read()
        return value

    retrying = AsyncRetrying(
        retry=retry_if_not_result(is_done),
        stop=stop_after_delay(timeout_seconds - interval_seconds),
        wait=wait_fixed(interval_seconds),
        retry_error_callback=lambda _state: value,
    )
    await asyncio.sleep(interval_seconds)
    await retrying(read_again)
    return value


def _compute_backoff_seconds(state: RetryCallState) -> float:
    """Exponential backoff with jitter. tenacity's own jitter is additive, or reaches down to zero."""
    ceiling = min(_INITIAL_BACKOFF_SECONDS * 2.0 ** min(state.attempt_number - 1, 10), _MAX_BACKOFF_SECONDS)
    return ceiling * random.uniform(0.5, 1.0)
