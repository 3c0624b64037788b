"""The adapter for Claude Code, which uses its stream-json protocol."""

import asyncio
import json

from callup_contracts.ids import generate_id
from callup_contracts.runs import Usage
from callup_runtime.api_client import ApiClient
from callup_runtime.config_files import read_config, select_keys
from callup_runtime.json_types import JsonObject
from callup_runtime.paths import RuntimePaths
from callup_runtime.permissions.requests import PermissionRequest, build_file_request
from callup_runtime.tools.adapter import LaunchSpec, ProcessOptions, SteerMessage, ToolAdapter, format_content
from callup_runtime.tools.autoload import AutoloadRules
from callup_runtime.tools.provider_settings import CLAUDE_LOGIN_KEYS, read_claude_settings
from callup_runtime.tools.session_files import import_claude_session
from callup_runtime.tools.skills import write_skill

_EDIT_TOOLS = ("Edit", "Write", "NotebookEdit")
# Claude Code's `ask` setting overrides its `allow` rules, so the runtime authorizes every call of these.
_APPROVAL_TOOLS = ["Bash", "WebFetch", "WebSearch", "Agent", *_EDIT_TOOLS]
# The other built-in tools need interactive input, outlive the run, or access the owner's sessions.
ENABLED_TOOLS = [*_APPROVAL_TOOLS, "Read", "Glob", "Grep", "Skill", "ToolSearch", "TodoWrite"]
FIXED_VARIABLES = {
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
    # The run ends with the answer, so no task may continue in the background.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    # Auto memory is shared by a repository's worktrees, and therefore by other members' agents.
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
}
_PROJECT_ENTRIES = ("CLAUDE.md", "AGENTS.md", "rules", "skills", "commands", "agents", "settings.json")
_DENIAL_MESSAGE = "The owner of this computer did not allow that. Do without it, or say what you need."


