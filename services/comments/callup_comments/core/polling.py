"""Waits briefly for this service's projections to show the effect of a command that was just stored."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tenacity import AsyncRetrying, retry_if_not_result, stop_after_delay, wait_exponential

_TIMEOUT_SECONDS = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class ActionResult[T]:
    value: T
    is_applied: bool
    """If False, the action is stored but `value` does not show its effect yet."""


async def poll_projection[T](
    read: Callable[[], Awaitable[T]], is_applied: Callable[[T], bool]
) -> ActionResult[T]:
    """Await `read` until its value satisfies `is_applied`. After a timeout, the result has the last value."""

    async def read_result() -> ActionResult[T]:
        value = await read()
        return ActionResult(value=value, is_applied=is_applied(value))

    retrying = AsyncRetrying(
        retry=retry_if_not_result(lambda result: result.is_applied),
        stop=stop_after_delay(_TIMEOUT_SECONDS),
        # The interval grows, so that polling adds little load when the projections lag.
        wait=wait_exponential(multiplier=0.01, exp_base=1.3, max=0.2),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    return await retrying(read_result)
