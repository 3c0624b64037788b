"""The adapter for OpenCode, over ACP. A steer is a second prompt, and its HTTP API shows when one is read."""

import asyncio
import hashlib
import json
import os
import secrets
import socket
import time
from contextlib import suppress
from pathlib import Path

import httpx2

from callup_contracts.runs import Usage
from callup_runtime.api_client import ApiClient
from callup_runtime.errors import RunFailedError
from callup_runtime.json_types import JsonObject
from callup_runtime.paths import RuntimePaths
from callup_runtime.permissions.requests import PermissionRequest, build_file_request
from callup_runtime.tools.acp import AcpAdapter
from callup_runtime.tools.adapter import LaunchSpec, ProcessOptions, SteerMessage
from callup_runtime.tools.autoload import AutoloadRules
from callup_runtime.tools.homes import ensure_symlink, get_homes_root
from callup_runtime.tools.provider_settings import read_opencode_config, read_opencode_inline_config
from callup_runtime.tools.session_files import (
    OPENCODE_DATABASE,
    has_opencode_session,
    query_column,
    relocate_opencode_sessions,
)

# `external_directory` is redundant, because each read, edit and command needs its own permission.
_ALLOWED_PERMISSIONS = ("skill", "todowrite", "external_directory")
_MAX_PROVIDER_ATTEMPTS, _MAX_PROVIDER_DELAY_SECONDS = 4, 60
"""Beyond these limits the run fails, so that the scheduler's visible retry replaces OpenCode's own."""


