"""The wall clock, for code that does I/O. Pure decision code receives the time as an argument."""

from datetime import UTC, datetime


def get_current_time() -> datetime:
    return datetime.now(UTC)
