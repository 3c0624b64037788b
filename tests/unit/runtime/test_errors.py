"""The classification of a tool's error text."""

from datetime import UTC, datetime

import pytest

from callup_runtime.errors import classify_tool_error


@pytest.mark.parametrize(
    ("error_text", "status", "expected_reason", "expected_delay"),
    [
        ("Not logged in · Please run /login", None, "not_logged_in", None),
        ("API key not valid. Please pass a valid API key.", 400, "not_logged_in", None),
        ("Credit balance is too low", 400, "no_credit", None),
        ("Your quota will reset after 1h2m3s.", None, "quota", 3723),
        ("Rate limit reached. Please try again in 1.5 minutes", 429, "quota", 90),
        ("Slow down. Try again in 20ms", 429, "quota", None),
        ("Overloaded", 529, "overloaded", None),
        ("Unable to connect to API (ECONNREFUSED)", None, "network", None),
        ("ENOSPC: write failed", 500, "disk_full", None),
        ("Prompt is too long", 400, "tool_failed", None),
    ],
)
def test_error_text_maps_to_reason_and_retry_time(error_text, status, expected_reason, expected_delay):
    error = classify_tool_error("claude", "log in", error_text, status)
    assert error.reason == expected_reason and error_text in error.message
    seconds = error.retry_at and (error.retry_at - datetime.now(UTC)).total_seconds()
    assert seconds == (expected_delay and pytest.approx(expected_delay, abs=20))
