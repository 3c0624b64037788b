"""Polling for a condition, in place of a fixed sleep."""

import asyncio
import inspect
import textwrap
import time
from contextlib import suppress

import psutil

DEFAULT_TIMEOUT_SECONDS = 60
"""Long enough that only a failure reaches it, even on a loaded machine."""
_MIN_POLL_INTERVAL_SECONDS, _MAX_POLL_INTERVAL_SECONDS = 0.005, 0.1
_MAX_VALUE_CHARACTERS = 3000


async def wait_until(read, is_done=bool, timeout=2 * DEFAULT_TIMEOUT_SECONDS):
    """Call `read` until `is_done` accepts its result, and return that result. `read` may be asynchronous.

    After `timeout` seconds, raises an AssertionError that has the expected condition and the last value.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    interval = _MIN_POLL_INTERVAL_SECONDS
    while True:
        value = read()
        if inspect.isawaitable(value):
            value = await value
        if is_done(value):
            return value
        if time.monotonic() >= deadline:
            raise AssertionError(
                f"Timed out after {timeout} s.\n"
                f"Polled: {_describe_callable(read)}\n"
                f"Expected: {'a truthy value' if is_done is bool else _describe_callable(is_done)}\n"
                f"Last value: {_format_value(value)}"
            )
        interval = min(interval * 1.5, _MAX_POLL_INTERVAL_SECONDS)
        await asyncio.sleep(interval)


def _describe_callable(function):
    """A function's source and the values that it closes over, or a method's receiver and name."""
    if hasattr(function, "__self__") and not inspect.ismodule(function.__self__):
        return f"{_format_value(function.__self__)}.{function.__name__}"
    if not inspect.isfunction(function):
        return _format_value(function)
    try:
        lines = [textwrap.dedent(inspect.getsource(function)).strip()]
    except OSError:
        lines = [function.__qualname__]
    for name, value in inspect.getclosurevars(function).nonlocals.items():
        lines.append(f"  where {name} = {_format_value(value)}")
    return "\n".join(lines)


def _format_value(value):
    return repr(value)[:_MAX_VALUE_CHARACTERS]


def filter_alive(*processes):
    """The processes that are running. Zombies are excluded, because some containers never reap orphans."""
    running_processes = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running_processes.append(process)
    return running_processes
