"""A wait that times out reports what it expected and what it last read."""

import pytest

from tests.support.api import FakeRuntime
from tests.support.waiting import wait_until


async def test_timeout_reports_lambda_source_closure_values_and_last_value():
    expected_state = "completed"

    with pytest.raises(AssertionError) as error:
        await wait_until(
            lambda: {"state": "queued"},
            lambda run: run["state"] == expected_state,
            timeout=0,
        )

    assert str(error.value).splitlines()[2:] == [
        'Expected: lambda run: run["state"] == expected_state,',
        "  where expected_state = 'completed'",
        "Last value: {'state': 'queued'}",
    ]


@pytest.mark.parametrize(
    ("is_done", "expected_text"),
    [(bool, "a truthy value"), ([1].__eq__, "[1].__eq__")],
    ids=["bool", "method"],
)
async def test_timeout_describes_a_condition_that_has_no_source(is_done, expected_text):
    with pytest.raises(AssertionError) as error:
        await wait_until(list, is_done, timeout=0)

    assert str(error.value).endswith(f"Expected: {expected_text}\nLast value: []")


async def test_frame_timeout_reports_the_frames_received():
    runtime = FakeRuntime(None, {"id": "id", "token": "token", "connect_url": "url"})
    runtime.frames.append({"type": "welcome"})

    with pytest.raises(TimeoutError, match=r"Expected: a 'task' frame\nLast frames: .*welcome"):
        await runtime.receive_frame("task", timeout=0)
