"""The base class of tool adapters. An adapter starts one tool process and translates its protocol."""

import asyncio
import json
import logging
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from callup_contracts.directory import McpServer, Skill
from callup_contracts.frames import Steer, Task
from callup_contracts.limits import MIB
from callup_contracts.runs import Usage
from callup_runtime.api_client import ApiClient, is_loopback
from callup_runtime.errors import DaemonError, RunFailedError, classify_tool_error, convert_os_error
from callup_runtime.execution_log import ExecutionLog
from callup_runtime.files import write_private_file
from callup_runtime.git.commands import GitError
from callup_runtime.json_types import JsonObject
from callup_runtime.mcp_proxy import McpProxy
from callup_runtime.paths import RuntimePaths
from callup_runtime.permissions.requests import PermissionRequest
from callup_runtime.process.tool_process import ToolProcess
from callup_runtime.tools.autoload import AutoloadRules, Escape, scan_directory
from callup_runtime.tools.homes import OwnerPaths, get_pair_home
from callup_runtime.tools.withholding import list_withheld_files, restore_files, withhold_files

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 32 * MIB
_HANDSHAKE_TIMEOUT_SECONDS = 120
_EXIT_GRACE_SECONDS = 1
"""How long a tool may take, after its answer, to save its session and exit."""


@dataclass(frozen=True, kw_only=True)
class LaunchSpec:
    """The inputs of a tool process. None is specific to one run, so the process can be prestarted."""

    tool: str
    command: Sequence[str]
    directory: Path
    environment: dict[str, str] = field(repr=False)
    system_prompt: str
    model: str | None
    skills: Sequence[Skill]
    mcp_servers: Sequence[McpServer] = field(repr=False)
    session_id: str | None


@dataclass(frozen=True, kw_only=True)
class ProcessOptions:
    """What an adapter adds to the command and the environment of its `LaunchSpec`."""

    arguments: Sequence[str] = ()
    """Other users can read them, so they must contain no secret."""
    variables: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class SteerMessage:
    frame: Steer
    prompt: str

    @property
    def id(self) -> str:
        return self.frame.steer_id


class RunContext(Protocol):
    """The interface through which an adapter uses its run."""

    task: Task
    log: ExecutionLog
    mcp_proxy: McpProxy

    @property
    def is_awaiting_approval(self) -> bool: ...
    def record_model_response(self, session_id: str) -> None: ...
    def report_steer_read(self, steer_id: str) -> None: ...
    def report_steer_failed(self, steer_id: str) -> None: ...
    def report_usage(self, usage: Usage) -> None: ...
    async def request_permission(self, request: PermissionRequest) -> bool: ...


