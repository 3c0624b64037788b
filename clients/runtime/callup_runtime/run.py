"""Executes one run, from its `task` frame to its `finished` report."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from callup_contracts import frames, limits
from callup_contracts.masking import Mask
from callup_contracts.repository_credentials import parse_credentials
from callup_contracts.runs import Approval, Usage
from callup_runtime.api_client import ApiClient
from callup_runtime.errors import DaemonError, RunFailedError, convert_os_error
from callup_runtime.execution_log import ExecutionLog, truncate_middle
from callup_runtime.git.addresses import add_git_credentials
from callup_runtime.journal import Journal
from callup_runtime.masking import find_task_secrets
from callup_runtime.mcp_proxy import McpProxy
from callup_runtime.outputs import spool_output
from callup_runtime.paths import RuntimePaths
from callup_runtime.permissions.approvals import ApprovalManager, build_denied_error
from callup_runtime.permissions.consent import RepositoryConsent
from callup_runtime.permissions.requests import PermissionRequest, build_repository_request
from callup_runtime.prestart import PrestartPool
from callup_runtime.process.environment import build_git_variables, select_variables
from callup_runtime.prompt import context, rendering
from callup_runtime.tools.adapter import LaunchSpec, SteerMessage, ToolAdapter
from callup_runtime.tools.discovery import InstalledTool
from callup_runtime.tools.launch_requests import build_launch_requests
from callup_runtime.tools.session_files import can_resume_after_move
from callup_runtime.workdirs.pairs import Pair, PairStore, Session, get_pair_key

log = logging.getLogger(__name__)

_CHAT_BATCH_DELAY_SECONDS = 0.03
_BATCH_DELAY_SECONDS = 0.25
_MAX_MESSAGE_CHARACTERS = 2000
_MAX_APPROVAL_DETAIL_CHARACTERS = 7000


@dataclass(frozen=True, kw_only=True)
class RunDependencies:
    """The objects that all runs share."""

    paths: RuntimePaths
    api: ApiClient
    journal: Journal
    pairs: PairStore
    prestart_pool: PrestartPool
    tools: dict[str, InstalledTool]
    secrets: list[str]
    on_status_change: Callable[[], None]


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """The content of the `finished` report, before masking and truncation."""

    outcome: Literal["completed", "failed", "cancelled"]
    output: str = ""
    reason: str | None = None
    message: str = ""
    retry_at: datetime | None = None


class Run:
    """Implements `RunContext` for its tool adapter."""

    _installed_tool: InstalledTool
    _pair: Pair

    def __init__(self, task: frames.Task, dependencies: RunDependencies) -> None:
        self.task, self._dependencies = task, dependencies
        self._paths, self._pairs, self._journal = dependencies.paths, dependencies.pairs, dependencies.journal
        self._repository = task.project.repository if task.project else None
        credentials = parse_credentials(self._repository or "")
        repository_secrets = credentials.secrets if credentials else []
        self._mask = Mask([*dependencies.secrets, *repository_secrets, *find_task_secrets(task, os.environ)])
        batch_delay = _CHAT_BATCH_DELAY_SECONDS if task.focus == "chat" else _BATCH_DELAY_SECONDS
        self.log = ExecutionLog(task.run_id, self._journal, self._mask, batch_delay)
        self.mcp_proxy = McpProxy(api=dependencies.api, token=task.token, mask=self._mask)
        self.approvals = ApprovalManager(self._paths, task, self._send_approval_request)
        self._consent = RepositoryConsent(
            approvals=self.approvals,
            repositories=self._pairs.repositories,
            request_permission=self.request_permission,
            add_notice=lambda text: self.log.add_step("notice", text),
        )
        self._is_directory_prepared = False
        self._steers: dict[str, frames.Steer | None] = {}
        """By `steer_id`, in order of arrival. None once the steer is reported as read or failed."""
        self._usage: Usage | None = None
        self._adapter: ToolAdapter | None = None
        self._seen_number = 0
        self._has_model_responded = False
        self._interruption: asyncio.Future[RunResult] = asyncio.get_running_loop().create_future()

    def add_steer(self, frame: frames.Steer) -> None:
        if frame.steer_id not in self._steers:
            self._steers[frame.steer_id] = frame
            if self._adapter:
                self._adapter.submit_steer(_build_steer_message(frame))

    def interrupt(self, result: RunResult) -> None:
        """End the run with `result`, unless it has already ended."""
        if not self._interruption.done():
            self._interruption.set_result(result)

    async def execute(self) -> None:
        async with self._pairs.reserve_pair(get_pair_key(self.task)):
            execution = asyncio.create_task(self._compute_result())
            await asyncio.wait([execution, self._interruption], return_when=asyncio.FIRST_COMPLETED)
            result = execution.result() if execution.done() else self._interruption.result()
            execution.cancel()
            await asyncio.wait([execution])
            if self._adapter:
                await self._adapter.terminate(interruption=self._interruption)
            self.mcp_proxy.close()
            self.log.flush()
            self._journal.add_report(self._build_finished_report(result))
            log.info("Run %s ended: %s", self.task.run_id, result.reason or result.outcome)
            if result.outcome == "completed":
                with suppress(OSError, RunFailedError, DaemonError):
                    self._prestart_tools()
            if self._is_directory_prepared:
                await self._pairs.export_branch(self._pair)

    async def _compute_result(self) -> RunResult:
        try:
            return RunResult(outcome="completed", output=await self._run_tool())
        except RunFailedError as error:
            failure = error
        except OSError as error:
            failure = convert_os_error(error)
        except DaemonError as error:
            failure = RunFailedError("runtime_error", str(error))
        except Exception as error:
            log.exception("Run %s failed with an internal error", self.task.run_id)
            failure = RunFailedError("runtime_error", f"Internal error in the runtime: {error!r}")
        return RunResult(
            outcome="failed", reason=failure.reason, message=failure.message, retry_at=failure.retry_at
        )

    async def _run_tool(self) -> str:
        """Return the tool's answer. If the stored session cannot be resumed, a new one is started."""
        tools = self._dependencies.tools
        name = self.task.agent.tool or next(iter(tools))
        if name not in tools:
            raise RunFailedError(
                "tool_missing", f"The runtime has no tool named {name}. Install it and restart the runtime."
            )
        self._installed_tool = tools[name]
        self._pair = self._pairs.resolve_pair(self.task)
        await self._prepare_directory()
        await self._require_launch_permissions()
        session = self._select_session()
        try:
            return await self._run_session(session)
        except RunFailedError as error:
            if session is None or self._has_model_responded or error.reason != "tool_failed":
                raise
            self.log.add_step(
                "notice", f"The previous session could not be resumed, so a new one starts. {error.message}"
            )
        if self._adapter:
            await self._adapter.terminate()
        return await self._run_session(None)

    async def _prepare_directory(self) -> None:
        pool, pair = self._dependencies.prestart_pool, self._pair
        if self._repository:
            await self._consent.require_repository(self._repository, pair.directory)
        if not pair.directory.exists():
            # A tool that was prestarted for the pair is in a directory that has been deleted.
            pool.evict_tool(pair.key)
        await pool.adopt_spare(self.task, pair)
        await self._pairs.prepare_directory(pair)
        self._is_directory_prepared = True
        if self._repository:
            await self._consent.require_submodules(self._repository, pair.directory)

    async def _require_launch_permissions(self) -> None:
        # A deny rule also applies to the variables that need no approval.
        for name in self.task.agent.environment:
            request = PermissionRequest("Env", name)
            if self.approvals.is_denied(request, self._pair.directory):
                raise build_denied_error(request)
        adapter_class = self._installed_tool.adapter_class
        for request in build_launch_requests(self.task, adapter_class, self._pair.directory):
            if not await self.request_permission(request):
                raise build_denied_error(request)

    def _select_session(self) -> Session | None:
        session, name = self._pair.session, self._installed_tool.name
        if session is None or session.tool != name:
            return None
        has_moved = session.previous_directory is not None
        if has_moved and not can_resume_after_move(self._paths, self._pair.directory, name, session.id):
            self.log.add_step("notice", f"The working directory has moved, so {name} starts a new session.")
            return None
        return session

    async def _run_session(self, session: Session | None) -> str:
        api, task, pair = self._dependencies.api, self.task, self._pair
        launch = self._build_launch_spec(pair, session)
        prestarted_adapter = await self._dependencies.prestart_pool.take_tool(pair.key, launch)
        adapter = self._adapter = prestarted_adapter or self._create_adapter(launch)
        for frame in self._steers.values():
            if frame:
                adapter.submit_steer(_build_steer_message(frame))
        adapter.bind_run(self)
        thread = await context.fetch_thread(api, task)
        triggers = await context.fetch_triggers(api, task)
        prompt_context = context.build_prompt_context(task, pair, session, triggers, thread)
        prompt_context.attachment_paths = await context.download_attachments(
            api, task, triggers, pair.directory
        )
        if adapter.max_prompt_characters:
            context.write_overflow_comments(prompt_context, adapter.max_prompt_characters, pair.directory)
        self._seen_number = prompt_context.seen_number
        prompt = rendering.render_task_prompt(task, prompt_context)
        return await adapter.execute_prompt(prompt, self._paths.load_settings().stall_seconds)

    def _build_launch_spec(self, pair: Pair, session: Session | None) -> LaunchSpec:
        agent, tool = self.task.agent, self._installed_tool
        patterns = [*tool.adapter_class.variable_patterns, *self._paths.load_settings().pass_environment]
        variables = select_variables(os.environ, patterns)
        variables |= build_git_variables(self._paths.work_directory, agent.name, variables)
        return LaunchSpec(
            tool=tool.name,
            command=tool.command,
            directory=pair.directory,
            environment=add_git_credentials(variables, self._repository) | agent.environment,
            system_prompt=rendering.render_system_prompt(self.task),
            model=agent.model,
            skills=agent.skills,
            mcp_servers=[server for server in agent.mcp_servers if server.name != "callup"],
            session_id=session.id if session else None,
        )

    def _create_adapter(self, launch: LaunchSpec) -> ToolAdapter:
        return self._installed_tool.adapter_class(launch, self._paths, self._dependencies.api)

    def _prestart_tools(self) -> None:
        """Start one tool for a follow-up on this issue, and one in a spare for the agent's next issue."""
        pool, settings, tool = (
            self._dependencies.prestart_pool,
            self._paths.load_settings(),
            self._installed_tool,
        )
        if not (tool.adapter_class.supports_prestart and pool.has_capacity(1, tool.name, settings)):
            return
        if adapter := self._create_prestart_adapter(self._pair):
            pool.add_tool(self._pair.key, adapter, settings)
            if pool.has_capacity(2, tool.name, settings):
                pool.add_spare(self.task, self._create_prestart_adapter, settings)

    def _create_prestart_adapter(self, pair: Pair) -> ToolAdapter | None:
        """Return None if the launch needs an approval, such as one that the owner gave only once."""
        requests = list(build_launch_requests(self.task, self._installed_tool.adapter_class, pair.directory))
        if self._repository:
            requests.append(build_repository_request(self._repository))
        if not all(self.approvals.is_preapproved(request, pair.directory) for request in requests):
            return None
        return self._create_adapter(self._build_launch_spec(pair, pair.session))

    def _build_finished_report(self, result: RunResult) -> frames.Finished:
        return frames.Finished(
            run_id=self.task.run_id,
            outcome=result.outcome,
            output=spool_output(self._journal, self.task.run_id, self._mask(result.output).strip()) or None,
            reason=result.reason,
            message=truncate_middle(self._mask(result.message), _MAX_MESSAGE_CHARACTERS) or None,
            retry_at=result.retry_at,
            usage=self._usage,
        )

    def record_model_response(self, session_id: str) -> None:
        """The session now contains the prompt, so a later run can resume it, even after a crash."""
        if not self._has_model_responded:
            self._has_model_responded = True
            self._pair.session = Session(
                tool=self._installed_tool.name,
                id=session_id,
                seen_number=self._seen_number,
                seen_digests=list(context.compute_digests(self.task)),
            )
            self._pairs.save_pair(self._pair)

    def report_steer_read(self, steer_id: str) -> None:
        if frame := self._take_pending_steer(steer_id):
            self._journal.add_report(
                frames.SteerRead(run_id=frame.run_id, comment_id=frame.comment_id, step=self.log.step_count)
            )

    def report_steer_failed(self, steer_id: str) -> None:
        if frame := self._take_pending_steer(steer_id):
            self._journal.add_report(
                frames.SteerFailed(run_id=frame.run_id, comment_id=frame.comment_id, steer_id=steer_id)
            )

    def _take_pending_steer(self, steer_id: str) -> frames.Steer | None:
        frame = self._steers.get(steer_id)
        if frame:
            self._steers[steer_id] = None
            self.log.flush()
        return frame

    def report_usage(self, usage: Usage) -> None:
        # The server rejects a count above `MAX_RUN_TOKENS`, and with it the `finished` that carries it.
        if usage != self._usage and 0 < usage.tokens + usage.cached_tokens <= limits.MAX_RUN_TOKENS:
            self._usage = usage
            self._journal.add_report(frames.UsageReport(run_id=self.task.run_id, usage=usage))

    async def request_permission(self, request: PermissionRequest) -> bool:
        directory = self._pair.directory
        try:
            is_allowed = await self.approvals.authorize_request(request, directory)
            if not is_allowed and self.approvals.is_denied(request, directory):
                notice = f"A deny rule of the runtime refused {request.tool}: {request.detail}"
                self.log.add_step("notice", notice)
            if is_allowed and self._repository:
                return await self._consent.authorize_command(request, self._repository, directory)
            return is_allowed
        finally:
            self._dependencies.on_status_change()

    @property
    def is_awaiting_approval(self) -> bool:
        return bool(self.approvals.open_approvals) or self._consent.is_waiting

    def _send_approval_request(self, approval_id: str, request: PermissionRequest) -> None:
        detail = self._mask(request.detail)
        if request.hidden or len(detail) > _MAX_APPROVAL_DETAIL_CHARACTERS:
            detail = truncate_middle(detail, _MAX_APPROVAL_DETAIL_CHARACTERS)
            detail += "\n(On the runtime's computer, `callup runtime status` shows the full request.)"
        self.log.flush()
        approval = Approval(id=approval_id, tool=self._mask(request.tool)[:200], detail=detail)
        self._journal.add_report(frames.ApprovalRequest(run_id=self.task.run_id, approval=approval))
        self._dependencies.on_status_change()


def _build_steer_message(frame: frames.Steer) -> SteerMessage:
    return SteerMessage(frame=frame, prompt=rendering.render_steer_prompt(frame))
