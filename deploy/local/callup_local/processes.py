"""A stack's child processes: spawning, readiness, shutdown, and clean-up of orphans."""

import asyncio
import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from callup_chassis.observability.host_resources import DISK_FULL_MESSAGE, describe_error_text, is_disk_full
from callup_local.data_directory import DataDirectory, try_lock
from callup_local.errors import StackError, format_cause

READY_TIMEOUT_SECONDS = 180
STOP_TIMEOUT_SECONDS = 25
_MIN_OPEN_FILE_LIMIT = 1024
_LOG_TAIL_BYTES = 64 * 1024
_POLL_INTERVAL_SECONDS = 0.05
_LAUNCHER = Path(__file__).with_name("launcher.py")


@dataclass(eq=False)
class ChildProcess:
    """Start it from the main thread: Linux sends `orphan_signal` when the spawning thread exits."""

    name: str
    command: Sequence[str | Path]
    data_directory: DataDirectory = field(repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Added to this process's environment. Secrets go here or in a file, never in `command`."""
    cwd: Path | None = None
    probe: Callable[[], Awaitable[bool]] | None = field(default=None, repr=False)
    """The readiness probe."""
    orphan_signal: signal.Signals = signal.SIGKILL
    """The signal that the child receives if this process dies."""
    _process: subprocess.Popen[bytes] | None = field(default=None, init=False, repr=False)
    _log_offset: int = field(default=0, init=False, repr=False)
    """The offset in the log at which the latest process's output starts."""

    @property
    def log_path(self) -> Path:
        return self.data_directory.ensure_subdirectory("logs") / f"{self.name}.log"

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._spawned_process.pid

    @property
    def _spawned_process(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise RuntimeError(f"{self.name} was never started")
        return self._process

    def spawn(self, stdout: int | None = None) -> None:
        """Start the process unless it is running, without waiting for `probe`."""
        if self.is_running:
            return
        pid_file = self.data_directory.ensure_subdirectory("pids") / f"{self.name}.pid"
        launcher = [sys.executable, "-IS", _LAUNCHER, os.getpid(), self.orphan_signal.value, pid_file]
        self.log_path.touch(mode=0o600)
        with self.log_path.open("ab") as log:
            self._log_offset = log.tell()
            self._process = subprocess.Popen(
                [str(argument) for argument in (*launcher, *self.command)],
                env={**os.environ, **self.env},
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                stdout=log if stdout is None else stdout,
                stderr=log,
                umask=0o077,
                # Ctrl-C reaches only the parent, which then stops its children in order.
                start_new_session=True,
            )

    async def start(self) -> None:
        """Spawn the process, and wait until `probe` succeeds."""
        self.spawn()
        if self.probe:
            await self.wait_until(self.probe)

    async def wait_until[T](self, probe: Callable[[], Awaitable[T | None]]) -> T:
        """Poll `probe` until its result is truthy. Raises `StackError` on timeout or if the child exits."""
        deadline = time.monotonic() + READY_TIMEOUT_SECONDS
        while not (result := await probe()):
            if not self.is_running:
                raise self.build_exit_error()
            if time.monotonic() > deadline:
                raise self._build_error(f"was not ready after {READY_TIMEOUT_SECONDS} s")
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        return result

    async def run(self, stdout: int | None = None, timeout_seconds: float = READY_TIMEOUT_SECONDS) -> None:
        """Run the program to completion. Raises `StackError` on a nonzero exit status or on timeout."""
        self.spawn(stdout)
        try:
            if not await self._wait_for_exit(timeout_seconds):
                raise self._build_error(f"did not finish in {timeout_seconds} s")
            if self._spawned_process.returncode:
                raise self.build_exit_error()
        finally:
            await self.kill()

    def send_signal(self, signal_number: signal.Signals) -> None:
        """Do nothing if the process is not running."""
        if self.is_running:
            self._spawned_process.send_signal(signal_number)

    async def stop(self) -> int | None:
        """Send SIGTERM, then SIGKILL after `STOP_TIMEOUT_SECONDS`. Return the exit status."""
        self.send_signal(signal.SIGTERM)
        self.send_signal(signal.SIGCONT)
        await self._wait_for_exit(STOP_TIMEOUT_SECONDS)
        await self.kill()
        return self._process.returncode if self._process else None

    async def kill(self) -> None:
        if self.is_running:
            _kill_group(self.pid)
            await self._wait_for_exit(READY_TIMEOUT_SECONDS)

    async def restart(self) -> None:
        await self.stop()
        await self.start()

    def build_exit_error(self) -> StackError:
        """Describe the exit of a child that has terminated."""
        status = self._spawned_process.returncode
        event = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        last_line = self._read_log_tail().strip().rpartition("\n")[2]
        return self._build_error(event, last_line if status > 0 else "")

    def _build_error(self, event: str, last_line: str = "") -> StackError:
        """An exhausted resource replaces `last_line`, which then shows only a secondary error."""
        cause = (
            DISK_FULL_MESSAGE
            if is_disk_full(self.data_directory.path)
            else describe_error_text(self._read_log_tail())
        )
        if cause:
            return StackError(f"{self.name} {event}. {cause} See {self.log_path}.")
        message = f"{self.name} {event}{f': {format_cause(last_line)}' if last_line else ''}."
        # The JVM reports a jar that it cannot open as a missing class.
        if 0 <= (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) < _MIN_OPEN_FILE_LIMIT:
            message += f" The open-file limit is only {limit}: raise it (`ulimit -n`, or `LimitNOFILE`)."
        return StackError(f"{message} See {self.log_path}.")

    def _read_log_tail(self) -> str:
        try:
            with self.log_path.open("rb") as log:
                size = log.seek(0, os.SEEK_END)
                # After a rotation, the log is shorter than `_log_offset`.
                log.seek(max(self._log_offset if self._log_offset <= size else 0, size - _LOG_TAIL_BYTES))
                return log.read().decode(errors="replace")
        except OSError as error:
            return str(error)

    async def _wait_for_exit(self, timeout_seconds: float) -> bool:
        deadline = time.monotonic() + timeout_seconds
        while self.is_running and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS / 2)
        return not self.is_running


async def run_concurrently(coroutines: Iterable[Coroutine[Any, Any, object]]) -> None:
    """The first error cancels the other coroutines, and is raised without an `ExceptionGroup`."""
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
    except ExceptionGroup as errors:
        first_error = errors.exceptions[0]
        raise first_error from first_error.__cause__


async def kill_orphaned_processes(data_directory: DataDirectory) -> None:
    """Kill the processes that an earlier stack in `data_directory` left running."""
    for path in data_directory.ensure_subdirectory("pids").glob("*.pid"):
        with path.open("rb") as pid_file:
            if try_lock(pid_file.fileno()):
                continue
            pid, deadline = int(pid_file.read()), time.monotonic() + STOP_TIMEOUT_SECONDS
            _kill_group(pid)
            while not try_lock(pid_file.fileno()):
                if time.monotonic() > deadline:
                    raise StackError(f"Process {pid} of an earlier start still runs. Kill it and try again.")
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)


def _kill_group(leader_pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader_pid, signal.SIGKILL)