class ToolAdapter(ABC):
    variable_patterns: ClassVar[tuple[str, ...]] = ()
    """Match the daemon's variables that configure this tool."""
    settings_paths: ClassVar[tuple[str, ...]] = ()
    """The paths in a working directory from which the tool loads settings that can execute commands."""
    excluded_variables: ClassVar[tuple[str, ...]] = ()
    """The matches of `variable_patterns` that would load the owner's personal configuration."""
    autoload: ClassVar[AutoloadRules | None] = None
    login_hint: ClassVar[str] = "log it in"
    supports_steering: ClassVar[bool] = False
    supports_prestart: ClassVar[bool] = True
    uses_mcp: ClassVar[bool] = True
    max_prompt_characters: ClassVar[int | None] = 300_000

    process: ToolProcess
    run: RunContext
    """Undefined until `run_bound` is set."""

    def __init__(self, launch: LaunchSpec, paths: RuntimePaths, api: ApiClient) -> None:
        self.launch, self.paths, self.api = launch, paths, api
        self.run_bound = asyncio.Event()
        self._result: asyncio.Future[str | RunFailedError] = asyncio.get_running_loop().create_future()
        self._handshake: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._buffered_steers: list[SteerMessage] | None = []
        """None after `enable_steering`."""
        self._scratch_directory: Path | None = None
        self._output_buffer = bytearray()
        self.owner_paths = OwnerPaths(launch.environment)
        self._pair_home = get_pair_home(paths, launch.directory)
        self.home = self._pair_home / launch.tool
        """The tool's private configuration and sessions for this working directory."""
        self._notices: list[str] = []
        self._must_restore_files = False

    # Subclasses override the methods of this section.

    @abstractmethod
    def build_process_options(self) -> ProcessOptions:
        """Called once, before the process starts. It may write files."""

    def prepare_home(self) -> None:  # noqa: B027 (not every tool has a private home)
        """Write the owner's login and provider settings to `home`. Runs in a thread."""

    async def perform_handshake(self) -> None:  # noqa: B027 (not every tool has a handshake)
        """Exchange the initial messages. It has no token, and must cause no model request."""

    @abstractmethod
    async def send_prompt(self, prompt: str) -> None:
        """Start the turn. This or a message handler must then call `set_result` or raise `RunFailedError`."""

    def send_steer(self, steer: SteerMessage) -> None:  # noqa: B027 (not every tool can be steered)
        """A steer that is never reported as read is delivered to the next run."""

    def handle_message(self, message: JsonObject) -> None:  # noqa: B027 (not every tool prints JSON)
        """Called for each line of standard output."""

    def handle_output(self, data: bytes) -> None:
        """Parse a chunk of standard output as JSON lines."""
        *line_endings, remainder = data.split(b"\n")
        for line_ending in line_endings:
            line, self._output_buffer = self._output_buffer + line_ending, bytearray()
            if line.strip() and not self.is_finished:
                self.handle_message(self._parse_message(line))
        self._output_buffer += remainder
        if len(self._output_buffer) > MAX_LINE_BYTES:
            self._output_buffer.clear()
            raise self.build_output_error(f"a line of over {MAX_LINE_BYTES // MIB} MiB.")

    def handle_exit(self, exit_status: int) -> None:
        """Called if the process exits before `set_result`."""
        self.handle_output(b"\n")
        error_text = f"it exited with status {exit_status} before its answer. {self.process.stderr_tail}"
        raise self.build_tool_error(error_text.strip())

    def build_tool_error(
        self, error_text: str, status: int | None = None, resets_at: float | None = None
    ) -> RunFailedError:
        return classify_tool_error(self.launch.tool, self.login_hint, error_text, status, resets_at)

    # The run and the prestart pool call the methods of this section.

    @property
    def is_finished(self) -> bool:
        return self._result.done()

    def bind_run(self, run: RunContext) -> None:
        self.run = run
        self.run_bound.set()
        self._ensure_started()

    async def wait_until_ready(self) -> None:
        """Start the process, and wait until its handshake completes or fails."""
        futures: list[asyncio.Future[Any]] = [self._ensure_started(), self._result]
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)

    async def execute_prompt(self, prompt: str, stall_seconds: float) -> str:
        """Return the tool's answer. The run fails if the tool prints nothing for `stall_seconds`."""
        self.spawn_task(self._send_prompt_after_handshake(prompt))
        loop = asyncio.get_running_loop()
        self.process.record_activity()
        while not self.is_finished:
            is_ready = self._ensure_started().done()
            timeout = stall_seconds if is_ready else min(stall_seconds, _HANDSHAKE_TIMEOUT_SECONDS)
            if self.run.is_awaiting_approval:
                self.process.record_activity()
            remaining_seconds = self.process.last_activity_time + timeout - loop.time()
            if remaining_seconds <= 0:
                message = (
                    f"{self.launch.tool} printed no output for {timeout:g} seconds. Callup retries the run. "
                    "If the tool needs longer, increase `stall_seconds` in the runtime's settings."
                )
                self.set_result(RunFailedError("stalled", message))
            await asyncio.wait([self._result], timeout=max(remaining_seconds, 0))
        result = self._result.result()
        if isinstance(result, RunFailedError):
            raise result
        return result

    def submit_steer(self, steer: SteerMessage) -> None:
        if self._buffered_steers is not None:
            self._buffered_steers.append(steer)
        elif not self.is_finished:
            self.send_steer(steer)

    async def terminate(self, interruption: asyncio.Future[Any] | None = None) -> None:
        """Returns once the process tree has exited.

        With `interruption`, a tool that has answered gets a grace period, which ends when that resolves.
        """
        has_answered = self.is_finished and isinstance(self._result.result(), str)
        self.set_result(RunFailedError("tool_failed", f"{self.launch.tool} was terminated."))
        for task in self._tasks:
            task.cancel()
        if self._handshake:
            if has_answered and interruption:
                self.process.close_stdin()
                futures = [self.process.exit_status, interruption]
                await asyncio.wait(futures, timeout=_EXIT_GRACE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            await self.process.terminate()
        if self._must_restore_files:
            self._must_restore_files = False
            try:
                await restore_files(self.launch.directory, self._pair_home)
            except OSError, GitError, DaemonError:
                log.exception("Cannot restore the files withheld from %s", self.launch.directory)
        if self._scratch_directory:
            shutil.rmtree(self._scratch_directory, ignore_errors=True)

    # Subclasses call the methods of this section.

    def enable_steering(self) -> None:
        """Send the buffered steers. Call it once the tool has accepted the prompt."""
        steers, self._buffered_steers = self._buffered_steers, None
        for steer in steers or ():
            self.submit_steer(steer)

    def set_result(self, result: str | RunFailedError) -> None:
        """The first call wins. After it, no steer is sent and the output is ignored."""
        if not self.is_finished:
            self._result.set_result(result)

    @property
    def scratch_directory(self) -> Path:
        """A private temporary directory, which `terminate` deletes."""
        if self._scratch_directory is None:
            self._scratch_directory = Path(tempfile.mkdtemp(dir=self.paths.scratch_directory))
        return self._scratch_directory

    def remove_excluded_variables(self, variables: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in variables.items() if name not in self.excluded_variables}

    def write_home_file(self, name: str, text: str) -> None:
        path = self.home / name
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private_file(path, text, sync=False)

    def write_scratch_file(self, name: str, text: str) -> str:
        """Return the file's path."""
        path = self.scratch_directory / name
        path.write_text(text, "utf-8")
        return str(path)

    def send_message(self, message: JsonObject) -> None:
        self.process.write_stdin(json.dumps(message).encode() + b"\n")

    def spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """An exception in `coroutine` fails the run, and `terminate` cancels it."""

        async def run_coroutine() -> None:
            with self._capture_errors():
                await coroutine

        task = asyncio.create_task(run_coroutine())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        # A task that is cancelled before it starts never awaits `coroutine`.
        task.add_done_callback(lambda _: coroutine.close())
        return task

    async def request_permissions(self, *requests: PermissionRequest) -> bool:
        """Return whether all `requests` are allowed. It stops at the first denial."""
        for request in requests:
            if not await self.run.request_permission(request):
                return False
        self.process.record_activity()
        return True

    def build_output_error(self, description: str) -> RunFailedError:
        return RunFailedError("bad_output", f"{self.launch.tool} printed {description}")

    def decode_output(self, data: bytes | bytearray) -> str:
        try:
            return data.decode("utf-8-sig")
        except UnicodeError as error:
            raise self.build_output_error(f"text that is not UTF-8: {error}.") from None

    def _parse_message(self, line: bytearray) -> JsonObject:
        text = self.decode_output(line)
        try:
            message = json.loads(text)
        except ValueError, RecursionError:
            message = None
        if not isinstance(message, dict):
            raise self.build_output_error(f"a line that is not a JSON object: {text[:MIB]}")
        return message

    def _ensure_started(self) -> asyncio.Task[None]:
        """Start the process on the first call. Return the handshake's task."""
        if self._handshake is None:
            options = self.build_process_options()
            environment = self.remove_excluded_variables(self.launch.environment) | options.variables
            if self.uses_mcp or is_loopback(self.api.url):
                for name in ("NO_PROXY", "no_proxy"):
                    hosts = self.launch.environment.get(name) or self.launch.environment.get(name.swapcase())
                    environment[name] = ",".join(filter(None, [hosts, "localhost,127.0.0.1,::1"]))
            command = [*self.launch.command, *options.arguments]
            self.process = ToolProcess(
                command, self.launch.directory, environment, self._on_output, self._prepare_files
            )
            self.process.exit_status.add_done_callback(self._on_exit)
            self._handshake = self.spawn_task(self._perform_handshake_after_startup())
        return self._handshake

    async def _prepare_files(self) -> bool:
        """Return whether the process may start."""
        if self.autoload:
            with self._capture_errors():
                escapes = await asyncio.to_thread(self._scan_and_prepare_home, self.autoload)
                if escapes or list_withheld_files(self._pair_home):
                    await self._withhold_escapes(escapes)
        return not self.is_finished

    def _scan_and_prepare_home(self, rules: AutoloadRules) -> list[Escape]:
        try:
            self.prepare_home()
        except (TypeError, AttributeError) as error:
            message = (
                f"The owner's configuration of {self.launch.tool} has a value of the wrong type: {error}."
            )
            raise RunFailedError("runtime_error", message) from None
        result = scan_directory(self.launch.directory, rules)
        self._notices += [
            f"Left out a part of {escape.path}: {escape.reason}." for escape in result.outside_imports
        ]
        return result.escapes

    async def _withhold_escapes(self, escapes: list[Escape]) -> None:
        if not self.run_bound.is_set():
            # Files are moved only during a run, which holds the pair's lock.
            raise RunFailedError(
                "runtime_error", f"{self.launch.tool} cannot be prestarted in this directory."
            )
        self._must_restore_files = True
        await withhold_files(self.launch.directory, self._pair_home, escapes)
        files = list_withheld_files(self._pair_home)
        self._notices += [f"Left out {file.path}: {file.reason}." for file in files]

    async def _perform_handshake_after_startup(self) -> None:
        await asyncio.shield(self.process.startup)
        if not self.is_finished:
            await self.perform_handshake()

    async def _send_prompt_after_handshake(self, prompt: str) -> None:
        await asyncio.shield(self._ensure_started())
        for notice in self._notices:
            self.run.log.add_step("notice", notice)
        if not self.is_finished:
            await self.send_prompt(prompt)

    def _on_output(self, data: bytes) -> None:
        if not self.is_finished:
            with self._capture_errors():
                self.handle_output(data)

    def _on_exit(self, exit_status: asyncio.Future[int]) -> None:
        if not self.is_finished:
            with self._capture_errors():
                self.handle_exit(exit_status.result())

    @contextmanager
    def _capture_errors(self) -> Iterator[None]:
        """Convert an exception to this run's result, so that it affects no other run."""
        try:
            yield
        except RunFailedError as error:
            self.set_result(error)
        except OSError as error:
            self.set_result(convert_os_error(error))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            self.set_result(self.build_output_error(f"a message with an unexpected structure: {error!r}"))
        except Exception as error:
            self.set_result(RunFailedError("runtime_error", str(error)))


def format_content(value: object) -> str:
    """Format the input or result of a tool call for the execution log."""
    if isinstance(value, list):
        return "\n".join(map(format_content, value))
    if not isinstance(value, dict):
        return "" if value is None else str(value)
    if value.get("type") in ("text", "content", "image"):
        return format_content(value.get(value["type"], "[an image]"))
    return format_content(value["command"]) if "command" in value else json.dumps(value, ensure_ascii=False)