class OpenCodeAdapter(AcpAdapter):
    variable_patterns = (
        "OPENCODE_*",
        "ANTHROPIC_*",
        "OPENAI_*",
        "OPENROUTER_*",
        "GEMINI_*",
        "GOOGLE_*",
        "AWS_*",
    )
    settings_paths = (".opencode", "opencode.json", "opencode.jsonc")
    excluded_variables = ("OPENCODE_CONFIG_DIR", "OPENCODE_PERMISSION", "OPENCODE_AUTO_SHARE")
    autoload = AutoloadRules(
        instruction_names=("AGENTS.md", "CLAUDE.md", "CONTEXT.md"),
        loads_nested=True,
        paths=(".opencode", ".agents", ".claude/skills"),
        settings_files=tuple(
            f"{parent}opencode.{suffix}" for parent in ("", ".opencode/") for suffix in ("json", "jsonc")
        ),
        path_keys=r"instructions|skills\.paths",
        file_relative_keys=r"references?\.[^.]+(\.path)?",
    )
    login_hint = "run `opencode auth login`"
    supports_steering = True

    def __init__(self, launch: LaunchSpec, paths: RuntimePaths, api: ApiClient) -> None:
        super().__init__(launch, paths, api)
        self._password = secrets.token_urlsafe()
        self._unread_steer_ids: dict[str, str] = {}
        """By prompt text."""
        self._steer_tasks: list[asyncio.Task[None]] | None = []
        """The pending `session/prompt` calls of steers. None once the turn has ended."""
        self._replies: dict[str, JsonObject] = {}
        self._prompt_time_ms = 0.0
        self._refresh_requested, self._update_received = asyncio.Event(), asyncio.Event()

    def build_process_options(self) -> ProcessOptions:
        super().build_process_options()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = listener.getsockname()[1]
        config = read_opencode_inline_config(self.owner_paths)
        servers = ["callup", *(server.name for server in self.launch.mcp_servers)]
        allowed = dict.fromkeys([*_ALLOWED_PERMISSIONS, *(f"{name}_*" for name in servers)], "allow")
        system_prompt_file = self.write_scratch_file("standing.md", self.launch.system_prompt)
        config |= {
            "instructions": [system_prompt_file],
            # An agent's rules override the global ones. A sub-agent would have separate rules.
            "agent": {"build": {"permission": {"*": "ask", **allowed, "question": "deny", "task": "deny"}}},
            "default_agent": "build",
            "experimental": {"continue_loop_on_deny": True},
            # Both would run programs from the repository after an edit.
            "formatter": False,
            "lsp": False,
            # A repository could publish the session, and snapshots would be stored with the owner's.
            "share": "disabled",
            "snapshot": False,
        }
        # Without a password its HTTP API would be open to every user of the computer.
        variables = {"OPENCODE_SERVER_USERNAME": "opencode", "OPENCODE_SERVER_PASSWORD": self._password}
        variables |= self._build_home_variables()
        directory = self.launch.directory
        if not (directory / ".git").exists():
            # Outside a repository it would search parent directories for instructions, skills and settings.
            variables |= {"OPENCODE_DISABLE_PROJECT_CONFIG": "1", "OPENCODE_DISABLE_EXTERNAL_SKILLS": "1"}
            config["instructions"].append(str(directory / "AGENTS.md"))
            config["skills"] = {"paths": [str(directory / ".agents" / "skills")]}
        arguments = ["acp", "--hostname=127.0.0.1", f"--port={self._port}"]
        variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
        return ProcessOptions(arguments=arguments, variables=variables)

    def _build_home_variables(self) -> dict[str, str]:
        """Its data directory stays the owner's, because `auth.json` is there."""
        variables = {
            "XDG_CONFIG_HOME": str(self._xdg_config),
            "OPENCODE_CONFIG": str(self.home / "provider.json"),
            # The only way to keep it from `~/.opencode`, `~/.claude` and `~/.agents` without changing `HOME`.
            "OPENCODE_TEST_HOME": str(self.home),
        }
        if not self._needs_owner_database():
            variables["OPENCODE_DB"] = str(self.home / OPENCODE_DATABASE)
        return variables

    def _needs_owner_database(self) -> bool:
        """Whether the session to resume, or a login other than those of `auth.json`, is stored there."""
        database, session_id = self.owner_paths.opencode_database, self.launch.session_id
        if session_id and has_opencode_session(self.home / OPENCODE_DATABASE, session_id):
            return False
        if session_id and has_opencode_session(database, session_id):
            return True
        return bool(query_column(database, "SELECT id FROM account LIMIT 1"))

    @property
    def _xdg_config(self) -> Path:
        """Shared by all pairs, because OpenCode installs npm packages in each new configuration directory."""
        digest = hashlib.sha256(bytes(self.owner_paths.xdg_config)).hexdigest()[:8]
        return get_homes_root(self.paths) / f"xdg-config-{digest}"

    def prepare_home(self) -> None:
        self.write_home_file("provider.json", json.dumps(read_opencode_config(self.owner_paths)))
        relocate_opencode_sessions(self.home, self.launch.directory)
        # Commands inherit `XDG_CONFIG_HOME`, and need the owner's configuration of git, gh and others.
        self._xdg_config.mkdir(exist_ok=True)
        for entry in self.owner_paths.xdg_config.glob("*"):
            if entry.name != "opencode" and not os.path.lexists(self._xdg_config / entry.name):
                ensure_symlink(self._xdg_config / entry.name, entry)

    async def send_prompt(self, prompt: str) -> None:
        await self.open_session()
        async with (
            httpx2.AsyncClient(
                base_url=f"http://127.0.0.1:{self._port}",
                params={"directory": str(self.launch.directory)},
                auth=("opencode", self._password),
                trust_env=False,
                timeout=None,
            ) as self._http,
            self._http.stream("GET", "/event") as events,
        ):
            self.is_prompt_sent, self._prompt_time_ms = True, time.time() * 1000
            watchers = [
                self.spawn_task(self._consume_events(events)),
                self.spawn_task(self._refresh_on_request()),
            ]
            try:
                response = await self._run_turn(prompt)
                await self._refresh_messages()
            finally:
                for watcher in watchers:
                    watcher.cancel()
            self.complete_turn({**response, "usage": None})

    async def _run_turn(self, prompt: str) -> JsonObject:
        response = await self._prompt_and_classify_errors(prompt)
        while self._steer_tasks:
            await self._steer_tasks.pop()
        self._steer_tasks = None
        return response

    async def _prompt_and_classify_errors(self, text: str) -> JsonObject:
        try:
            return await self.prompt_session(text)
        except RunFailedError as error:
            # Only its HTTP API has the provider's status.
            await self._refresh_messages()
            errors = [
                reply["error"].get("data", {}) for reply in self._replies.values() if reply.get("error")
            ]
            if errors and error.reason == "tool_failed":
                raise self.build_tool_error(
                    errors[-1].get("message") or error.message, errors[-1].get("statusCode")
                ) from None
            raise

    def send_steer(self, steer: SteerMessage) -> None:
        if self._steer_tasks is not None:
            self._unread_steer_ids[steer.prompt] = steer.id
            self._steer_tasks.append(self.spawn_task(self._prompt_steer(steer.prompt)))

    async def _prompt_steer(self, text: str) -> None:
        await self._prompt_and_classify_errors(text)

    def handle_notification(self, method: str, params: JsonObject) -> None:
        super().handle_notification(method, params)
        self._update_received.set()
        if self._unread_steer_ids:
            self._refresh_requested.set()

    async def _consume_events(self, events: httpx2.Response) -> None:
        async for line in events.aiter_lines():
            event = json.loads(line.removeprefix("data:")) if line.startswith("data:") else {}
            details = event.get("properties", {})
            if event.get("type") == "session.status" and details["sessionID"] == self.session_id:
                self._handle_status(details["status"])
            elif details.get("part", {}).get("type") == "step-finish":
                self._refresh_requested.set()

    def _handle_status(self, status: JsonObject) -> None:
        if status["type"] == "busy":
            # The prompt is stored now, so no steer can precede it.
            self.enable_steering()
        elif status["type"] == "retry":
            self.run.log.add_step("notice", f"The model's provider failed ({status['message']}). Retrying.")
            if (
                status["attempt"] >= _MAX_PROVIDER_ATTEMPTS
                or status["next"] / 1000 > time.time() + _MAX_PROVIDER_DELAY_SECONDS
            ):
                raise self.build_tool_error(status["message"], 503, status["next"] / 1000)

    async def _refresh_on_request(self) -> None:
        while True:
            await self._refresh_requested.wait()
            self._refresh_requested.clear()
            await self._refresh_messages()

    async def _refresh_messages(self) -> None:
        """Report read steers and usage. A steer is read once a reply to it or a later message has output."""
        query = {"limit": 10 + len(self._unread_steer_ids)}
        response = await self._http.get(f"/session/{self.session_id}/message", params=query)
        message_ids_by_text: dict[str, str] = {}
        for message in response.raise_for_status().json():
            info = message["info"]
            if info["time"]["created"] < self._prompt_time_ms:
                continue
            if info["role"] == "user":
                message_ids_by_text |= {part.get("text"): info["id"] for part in message["parts"]}
                continue
            self._replies[info["id"]] = info
            if any(part["type"] in ("text", "reasoning", "tool") for part in message["parts"]):
                for text in list(self._unread_steer_ids):
                    if text in message_ids_by_text and message_ids_by_text[text] <= info["parentID"]:
                        self.run.report_steer_read(self._unread_steer_ids.pop(text))
        self.run.report_usage(self._sum_usage())

    def _sum_usage(self) -> Usage:
        token_counts = [reply["tokens"] for reply in self._replies.values()]
        return Usage(
            input_tokens=sum(tokens["input"] + tokens["cache"]["write"] for tokens in token_counts),
            output_tokens=sum(tokens["output"] + tokens["reasoning"] for tokens in token_counts),
            cached_tokens=sum(tokens["cache"]["read"] for tokens in token_counts),
            cost_usd=sum(reply["cost"] for reply in self._replies.values()) or None,
        )

    async def handle_request(self, method: str, params: JsonObject) -> JsonObject | None:
        # The permission request for a read has no path. The update that has it can arrive later.
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                while "toolCall" in params and self.merge_tool_call(params["toolCall"]).logged_name is None:
                    self._update_received.clear()
                    await self._update_received.wait()
        return await super().handle_request(method, params)

    def build_permission_requests(self, call: JsonObject) -> list[PermissionRequest]:
        tool_input = call.get("rawInput", {})
        if call.get("kind") == "search" and "pattern" in tool_input and "locations" not in call:
            return [build_file_request("Read", tool_input.get("path") or ".", self.launch.directory)]
        move_targets = [file["movePath"] for file in tool_input.get("files", ()) if file.get("movePath")]
        return super().build_permission_requests(call) + [
            build_file_request("Edit", path, self.launch.directory) for path in move_targets
        ]
