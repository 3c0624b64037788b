"""`callup start --welcome`: connects this computer, creates its agents, and posts a sample comment."""

import asyncio
import os
import shlex
import signal
import sys
import textwrap
from collections.abc import AsyncIterator
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

from callup_cli.client import login
from callup_cli.client.connection import Connection
from callup_cli.errors import CliError, ConflictError
from callup_cli.terminal import escape_control_characters
from callup_cli.ui import browser
from callup_contracts.api.agents import AgentCreate, AgentSummary
from callup_contracts.api.comments import Comment, CommentCreate
from callup_contracts.api.common import Page, RequestModel
from callup_contracts.api.issues import Issue, IssueCreate
from callup_contracts.api.members import Me
from callup_contracts.api.runtimes import Runtime
from callup_contracts.api.sessions import SignInLink
from callup_local.credentials import Credentials
from callup_local.data_directory import DataDirectory
from callup_local.errors import StackError
from callup_local.processes import ChildProcess, run_concurrently
from callup_local.services import PYTHON_MODULE_COMMAND
from callup_local.supervision import supervise_process
from callup_runtime import status
from callup_runtime.files import write_private_file
from callup_runtime.paths import RuntimePaths

_SAMPLE_TOOL = "sample"
_SAMPLE_DESCRIPTION = "Has no model: a small program that repeats what it is asked, for trying Callup."
_RETRY_TIMEOUT_SECONDS = 10


