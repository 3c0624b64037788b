"""The daemon's main loop: it receives tasks from the gateway and executes them as runs."""

import asyncio
import logging
import shutil
import signal
import time
from contextlib import suppress

import psutil

from callup_contracts import frames
from callup_contracts.masking import Mask
from callup_runtime.api_client import ApiClient
from callup_runtime.connection import GatewayConnection, RuntimeRejectedError
from callup_runtime.erasure import SessionEraser
from callup_runtime.errors import DaemonError
from callup_runtime.journal import RESTART_MESSAGE, Journal
from callup_runtime.model_files import save_model
from callup_runtime.paths import RuntimePaths
from callup_runtime.prestart import PrestartPool
from callup_runtime.registration import RuntimeIdentity
from callup_runtime.run import Run, RunDependencies, RunResult
from callup_runtime.status import DaemonStatus, PendingApproval, RunStatus
from callup_runtime.tools.discovery import InstalledTool, discover_tools
from callup_runtime.workdirs.cleanup import clean_unused_directories
from callup_runtime.workdirs.pairs import PairStore

log = logging.getLogger(__name__)

_CLEANUP_INTERVAL_SECONDS = 6 * 3600
_STATUS_DEBOUNCE_SECONDS = 0.2
_SHUTDOWN_REPORT_TIMEOUT_SECONDS = 2
_MAX_FINISHED_RUN_IDS = 10_000