class ClaudeAdapter(ToolAdapter):
    variable_patterns = (
        "ANTHROPIC_*",
        "CLAUDE_*",
        "DISABLE_*",
        "AWS_*",
        "CLOUD_ML_REGION",
        "VERTEX_*",
        "GOOGLE_APPLICATION_CREDENTIALS",
        "API_TIMEOUT_MS",
        "MAX_THINKING_TOKENS",
    )
    excluded_variables = (
        "CLAUDE_CONFIG_DIR",
        "CLAUDE_CODE_PLUGIN_DIRS",
        "CLAUDE_CODE_PLUGIN_SEED_DIR",
        "CLAUDE_CODE_PLUGIN_CACHE_DIR",
        "CLAUDE_ENV_FILE",
    )
    autoload = AutoloadRules(
        instruction_names=("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"),
        expands_imports=True,
        paths=tuple(f".claude/{name}" for name in _PROJECT_ENTRIES),
    )
    login_hint = "run `claude` and log in"
    supports_steering = True

    def __init__(self, launch: LaunchSpec, paths: RuntimePaths, api: ApiClient) -> None:
        super().__init__(launch, paths, api)
        self._open_messages: dict[str, str | None] = {}
        """By UUID, the user messages that are not fully processed. The value is the steer id, if any."""
        self._steer_ids_in_context: list[str] = []
        self._is_turn_complete = False
        self._answers: list[str] = []
        self._usage_by_message: dict[str, JsonObject] = {}
        self._message_id = ""
        self._streamed_message_ids: set[str] = set()
        self._tool_names: dict[str, str] = {}
        self._resets_at: float | None = None
        self._api_error = ""
        self._cost_usd: float | None = None
        self._initialized = asyncio.Event()

    def build_process_options(self) -> ProcessOptions:
        launch = self.launch
        # The daemon relays `callup`, so Claude Code never holds a token and need not wait for the server.
        servers: JsonObject = {"callup": {"type": "sdk", "name": "callup", "alwaysLoad": True}}
        for server in launch.mcp_servers:
            fields = {"url", "headers"} if server.url else {"command", "args", "env"}
            servers[server.name] = {
                "type": "http" if server.url else "stdio",
                **server.model_dump(include=fields),
            }
        settings = {
            "permissions": {"ask": _APPROVAL_TOOLS, "allow": [f"mcp__{name}" for name in servers]},
            "disableSkillShellExecution": True,
            "crossSessionInbound": "refuse",
            # A subscription login would load these from the owner's claude.ai account.
            "disableClaudeAiConnectors": True,
            "syncClaudeAiSkills": False,
            "syncClaudeAiPlugins": False,
        }
        mcp_config_file = self.write_scratch_file("mcp.json", json.dumps({"mcpServers": servers}))
        system_prompt_file = self.write_scratch_file("standing.md", launch.system_prompt)
        arguments = [
            *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
            *("--include-partial-messages", "--replay-user-messages", "--permission-prompt-tool=stdio"),
            *("--permission-mode=acceptEdits", f"--tools={','.join(ENABLED_TOOLS)}"),
            # A repository's settings could declare hooks. --add-dir still loads its CLAUDE.md.
            *(
                "--setting-sources=user",
                f"--add-dir={launch.directory}",
                f"--settings={json.dumps(settings)}",
            ),
            "--strict-mcp-config",
            f"--mcp-config={mcp_config_file}",
            f"--append-system-prompt-file={system_prompt_file}",
            "--system-prompt-snapshot=off",
        ]
        for skill in launch.skills:
            write_skill(self.scratch_directory / "agent" / "skills" / skill.name, skill)
        if launch.skills:
            arguments.append(f"--plugin-dir={self.scratch_directory / 'agent'}")
        if launch.model:
            arguments.append(f"--model={launch.model}")
        if launch.session_id:
            arguments.append(f"--resume={launch.session_id}")
        # The login stays in the owner's keychain entry or file, where a refreshed token must be saved too.
        # An empty value selects the default location.
        owner_directory = launch.environment.get("CLAUDE_CONFIG_DIR", "")
        login_directory = launch.environment.get("CLAUDE_SECURESTORAGE_CONFIG_DIR", owner_directory)
        variables = FIXED_VARIABLES | {
            "CLAUDE_CONFIG_DIR": str(self.home),
            "CLAUDE_SECURESTORAGE_CONFIG_DIR": login_directory,
        }
        return ProcessOptions(arguments=arguments, variables=variables)

    def prepare_home(self) -> None:
        settings = read_claude_settings(self.owner_paths, [*self.variable_patterns, "AZURE_*"])
        settings["env"] = {
            name: value
            for name, value in self.remove_excluded_variables(settings["env"]).items()
            if name not in FIXED_VARIABLES
        }
        self.write_home_file("settings.json", json.dumps(settings))
        state = read_config(self.home / ".claude.json")
        caches = {key: value for key, value in state.items() if key not in CLAUDE_LOGIN_KEYS}
        login = select_keys(read_config(self.owner_paths.claude_state_file), CLAUDE_LOGIN_KEYS)
        self.write_home_file(".claude.json", json.dumps(caches | login))
        if self.launch.session_id:
            import_claude_session(self.owner_paths, self.home, self.launch.session_id)

    async def perform_handshake(self) -> None:
        request = {"subtype": "initialize", "sdkMcpServers": ["callup"]}
        self.send_message({"type": "control_request", "request_id": "initialize", "request": request})
        await self._initialized.wait()

    async def send_prompt(self, prompt: str) -> None:
        self._send_user_message(prompt, None)
        self.enable_steering()

    def send_steer(self, steer: SteerMessage) -> None:
        self._send_user_message(steer.prompt, steer.id)

    def _send_user_message(self, text: str, steer_id: str | None) -> None:
        # Claude Code ignores a repeated UUID. Without `client_composed` it interprets `@path` and `/clear`.
        uuid = generate_id()
        self._open_messages[uuid] = steer_id
        message = {"role": "user", "content": text}
        self.send_message(
            {
                "type": "user",
                "uuid": uuid,
                "client_composed": True,
                "parent_tool_use_id": None,
                "message": message,
            }
        )

    def handle_message(self, message: JsonObject) -> None:
        match message["type"]:
            case "control_response":
                self._initialized.set()
            case "control_request":
                self.spawn_task(self._respond_to_control_request(message["request_id"], message["request"]))
            case "result":
                self._handle_result(message)
            case _ if not self.run_bound.is_set():
                pass
            case "command_lifecycle":
                self._handle_lifecycle_event(message["command_uuid"], message["state"])
            case "stream_event" if not message.get("parent_tool_use_id"):
                self._handle_stream_event(message["event"], message["session_id"])
            case "assistant":
                self._handle_assistant_message(message)
            case "user" if isinstance(content := message["message"]["content"], list):
                for block in content:
                    if block["type"] == "tool_result":
                        name = self._tool_names.pop(block["tool_use_id"], None)
                        self.run.log.add_step("tool_result", format_content(block.get("content")), name)
            case "rate_limit_event" if message["rate_limit_info"].get("status") == "rejected":
                self._resets_at = message["rate_limit_info"].get("resetsAt")
            case "system" if message.get("subtype") == "api_retry":
                self.run.log.add_step(
                    "notice", f"The model's provider failed ({message.get('error')}). Retrying."
                )
            case "system" if message.get("subtype") == "init":
                if "msg_lifecycle_v1" not in message.get("capabilities", ()):
                    raise self.build_tool_error(
                        "this version does not report message lifecycle events. Run `claude update`."
                    )

    def _handle_lifecycle_event(self, uuid: str, state: str) -> None:
        if uuid not in self._open_messages:
            return
        if state == "started":
            self._is_turn_complete = False
            if steer_id := self._open_messages[uuid]:
                self._steer_ids_in_context.append(steer_id)
        elif state != "queued":
            del self._open_messages[uuid]
            self._finish_if_idle()

    def _handle_model_response(self, session_id: str) -> None:
        self.run.record_model_response(session_id)
        while self._steer_ids_in_context:
            self.run.report_steer_read(self._steer_ids_in_context.pop(0))

    def _handle_stream_event(self, event: JsonObject, session_id: str) -> None:
        match event["type"]:
            case "message_start":
                self._handle_model_response(session_id)
                self._message_id = event["message"]["id"]
                self._streamed_message_ids.add(self._message_id)
                self._usage_by_message[self._message_id] = event["message"].get("usage") or {}
            case "content_block_delta" if text := event["delta"].get("text"):
                self.run.log.add_chunk("message", text)
            case "content_block_delta" if text := event["delta"].get("thinking"):
                self.run.log.add_chunk("thinking", text)
            case "content_block_stop":
                self.run.log.end_stream()
            case "message_delta":
                counts = {name: count for name, count in (event.get("usage") or {}).items() if count}
                self._usage_by_message[self._message_id] |= counts
                self._report_usage()

    def _handle_assistant_message(self, event: JsonObject) -> None:
        message = event["message"]
        if message.get("model") == "<synthetic>":
            self._api_error = event.get("error") or ""
            return
        # Sub-agents' messages are not streamed, nor is the fallback response after a failed stream.
        is_unstreamed = message["id"] not in self._streamed_message_ids
        if is_unstreamed:
            if not event.get("parent_tool_use_id"):
                self._handle_model_response(event["session_id"])
            self._usage_by_message[message["id"]] = message.get("usage") or {}
            self._report_usage()
        for block in message["content"]:
            if block["type"] == "tool_use":
                self._tool_names[block["id"]] = block["name"]
                self.run.log.add_step("tool_call", format_content(block["input"]), block["name"])
            elif block["type"] == "text" and is_unstreamed:
                self.run.log.add_step("message", block["text"])

    def _report_usage(self) -> None:
        def sum_tokens(name: str) -> int:
            return sum(usage.get(name) or 0 for usage in self._usage_by_message.values())

        self.run.report_usage(
            Usage(
                input_tokens=sum_tokens("input_tokens") + sum_tokens("cache_creation_input_tokens"),
                output_tokens=sum_tokens("output_tokens"),
                cached_tokens=sum_tokens("cache_read_input_tokens"),
                cost_usd=self._cost_usd,
            )
        )

    def _handle_result(self, result: JsonObject) -> None:
        if result.get("is_error"):
            error_text = result.get("result") or " ".join(result.get("errors") or [result["subtype"]])
            raise self.build_tool_error(
                f"{error_text} {self._api_error}".strip(), result.get("api_error_status"), self._resets_at
            )
        # `total_cost_usd` would count the session's earlier runs too.
        for usage in (result.get("model_usage_since_last_result") or {}).values():
            self._cost_usd = (self._cost_usd or 0) + usage["costUSD"]
        self._report_usage()
        if answer := result.get("result"):
            self._answers.append(answer)
        self._is_turn_complete = True
        self._finish_if_idle()

    def _finish_if_idle(self) -> None:
        # A steer that arrives during the final response starts another turn, with its own `result` message.
        if self._is_turn_complete and not self._open_messages:
            self.set_result("\n\n".join(self._answers))

    async def _respond_to_control_request(self, request_id: str, request: JsonObject) -> None:
        response: JsonObject = {"subtype": "success", "request_id": request_id}
        if request["subtype"] == "mcp_message":
            response["response"] = {"mcp_response": await self._relay_mcp_message(request["message"])}
        elif request["subtype"] != "can_use_tool":
            response |= {"subtype": "error", "error": f"Unsupported request subtype {request['subtype']!r}."}
        elif await self.request_permissions(
            *self._build_permission_requests(request["tool_name"], request["input"])
        ):
            response["response"] = {"behavior": "allow", "updatedInput": request["input"]}
        else:
            response["response"] = {"behavior": "deny", "message": _DENIAL_MESSAGE}
        self.send_message({"type": "control_response", "response": response})

    async def _relay_mcp_message(self, message: JsonObject) -> JsonObject:
        if (cached_response := self.api.get_cached_mcp_response(message)) is not None:
            return cached_response
        await self.run_bound.wait()
        return await self.api.call_mcp(self.run.mcp_proxy.mask_message(message), self.run.task.token)

    def _build_permission_requests(self, tool: str, tool_input: JsonObject) -> list[PermissionRequest]:
        # A sub-agent's own calls need approval, unless `isolation` moves it out of this directory.
        if tool == "Agent":
            isolation = tool_input.get("isolation")
            return [PermissionRequest("Agent", f"isolation: {isolation}")] if isolation else []
        path = tool_input.get("file_path") or tool_input.get("notebook_path")
        if path and tool in (*_EDIT_TOOLS, "Read"):
            return [build_file_request("Read" if tool == "Read" else "Edit", path, self.launch.directory)]
        detail_key = {"Bash": "command", "WebFetch": "url", "WebSearch": "query"}.get(tool)
        detail = tool_input[detail_key] if detail_key else json.dumps(tool_input, ensure_ascii=False)
        return [PermissionRequest(tool, detail)]
