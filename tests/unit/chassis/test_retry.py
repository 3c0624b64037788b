"""The limits and hooks of the retry helpers."""

from unittest.mock import AsyncMock, Mock

import pytest

from callup_chassis.errors import TransientError, WriteConflictError
from callup_chassis.retry import poll_until, retry_blocking_call, retry_call


async def test_retry_call_returns_first_success_and_awaits_hook_before_each_retry():
    operation, before_retry = AsyncMock(side_effect=[TransientError, TransientError, "done"]), AsyncMock()

    result = await retry_call(operation, retry_on=TransientError, before_retry=before_retry)

    assert (result, operation.await_count, before_retry.await_count) == ("done", 3, 2)


@pytest.mark.parametrize("max_attempts", [1, 3])
async def test_retry_call_raises_last_error_after_max_attempts(max_attempts):
    operation = AsyncMock(side_effect=[TransientError(f"attempt {number}") for number in range(1, 10)])

    with pytest.raises(TransientError, match=f"attempt {max_attempts}"):
        await retry_call(operation, retry_on=TransientError, max_attempts=max_attempts)


async def test_retry_call_raises_after_timeout():
    operation = AsyncMock(side_effect=TransientError)

    with pytest.raises(TransientError):
        await retry_call(operation, retry_on=TransientError, timeout_seconds=0.02, interval_seconds=0.001)


async def test_retry_call_does_not_retry_other_errors():
    operation = AsyncMock(side_effect=[WriteConflictError, KeyError, "done"])

    with pytest.raises(KeyError):
        await retry_call(operation, retry_on=WriteConflictError)


def test_retry_blocking_call_stops_at_first_non_retryable_error():
    operation = Mock(side_effect=[TimeoutError, TimeoutError, KeyError, "done"])

    with pytest.raises(KeyError):
        retry_blocking_call(
            operation, is_retryable=lambda error: isinstance(error, TimeoutError), timeout_seconds=10
        )


async def test_poll_until_returns_first_accepted_value():
    read = AsyncMock(side_effect=range(10))

    assert await poll_until(read, lambda value: value >= 3, timeout_seconds=10, interval_seconds=0) == 3


async def test_poll_until_returns_last_value_after_timeout():
    read = AsyncMock(side_effect=range(1, 1000))

    value = await poll_until(read, lambda _value: False, timeout_seconds=0.02, interval_seconds=0.002)

    assert value == read.await_count