class WelcomeFlow:
    def __init__(self, data_directory: DataDirectory, owner: Credentials) -> None:
        self._data_directory, self._owner = data_directory, owner
        home = data_directory.ensure_subdirectory("computer")
        env = {"CALLUP_URL": owner.url, "CALLUP_TOKEN": owner.token, "CALLUP_HOME": str(home)}
        command = [*PYTHON_MODULE_COMMAND, "callup_cli", "runtime", "start"]
        # On SIGTERM, the daemon also stops its tools.
        self.runtime = ChildProcess("runtime", command, data_directory, env, orphan_signal=signal.SIGTERM)
        self._runtime_paths = RuntimePaths(home)

    async def run(self) -> None:
        """Run until cancelled. The caller stops `runtime`."""
        self.runtime.spawn()
        await run_concurrently([supervise_process(self.runtime), self._set_up_workspace()])

    async def _set_up_workspace(self) -> None:
        try:
            agents = await self._ensure_agents(await self.runtime.wait_until(self._get_connected_runtime))
            names = ", ".join(
                f"{agent.name} (no model)" if agent.tool == _SAMPLE_TOOL else agent.name for agent in agents
            )
            _print_line(f"This computer is connected. Its agents: {names or 'none'}.")
            if all(agent.tool == _SAMPLE_TOOL for agent in agents):
                _print_line(
                    "For an agent with a model, install a coding tool such as Claude Code, and start again."
                )
            marker_file = self._data_directory.path / "welcomed"
            if not marker_file.exists() and (
                sample := next((agent for agent in agents if agent.tool == _SAMPLE_TOOL), None)
            ):
                await self._post_sample_comment(sample)
                write_private_file(marker_file, "")
        except (StackError, CliError) as error:
            _print_line(f"Callup runs, but this computer's agents are not set up: {error}")
        await self._open_page()
        _print_line(await self._build_next_steps())

    async def _open_page(self) -> None:
        try:
            link = await self._request_model(SignInLink, "/v1/sign-in-links", RequestModel())
            browser.launch_browser(link.url, self._data_directory.path)
        except (CliError, OSError) as error:
            _print_line(f"The web page at {self._owner.url} could not be opened: {error}")
            return
        # Other output may be logged, and the link is a credential.
        if sys.stdout.isatty():
            _print_line(f"\nIf the web page has not opened, this link signs you in once:\n    {link.url}")

    async def _get_connected_runtime(self) -> Runtime | None:
        """Return `None` until the server lists the tools that the daemon found at this start."""
        daemon_status, is_running = status.read_status(self._runtime_paths)
        if not (daemon_status and is_running and daemon_status.online):
            return None
        runtime = await self._request_model(Runtime, f"/v1/runtimes/{daemon_status.runtime_id}")
        return runtime if runtime.online and runtime.tools == daemon_status.tools else None

    async def _ensure_agents(self, runtime: Runtime) -> list[AgentSummary]:
        """Create an agent for each tool that has none, even archived. Return the runtime's active agents."""
        agents_by_id = {
            agent.id: agent
            for archived in ("false", "true")
            async for agent in self._iterate_agents(archived)
        }
        agents = [agent for agent in agents_by_id.values() if agent.runtime_id == runtime.id]
        for tool in runtime.tools or []:
            if all(agent.tool != tool.name for agent in agents):
                agents.append(await self._create_agent(runtime, tool.name))
        return [agent for agent in agents if not agent.archived]

    async def _iterate_agents(self, archived: str) -> AsyncIterator[AgentSummary]:
        query = {"archived": archived}
        while True:
            page = await self._request_model(Page[AgentSummary], "/v1/agents", query=query)
            for agent in page.items:
                yield agent
            if page.next is None:
                return
            query["cursor"] = page.next

    async def _create_agent(self, runtime: Runtime, tool: str) -> AgentSummary:
        description = _SAMPLE_DESCRIPTION if tool == _SAMPLE_TOOL else f"Runs {tool} on {runtime.name}."
        name = tool.capitalize()[:60]
        for candidate_name in (name, *(f"{name} {number}" for number in range(2, 20))):
            agent = AgentCreate(
                name=candidate_name, description=description, runtime_id=runtime.id, tool=tool
            )
            try:
                return await self._request_model(AgentSummary, "/v1/agents", agent)
            except ConflictError:
                continue
        raise StackError(f"The name {name} is in use. Add an agent for {tool} with `callup agent create`.")

    async def _post_sample_comment(self, sample: AgentSummary) -> None:
        issue = await self._request_model(Issue, "/v1/issues", IssueCreate(title="Try Callup"))
        comments, question = f"/v1/issues/{issue.id}/comments", f"@{sample.name} can you hear me?"
        await self._request_model(Comment, comments, CommentCreate(body=question))
        _print_line(f"\nOn the issue {issue.key}, you ask: {question}")

        async def find_reply() -> Comment | None:
            page = await self._request_model(Page[Comment], comments)
            return next((comment for comment in page.items if comment.author.id == sample.id), None)

        reply = await self.runtime.wait_until(find_reply)
        _print_line(f"{sample.name} answers:\n\n{textwrap.indent(reply.body, '    ')}")

    async def _build_next_steps(self) -> str:
        callup = _format_path(Path(sys.executable).with_name("callup"))
        steps = ["open", "issue list", "agent list", "--help"]
        heading = "You are signed in. In another terminal, try:"
        if not await self._sign_in():
            heading = "You already have another login, which stays. To switch, in another terminal:"
            steps.insert(0, f"login --dir {_format_path(self._data_directory.path)}")
        return "\n".join(["", heading, *(f"    {callup} {step}" for step in steps)])

    async def _sign_in(self) -> bool:
        """Save the owner's login unless there is one. Return whether the CLI now reaches this stack."""
        try:
            if login.load_saved_login() is None:
                login.save_login(login.Login(self._owner.url, self._owner.token))
            current = login.load_current_login()
            if current.url != self._owner.url:
                return False
            await self._request_model(Me, "/v1/me", token=current.token)
            login.get_welcome_runtime_link().unlink(missing_ok=True)
            login.get_welcome_runtime_link().symlink_to(self._runtime_paths.home)
        except CliError, OSError:
            return False
        return True

    async def _request_model[T: BaseModel](
        self,
        response_type: type[T],
        path: str,
        body: RequestModel | None = None,
        query: dict[str, str] | None = None,
        token: str | None = None,
    ) -> T:
        """POST if there is a body, and otherwise GET."""
        content = body.model_dump_json(exclude_unset=True).encode() if body else None
        with closing(
            Connection(self._owner.url, token or self._owner.token, _RETRY_TIMEOUT_SECONDS)
        ) as connection:
            response = await asyncio.to_thread(
                connection.send_request, "POST" if content else "GET", path, query or {}, content
            )
        return response_type.model_validate_json(response.content)


def _format_path(path: Path) -> str:
    return shlex.quote(os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path))


def _print_line(text: str) -> None:
    print(escape_control_characters(text), flush=True)
