"""Runs a tool as a subprocess under `reaper.py`."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast, override

import psutil

from callup_runtime.errors import DaemonError

_REAPER_COMMAND = (
    sys.executable,
    "-IS",
    str(Path(__file__).with_name("reaper.py")),
    str(Path(psutil.__file__).parents[1]),
)
_NOT_STARTED_STATUS = 127
_MAX_STDERR_BYTES = 64_000
_MAX_COMMAND_OUTPUT_BYTES = 10_000
_COMMAND_TIMEOUT_SECONDS = 60
_PIPE_DRAIN_TIMEOUT_SECONDS = 2


class ToolProcess(asyncio.SubprocessProtocol):
    def __init__(
        self,
        command: Sequence[str],
        directory: Path,
        environment: Mapping[str, str],
        on_output: Callable[[bytes], None],
        before_start: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
        """`before_start` is never cancelled. If it returns False, the process does not start."""
        loop = asyncio.get_running_loop()
        self.exit_status: asyncio.Future[int] = loop.create_future()
        """Resolves once the process tree has exited and its output has been read."""
        self.last_activity_time = loop.time()
        self._on_output, self._before_start = on_output, before_start
        self._stderr = b""
        control_read_fd, control_write_fd = os.pipe()
        self._control_pipe = os.fdopen(control_write_fd, "wb")
        # A separate task: on cancellation asyncio would kill the reaper, and leave the tool running.
        self.startup = loop.create_task(self._spawn_reaper(command, directory, environment, control_read_fd))

    async def _spawn_reaper(
        self, command: Sequence[str], directory: Path, environment: Mapping[str, str], control_fd: int
    ) -> None:
        try:
            if self._before_start and not await self._before_start():
                self.exit_status.set_result(_NOT_STARTED_STATUS)
                return
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                *(*_REAPER_COMMAND, str(control_fd), *command),
                cwd=directory,
                env=environment,
                pass_fds=[control_fd],
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._stderr = str(error).encode()
            self.exit_status.set_result(_NOT_STARTED_STATUS)
        finally:
            os.close(control_fd)

    @override
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    @override
    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1:
            self._on_output(data)
        else:
            self._stderr = (self._stderr + data)[-_MAX_STDERR_BYTES:]
        self.record_activity()

    @override
    def process_exited(self) -> None:
        # A process that escaped the reaper could keep the pipes open indefinitely.
        asyncio.get_running_loop().call_later(_PIPE_DRAIN_TIMEOUT_SECONDS, self._transport.close)

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._transport.close()
        self.exit_status.set_result(self._transport.get_returncode() or 0)

    @property
    def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    def record_activity(self) -> None:
        self.last_activity_time = asyncio.get_running_loop().time()

    def write_stdin(self, data: bytes) -> None:
        if not self.exit_status.done() and not self._stdin.is_closing():
            self._stdin.write(data)

    def close_stdin(self) -> None:
        if self.startup.done() and not self.exit_status.done():
            self._stdin.close()

    async def terminate(self) -> None:
        """Returns once the tool and all its descendants have exited."""
        self._control_pipe.close()
        await asyncio.shield(self.exit_status)

    def measure_resident_megabytes(self) -> float:
        size_bytes = 0
        if not self.exit_status.done():
            with suppress(psutil.Error):
                reaper = psutil.Process(self._transport.get_pid())
                for process in (reaper, *reaper.children(recursive=True)):
                    size_bytes += process.memory_info().rss
        return size_bytes / 2**20


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    exit_status: int
    output: str
    """The start of standard output, followed by the end of standard error."""


async def run_command(command: Sequence[str], environment: Mapping[str, str]) -> CommandResult:
    """Run a short command. Raises `DaemonError` on timeout."""
    output = bytearray()

    def append_output(data: bytes) -> None:
        output.extend(data[: max(0, _MAX_COMMAND_OUTPUT_BYTES - len(output))])

    process = ToolProcess(command, Path("/"), environment, append_output)
    try:
        await asyncio.shield(process.startup)
        process.close_stdin()
        exit_status = await asyncio.wait_for(asyncio.shield(process.exit_status), _COMMAND_TIMEOUT_SECONDS)
    except TimeoutError:
        raise DaemonError(
            f"`{' '.join(command)}` did not exit in {_COMMAND_TIMEOUT_SECONDS} seconds."
        ) from None
    finally:
        await process.terminate()
    text = f"{output.decode(errors='replace')} {process.stderr_tail}".strip()
    return CommandResult(exit_status=exit_status, output=text)