async def run_daemon(paths: RuntimePaths, identity: RuntimeIdentity, secrets: list[str]) -> None:
    """Run until a signal or `RuntimeRejectedError`. The caller holds `paths.acquire_lock()`."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("callup_runtime").setLevel(logging.INFO)
    shutil.rmtree(paths.scratch_directory, ignore_errors=True)
    paths.scratch_directory.mkdir(mode=0o700, exist_ok=True)
    discovery = await discover_tools(paths.load_settings())
    for message in discovery.errors:
        log.warning("A tool is unavailable. %s", message)
    await Daemon(paths, identity, discovery.tools, secrets).run_until_stopped()


class Daemon:
    """Implements `ConnectionListener`."""

    def __init__(
        self, paths: RuntimePaths, identity: RuntimeIdentity, tools: list[InstalledTool], secrets: list[str]
    ) -> None:
        self._paths, self._identity, self._capacity = paths, identity, paths.load_settings().capacity
        self._api = ApiClient(identity.url)
        self._journal = Journal(paths.journal_file)
        self._pairs = PairStore(paths)
        self._prestart_pool = PrestartPool(self._pairs, self._schedule_status_write)
        self._tools = {tool.name: tool for tool in tools}
        self._dependencies = RunDependencies(
            paths=paths,
            api=self._api,
            journal=self._journal,
            pairs=self._pairs,
            prestart_pool=self._prestart_pool,
            tools=self._tools,
            secrets=[identity.token, *secrets],
            on_status_change=self._schedule_status_write,
        )
        self._eraser = SessionEraser(self._dependencies, identity.token)
        self._runs: dict[str, Run] = {}
        self._finished_run_ids: dict[str, None] = {}
        """An ordered set, which deduplicates redelivered tasks."""
        self._run_tasks: set[asyncio.Task[None]] = set()
        self._is_online = self._is_stopping = False
        self._connection_error: str | None = None
        self._status_timer: asyncio.TimerHandle | None = None
        self._cleanup_task: asyncio.Task[None] | None = None
        self._last_cleanup_time = 0.0

    async def run_until_stopped(self) -> None:
        connection = GatewayConnection(self._api, self._identity.token, self._journal, self)
        connection_task = asyncio.create_task(connection.maintain_connection())
        stop_requested = asyncio.Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_requested.set)
        connection_task.add_done_callback(lambda _: stop_requested.set())
        self._write_status()
        self._start_cleanup_if_due()
        eraser_task = asyncio.create_task(self._eraser.poll_forever())
        await stop_requested.wait()
        eraser_task.cancel()
        await self._stop_runs(wait_for_acks=self._is_online and not connection_task.done())
        connection_task.cancel()
        self._connection_error = None
        try:
            with suppress(asyncio.CancelledError):
                await connection_task
        except RuntimeRejectedError as error:
            self._connection_error = str(error)
            raise
        finally:
            self._is_online = False
            self._write_status()
            await self._api.close()
            self._journal.close()

    async def _stop_runs(self, *, wait_for_acks: bool) -> None:
        self._is_stopping = True
        for run in self._runs.values():
            run.interrupt(RunResult(outcome="failed", reason="runtime_restarted", message=RESTART_MESSAGE))
        await asyncio.gather(*self._run_tasks, return_exceptions=True)
        await self._prestart_pool.close()
        if wait_for_acks:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._journal.drained.wait(), _SHUTDOWN_REPORT_TIMEOUT_SECONDS)

    def build_hello(self) -> frames.Hello:
        tools = [tool.descriptor for tool in self._tools.values()]
        return frames.Hello(
            capacity=self._capacity,
            steering=any(tool.steering for tool in tools),
            active_run_ids=sorted(self._journal.active_run_ids),
            tools=tools,
        )

    def handle_frame(self, frame: frames.GatewayFrame) -> None:
        run = self._runs.get(getattr(frame, "run_id", ""))
        match frame:
            case frames.Welcome():
                self._is_online, self._connection_error = True, None
                log.info("Connected to %s, with %s", self._identity.url, ", ".join(self._tools))
                # The server may have been upgraded, which can change its MCP tools.
                self._api.clear_mcp_cache()
                self._prestart_pool.evict_all()
                self._eraser.request_poll()
            case frames.Task():
                self._start_run(frame)
            case frames.Steer() if run:
                run.add_steer(frame)
            case frames.ApprovalAnswer() if run:
                run.approvals.resolve_approval(frame.approval_id, frame.decision)
            case frames.Stop() | frames.Rejected(reason="unknown_run") if run:
                run.interrupt(RunResult(outcome="cancelled"))
            case frames.Stop() if frame.run_id not in self._journal.active_run_ids:
                self._record_finished_run(frame.run_id)
                self._journal.add_report(frames.Finished(run_id=frame.run_id, outcome="cancelled"))
        self._schedule_status_write()

    def handle_disconnect(self, cause: str) -> None:
        if cause != self._connection_error:
            log.warning("Not connected, retrying: %s", cause)
        self._is_online, self._connection_error = False, cause
        self._schedule_status_write()

    def _start_run(self, task: frames.Task) -> None:
        is_duplicate = task.run_id in self._finished_run_ids or task.run_id in self._journal.active_run_ids
        # The gateway redelivers a task that was not started after the next `hello`.
        if self._is_stopping or is_duplicate:
            return
        run = self._runs[task.run_id] = Run(task, self._dependencies)
        self._journal.add_report(frames.Started(run_id=task.run_id))
        run_task = asyncio.create_task(self._execute_run(run))
        self._run_tasks.add(run_task)
        run_task.add_done_callback(self._run_tasks.discard)

    async def _execute_run(self, run: Run) -> None:
        task = run.task
        log.info(
            "Run %s started: %r on %r, trace %s", task.run_id, task.agent.name, task.issue.key, task.trace_id
        )
        try:
            await run.execute()
        finally:
            del self._runs[task.run_id]
            self._record_finished_run(task.run_id)
            self._schedule_status_write()
        self._start_cleanup_if_due()

    def _record_finished_run(self, run_id: str) -> None:
        self._finished_run_ids[run_id] = None
        if len(self._finished_run_ids) > _MAX_FINISHED_RUN_IDS:
            del self._finished_run_ids[next(iter(self._finished_run_ids))]

    def _start_cleanup_if_due(self) -> None:
        """Only runs create working directories, so calling this after each run replaces a timer."""
        if time.time() - self._last_cleanup_time > _CLEANUP_INTERVAL_SECONDS and not self._is_stopping:
            self._last_cleanup_time = time.time()
            with suppress(DaemonError):
                days = self._paths.load_settings().keep_days
                self._cleanup_task = asyncio.create_task(clean_unused_directories(self._pairs, days))

    def _schedule_status_write(self) -> None:
        if self._status_timer is None:
            loop = asyncio.get_running_loop()
            self._status_timer = loop.call_later(_STATUS_DEBOUNCE_SECONDS, self._write_status)

    def _write_status(self) -> None:
        self._status_timer = None
        process = psutil.Process()
        status = DaemonStatus(
            pid=process.pid,
            started=process.create_time(),
            url=self._identity.url,
            runtime_id=self._identity.id,
            online=self._is_online,
            trouble=self._connection_error,
            tools=[tool.descriptor for tool in self._tools.values()],
            runs=[_build_run_status(run) for run in self._runs.values()],
            unacknowledged=len(self._journal),
            prestarted=len(self._prestart_pool),
        )
        with suppress(OSError):
            save_model(self._paths.status_file, status, sync=False)


def _build_run_status(run: Run) -> RunStatus:
    # A mask without secrets only replaces the characters that cannot be encoded as UTF-8.
    sanitize = Mask([])
    approvals = [
        PendingApproval(
            id=approval_id,
            tool=sanitize(approval.request.tool),
            detail=sanitize(approval.request.detail),
            hidden=approval.request.hidden,
        )
        for approval_id, approval in run.approvals.open_approvals.items()
    ]
    return RunStatus(
        id=run.task.run_id, issue_key=run.task.issue.key, agent_name=run.task.agent.name, approvals=approvals
    )
