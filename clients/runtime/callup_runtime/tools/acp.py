"""The adapter for tools that implement the Agent Client Protocol (ACP). The protocol has no steering."""

import json
from dataclasses import dataclass, field

from callup_contracts.directory import McpServer
from callup_contracts.runs import Usage
from callup_runtime.api_client import ApiClient
from callup_runtime.json_types import JsonObject
from callup_runtime.paths import RuntimePaths
from callup_runtime.permissions.requests import PermissionRequest, build_file_request
from callup_runtime.tools.adapter import LaunchSpec, ProcessOptions, format_content
from callup_runtime.tools.autoload import AutoloadRules
from callup_runtime.tools.rpc import CLIENT_INFO, RpcAdapter
from callup_runtime.tools.skills import install_skills

_RULE_NAMES_BY_FILE_KIND = {
    "edit": "Edit",
    "delete": "Edit",
    "move": "Edit",
    "read": "Read",
    "search": "Read",
}


@dataclass
class ToolCall:
    fields: JsonObject = field(default_factory=dict)
    """The merged fields of the call's `tool_call` and `tool_call_update` messages."""
    logged_name: str | None = None
    """None until the call is in the execution log."""


class AcpAdapter(RpcAdapter):
    autoload = AutoloadRules(instruction_names=("AGENTS.md", "CLAUDE.md", "GEMINI.md"), paths=(".agents",))

    def __init__(self, launch: LaunchSpec, paths: RuntimePaths, api: ApiClient) -> None:
        super().__init__(launch, paths, api)
        self.session_id = ""
        self.is_prompt_sent = False
        """Earlier updates replay the history of a loaded session, and do not belong in this run's log."""
        self._capabilities: JsonObject = {}
        self._active_tool_calls: dict[str, ToolCall] = {}
        self._answer_chunks: list[str] = []
        self._message_id: str | None = None
        self._skill_files: list[str] = []

    def build_process_options(self) -> ProcessOptions:
        self._skill_files = list(map(str, install_skills(self.launch.directory, self.launch.skills)))
        return ProcessOptions()

    async def perform_handshake(self) -> None:
        response = await self.call_method(
            "initialize", {"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": CLIENT_INFO}
        )
        self._capabilities = response.get("agentCapabilities") or {}

    async def send_prompt(self, prompt: str) -> None:
        await self.open_session()
        self.is_prompt_sent = True
        self.complete_turn(await self.prompt_session(self._build_preamble() + prompt))

    def _build_preamble(self) -> str:
        """ACP has no system prompt and no skills, so they precede the prompt."""
        preamble = "" if self.launch.session_id else f"{self.launch.system_prompt}\n\n"
        if self._skill_files:
            preamble += f"Your skills, to read when they fit: {', '.join(self._skill_files)}\n\n"
        return preamble

    async def open_session(self) -> None:
        headers = {"Authorization": f"Bearer {self.run.task.token}"}
        servers = [
            McpServer(name="callup", url=await self.run.mcp_proxy.start(), headers=headers),
            *self.launch.mcp_servers,
        ]
        if not (self._capabilities.get("mcpCapabilities") or {}).get("http"):
            self.run.log.add_step(
                "notice", f"{self.launch.tool} cannot use MCP over HTTP, so it lacks Callup's tools."
            )
            servers = [server for server in servers if not server.url]
        params: JsonObject = {
            "cwd": str(self.launch.directory),
            "mcpServers": [_serialize_mcp_server(server) for server in servers],
        }
        if self.launch.session_id:
            can_resume = (self._capabilities.get("sessionCapabilities") or {}).get("resume") is not None
            params["sessionId"] = self.session_id = self.launch.session_id
            session = await self.call_method("session/resume" if can_resume else "session/load", params)
        else:
            session = await self.call_method("session/new", params)
            self.session_id = session["sessionId"]
        if self.launch.model:
            await self.select_model(self.launch.model, session)

    async def select_model(self, model: str, session: JsonObject) -> None:
        for option in session.get("configOptions") or ():
            if option.get("category") == "model":
                params = {"sessionId": self.session_id, "configId": option["id"], "value": model}
                await self.call_method("session/set_config_option", params)
                return
        await self.call_method("session/set_model", {"sessionId": self.session_id, "modelId": model})

    async def prompt_session(self, text: str) -> JsonObject:
        """Returns when the turn has ended."""
        return await self.call_method(
            "session/prompt", {"sessionId": self.session_id, "prompt": [{"type": "text", "text": text}]}
        )

    def complete_turn(self, response: JsonObject) -> None:
        if usage := response.get("usage"):
            self.run.report_usage(self.parse_usage(usage))
        if response["stopReason"] != "end_turn":
            raise self.build_tool_error(f"it stopped early ({response['stopReason']}).")
        self.set_result("".join(self._answer_chunks))

    def parse_usage(self, usage: JsonObject) -> Usage:
        return Usage(
            input_tokens=usage["inputTokens"] + (usage.get("cachedWriteTokens") or 0),
            output_tokens=usage["outputTokens"] + (usage.get("thoughtTokens") or 0),
            cached_tokens=usage.get("cachedReadTokens") or 0,
        )

    def handle_notification(self, method: str, params: JsonObject) -> None:
        if method != "session/update" or not self.is_prompt_sent:
            return
        update = params["update"]
        match update["sessionUpdate"]:
            case "agent_message_chunk":
                self.run.record_model_response(self.session_id)
                if update.get("messageId") != self._message_id and self._answer_chunks:
                    self._answer_chunks.append("\n\n")
                    self.run.log.end_stream()
                self._message_id = update.get("messageId")
                self._answer_chunks.append(format_content(update["content"]))
                self.run.log.add_chunk("message", self._answer_chunks[-1])
            case "agent_thought_chunk":
                self.run.log.add_chunk("thinking", format_content(update["content"]))
            case "tool_call" | "tool_call_update":
                self.run.record_model_response(self.session_id)
                self._answer_chunks.clear()
                self._log_tool_call(update)

    def merge_tool_call(self, update: JsonObject) -> ToolCall:
        call = self._active_tool_calls.setdefault(update["toolCallId"], ToolCall())
        call.fields |= {name: value for name, value in update.items() if value}
        return call

    def _log_tool_call(self, update: JsonObject, *, needs_permission: bool = False) -> ToolCall:
        call = self.merge_tool_call(update)
        status = call.fields.get("status", "pending")
        # The input of a pending call may be incomplete.
        if call.logged_name is None and (needs_permission or status != "pending"):
            call.logged_name = (
                "Bash" if call.fields.get("kind") == "execute" else call.fields.get("title", "tool")
            )
            self.run.log.add_step("tool_call", _format_call_input(call.fields), call.logged_name)
        if status in ("completed", "failed"):
            del self._active_tool_calls[update["toolCallId"]]
            self.run.log.add_step(
                "tool_result", format_content(update.get("content") or status), call.logged_name
            )
        return call

    async def handle_request(self, method: str, params: JsonObject) -> JsonObject | None:
        if method != "session/request_permission":
            return None
        call = self._log_tool_call(params["toolCall"], needs_permission=True)
        is_allowed = await self.request_permissions(*self.build_permission_requests(call.fields))
        # Only the runtime stores an "always" grant, because the tool would apply it to every agent.
        kind = "allow_once" if is_allowed else "reject_once"
        option_id = next((option["optionId"] for option in params["options"] if option["kind"] == kind), None)
        if not option_id:
            return {"outcome": {"outcome": "cancelled"}}
        return {"outcome": {"outcome": "selected", "optionId": option_id}}

    def build_permission_requests(self, call: JsonObject) -> list[PermissionRequest]:
        kind = call.get("kind", "other")
        diffs = [block for block in call.get("content", ()) if block.get("type") == "diff"]
        paths = dict.fromkeys(location["path"] for location in (*call.get("locations", ()), *diffs))
        if kind in _RULE_NAMES_BY_FILE_KIND and paths:
            rule_name = _RULE_NAMES_BY_FILE_KIND[kind]
            return [build_file_request(rule_name, path, self.launch.directory) for path in paths]
        if kind == "execute":
            return [PermissionRequest("Bash", _format_call_input(call))]
        if kind == "fetch":
            url = (call.get("rawInput") or {}).get("url")
            return [PermissionRequest("WebFetch", url or _format_call_input(call))]
        raw_input = json.dumps(call.get("rawInput", {}), ensure_ascii=False)
        return [PermissionRequest("Other", f"{call.get('title')} {raw_input}")]


def _format_call_input(call: JsonObject) -> str:
    return format_content(call.get("rawInput") or call.get("title"))


def _serialize_mcp_server(server: McpServer) -> JsonObject:
    if server.url:
        headers = _serialize_name_values(server.headers)
        return {"type": "http", "name": server.name, "url": server.url, "headers": headers}
    variables = _serialize_name_values(server.env)
    return {"name": server.name, "command": server.command, "args": server.args, "env": variables}


def _serialize_name_values(values: dict[str, str]) -> list[JsonObject]:
    return [{"name": name, "value": value} for name, value in values.items()]
