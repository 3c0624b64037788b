"""Restarts a stack's child processes when they exit, and rotates their logs."""

import asyncio
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from callup_chassis.observability.host_resources import describe_exhausted_resource
from callup_chassis.observability.logs import print_error
from callup_local.processes import ChildProcess

MAX_LOG_BYTES = 32 * 2**20
_POLL_INTERVAL_SECONDS = 0.25
_MAX_RESTART_DELAY_SECONDS = 30
_STABLE_UPTIME_SECONDS = 10


async def supervise_process(child: ChildProcess) -> None:
    """Restart `child` after each exit until cancelled, with exponential backoff if it exits repeatedly."""
    restart_delay, log_path = 0.0, child.log_path
    while True:
        started_at = time.monotonic()
        while child.is_running:
            if log_path.exists() and log_path.stat().st_size > MAX_LOG_BYTES:
                await asyncio.to_thread(_rotate_log, log_path)
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        if time.monotonic() - started_at > _STABLE_UPTIME_SECONDS:
            restart_delay = 0
        print_error(f"{child.build_exit_error()} Restarting it.")
        await asyncio.sleep(restart_delay)
        restart_delay = min(max(2 * restart_delay, 0.5), _MAX_RESTART_DELAY_SECONDS)
        try:
            child.spawn()
        except OSError as error:
            print_error(f"Cannot restart {child.name}. {describe_exhausted_resource(error) or error}")


def _rotate_log(log_path: Path) -> None:
    # The child holds the file open for appending, so it is truncated, not renamed.
    # On a full disk the copy fails, and truncating the log frees space.
    with suppress(OSError):
        shutil.copy(log_path, log_path.with_suffix(".log.1"))
    with suppress(OSError):
        os.truncate(log_path, 0)
