"""The adapter for Codex, which uses the JSON-RPC protocol of `codex app-server`."""

import shlex
from contextlib import suppress
from pathlib import Path

from callup_contracts.ids import generate_id
from callup_contracts.runs import Usage
from callup_runtime.api_client import ApiClient
from callup_runtime.config_files import format_toml
from callup_runtime.errors import RunFailedError
from callup_runtime.json_types import JsonObject
from callup_runtime.paths import RuntimePaths
from callup_runtime.permissions.requests import PermissionRequest, build_file_request
from callup_runtime.tools.adapter import LaunchSpec, ProcessOptions, SteerMessage, format_content
from callup_runtime.tools.autoload import AutoloadRules
from callup_runtime.tools.homes import ensure_symlink
from callup_runtime.tools.provider_settings import read_codex_config, read_codex_variables
from callup_runtime.tools.rpc import CLIENT_INFO, RpcAdapter
from callup_runtime.tools.session_files import import_codex_session, relocate_codex_sessions
from callup_runtime.tools.skills import install_skills

_TOOL_ITEM_TYPES = ("commandExecution", "fileChange", "mcpToolCall", "webSearch", "collabAgentToolCall")
_DISABLED_FEATURES = (
    # These act with no approval request. Without a terminal, `write_stdin` can only poll for output.
    *("view_image", "image_generation", "unified_exec_tty", "browser_use", "browser_use_external"),
    *("computer_use", "in_app_browser", "skill_mcp_dependency_install", "workspace_dependencies"),
    # A sub-agent's input can name any image or audio file.
    *("multi_agent", "multi_agent_v2"),
    # These come with the owner's ChatGPT account.
    *("apps", "plugins", "remote_plugin", "tool_suggest", "memories"),
)
_RESTRICTIONS: JsonObject = {"web_search": "disabled", "project_root_markers": []}


class CodexAdapter(RpcAdapter):
    variable_patterns = ("OPENAI_*", "CODEX_*", "AZURE_OPENAI_*")
    settings_paths = (".codex",)
    excluded_variables = ("CODEX_HOME", "CODEX_SQLITE_HOME", "CODEX_CONNECTORS_TOKEN")
    autoload = AutoloadRules(
        instruction_names=("AGENTS.md", "AGENTS.override.md"),
        paths=(".codex", ".agents"),
        settings_files=(".codex/config.toml",),
        file_relative_keys=r"(?!mcp_servers\.)(.*_file|.*model_catalog_json|skills\.config\.path)",
        name_keys="project_doc_fallback_filenames",
    )
    login_hint = 'run `codex login`, with `cli_auth_credentials_store` unset or "file"'
    supports_steering = True

    def __init__(self, launch: LaunchSpec, paths: RuntimePaths, api: ApiClient) -> None:
        super().__init__(launch, paths, api)
        self._thread_id = self._turn_id = ""
        self._steer_ids_by_client_id: dict[str, str] = {}
        self._steer_ids_in_context: list[str] = []
        self._answers: list[str] = []
        self._streamed_message_ids: set[str] = set()
        self._file_changes: dict[str, list[JsonObject]] = {}
        self._usage = Usage()
        self._total_usage_by_thread: dict[str, JsonObject] = {}
        self._resets_at: float | None = None

    def build_process_options(self) -> ProcessOptions:
        install_skills(self.launch.directory, self.launch.skills)
        variables = self.remove_excluded_variables(
            read_codex_variables(self.owner_paths, self.variable_patterns)
        )
        return ProcessOptions(arguments=["app-server"], variables=variables | {"CODEX_HOME": str(self.home)})

    def prepare_home(self) -> None:
        config = read_codex_config(self.owner_paths) | _RESTRICTIONS
        config["features"] = dict.fromkeys(_DISABLED_FEATURES, False)
        self.write_home_file("config.toml", format_toml(config))
        # A refresh token is single-use, so a copy would break the owner's login. Codex writes through a link.
        ensure_symlink(self.home / "auth.json", self.owner_paths.codex / "auth.json")
        if self.launch.session_id:
            import_codex_session(self.owner_paths, self.home, self.launch.session_id)
            relocate_codex_sessions(self.home)

    async def perform_handshake(self) -> None:
        await self.call_method("initialize", {"clientInfo": CLIENT_INFO})
        self.send_message({"jsonrpc": "2.0", "method": "initialized"})

    async def _find_outside_skills(self) -> list[str]:
        """Codex searches `~/.agents/skills` whatever `CODEX_HOME` is."""
        response = await self.call_method(
            "skills/list", {"cwds": [str(self.launch.directory)], "forceReload": True}
        )
        return [
            skill["path"]
            for entry in response["data"]
            for skill in entry["skills"]
            if skill["scope"] != "system" and not Path(skill["path"]).is_relative_to(self.launch.directory)
        ]

    async def send_prompt(self, prompt: str) -> None:
        launch = self.launch
        thread: JsonObject = {
            "cwd": str(launch.directory),
            "model": launch.model,
            "approvalPolicy": "untrusted",
            "approvalsReviewer": "user",
            # Every command and edit needs permission first. Codex's sandbox would make a permitted
            # `git commit` fail, and Codex retries a command outside it only after a fast failure.
            "sandbox": "danger-full-access",
            "developerInstructions": launch.system_prompt,
            "config": await self._build_thread_config(await self._find_outside_skills()),
        }
        if launch.session_id:
            response = await self.call_method(
                "thread/resume", {**thread, "threadId": launch.session_id, "excludeTurns": True}
            )
        else:
            response = await self.call_method("thread/start", thread)
        self._thread_id = response["thread"]["id"]
        turn = await self.call_method(
            "turn/start", {"threadId": self._thread_id, "input": [{"type": "text", "text": prompt}]}
        )
        self._turn_id = turn["turn"]["id"]
        self.enable_steering()

    async def _build_thread_config(self, disabled_skills: list[str]) -> JsonObject:
        headers = {"Authorization": f"Bearer {self.run.task.token}"}
        servers: JsonObject = {
            "callup": {"url": await self.run.mcp_proxy.start(), "http_headers": headers, "required": True}
        }
        for server in self.launch.mcp_servers:
            remote = {"url": server.url, "http_headers": server.headers}
            servers[server.name] = (
                remote if server.url else server.model_dump(include={"command", "args", "env"})
            )
        return {
            **{
                f"mcp_servers.{name}": {**config, "default_tools_approval_mode": "approve"}
                for name, config in servers.items()
            },
            # Repeated here, where they override the repository's `.codex/config.toml`.
            **_RESTRICTIONS,
            "agents.enabled": False,
            **{f"features.{name}": False for name in _DISABLED_FEATURES},
            "skills.config": [{"path": path, "enabled": False} for path in disabled_skills],
            # Otherwise a steer aborts the current response instead of following the current step.
            "features.instant_interrupt": False,
        }

    def send_steer(self, steer: SteerMessage) -> None:
        self.spawn_task(self._steer_turn(steer))

    async def _steer_turn(self, steer: SteerMessage) -> None:
        client_id = generate_id()
        self._steer_ids_by_client_id[client_id] = steer.id
        turn = {"threadId": self._thread_id, "expectedTurnId": self._turn_id}
        try:
            await self.call_method(
                "turn/steer",
                {**turn, "clientUserMessageId": client_id, "input": [{"type": "text", "text": steer.prompt}]},
            )
        except RunFailedError as error:
            # A steer that arrived after the turn ended stays unread, and is delivered to the next run.
            if "active turn" not in error.message:
                self.run.report_steer_failed(steer.id)

    def handle_notification(self, method: str, params: JsonObject) -> None:
        is_main_thread = params.get("threadId") == self._thread_id
        match method:
            case "item/started":
                self._handle_item_started(params["item"], is_main_thread)
            case "item/completed":
                self._handle_item_completed(params["item"], is_main_thread)
            case "item/agentMessage/delta" if is_main_thread:
                self._streamed_message_ids.add(params["itemId"])
                self.run.log.add_chunk("message", params["delta"])
            case "item/reasoning/summaryTextDelta" if is_main_thread:
                self.run.log.add_chunk("thinking", params["delta"])
            case "thread/tokenUsage/updated":
                self._record_usage(params["threadId"], params["tokenUsage"])
            case "account/rateLimits/updated":
                windows = filter(None, map(params["rateLimits"].get, ("primary", "secondary")))
                exhausted_windows = (window for window in windows if window["usedPercent"] >= 100)
                self._resets_at = max(
                    (window.get("resetsAt") or 0 for window in exhausted_windows), default=None
                )
            case "error" if params.get("willRetry"):
                self.run.log.add_step("notice", params["error"]["message"])
            case "turn/completed" if is_main_thread:
                self._handle_turn_completed(params["turn"])

    def _handle_item_started(self, item: JsonObject, is_main_thread: bool) -> None:
        if is_main_thread and item["type"] in (*_TOOL_ITEM_TYPES, "agentMessage", "reasoning"):
            self.run.record_model_response(self._thread_id)
            while self._steer_ids_in_context:
                self.run.report_steer_read(self._steer_ids_in_context.pop(0))
        if item["type"] in _TOOL_ITEM_TYPES:
            self._answers.clear()
            self._file_changes[item["id"]] = item.get("changes", [])
            tool_input = (
                item.get("arguments") or item.get("changes") or item.get("query") or item.get("prompt")
            )
            self.run.log.add_step(
                "tool_call",
                _unwrap_shell_command(item["command"]) if "command" in item else format_content(tool_input),
                _get_tool_name(item),
            )

    def _handle_item_completed(self, item: JsonObject, is_main_thread: bool) -> None:
        if item["type"] == "userMessage" and item.get("clientId") in self._steer_ids_by_client_id:
            self._steer_ids_in_context.append(self._steer_ids_by_client_id.pop(item["clientId"]))
        elif item["type"] == "agentMessage" and is_main_thread:
            self._answers.append(item["text"])
            if item["id"] not in self._streamed_message_ids:
                self.run.log.add_step("message", item["text"])
            self.run.log.end_stream()
        elif item["type"] in _TOOL_ITEM_TYPES:
            self._file_changes.pop(item["id"], None)
            result = (
                item.get("aggregatedOutput") or (item.get("result") or {}).get("content") or item.get("error")
            )
            self.run.log.add_step(
                "tool_result", format_content(result or item.get("status")), _get_tool_name(item)
            )

    def _record_usage(self, thread_id: str, usage: JsonObject) -> None:
        # `total` includes the session's earlier runs, and the same notification can arrive twice.
        is_duplicate = self._total_usage_by_thread.get(thread_id) == usage["total"]
        self._total_usage_by_thread[thread_id] = usage["total"]
        if self._turn_id and not is_duplicate:
            last = usage["last"]
            self._usage = Usage(
                input_tokens=self._usage.input_tokens + last["inputTokens"] - last["cachedInputTokens"],
                output_tokens=self._usage.output_tokens + last["outputTokens"],
                cached_tokens=self._usage.cached_tokens + last["cachedInputTokens"],
            )
            self.run.report_usage(self._usage)

    def _handle_turn_completed(self, turn: JsonObject) -> None:
        if turn["status"] == "completed":
            self.set_result("\n\n".join(self._answers))
            return
        error = turn.get("error") or {"message": f"its turn was {turn['status']}"}
        error_info, status = error.get("codexErrorInfo"), None
        if isinstance(error_info, dict):
            status = next((details.get("httpStatusCode") for details in error_info.values()), None)
        error_text = f"{error['message']} {format_content(error_info)}".strip()
        raise self.build_tool_error(error_text, status, self._resets_at)

    async def handle_request(self, method: str, params: JsonObject) -> JsonObject | None:
        match method:
            case "item/commandExecution/requestApproval":
                if network := params.get("networkApprovalContext"):
                    requests = [PermissionRequest("Network", format_content(network))]
                else:
                    requests = [PermissionRequest("Bash", _unwrap_shell_command(params["command"]))]
            case "item/fileChange/requestApproval":
                changes = self._file_changes[params["itemId"]]
                paths = [
                    path for change in changes for path in (change["path"], change["kind"].get("move_path"))
                ]
                requests = [
                    build_file_request("Edit", path, self.launch.directory)
                    for path in (*paths, params.get("grantRoot"))
                    if path
                ]
            case "item/permissions/requestApproval":
                is_allowed = await self.request_permissions(
                    PermissionRequest("Permissions", format_content(params["permissions"]))
                )
                return {"permissions": params["permissions"] if is_allowed else {}}
            case _:
                return None
        return {"decision": "accept" if await self.request_permissions(*requests) else "decline"}


def _unwrap_shell_command(command: str) -> str:
    """Remove the `/bin/sh -c` wrapper that Codex adds to the model's command."""
    with suppress(ValueError):
        shell, option, script = shlex.split(command)
        parent, name = str(Path(shell).parent), Path(shell).name
        if option in ("-c", "-lc") and name in ("sh", "bash", "zsh") and parent in ("/bin", "/usr/bin"):
            return script
    return command


def _get_tool_name(item: JsonObject) -> str:
    if item["type"] == "mcpToolCall":
        return f"mcp__{item['server']}__{item['tool']}"
    return {"commandExecution": "Bash", "fileChange": "Edit"}.get(item["type"], str(item["type"]))
