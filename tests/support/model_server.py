"""A fake of the Anthropic, OpenAI and Gemini model APIs, on loopback. It records each request.

A script is a list of replies, one per request. The script whose marker occurs last in the request is used,
so a resumed conversation follows its newest message.
"""

import asyncio
import json
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from aiohttp import web

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10


@dataclass
class TextReply:
    text: str


@dataclass
class ShellCall:
    command: str


@dataclass
class WriteFileCall:
    """Create a file with the coding tool's built-in editor."""

    path: str
    text: str


@dataclass
class ReadFileCall:
    """Read a file with the coding tool's built-in reader, or for Codex with its shell."""

    path: str


@dataclass
class McpToolCall:
    """Call a tool of an MCP server."""

    tool: str
    arguments: dict
    server: str = "callup"


@dataclass
class BuiltinToolCall:
    """Call one of the tool's built-in functions, whether or not the request offers it."""

    name: str
    arguments: dict | Callable[[ModelRequest], dict]


@dataclass
class ErrorReply:
    """Respond to this request, and to every retry of it, with an HTTP error."""

    status: int
    error: dict
    headers: dict = field(default_factory=dict)


@dataclass
class DelayedReply:
    """Delay `reply` until `release` is set."""

    reply: object
    release: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class ModelRequest:
    api: str
    model: str
    body: dict
    text: str
    received_at: float
    headers: dict

    @property
    def tools(self):
        tools = self.body.get("tools") or []
        return [
            declaration.get("name", declaration.get("type"))
            for tool in tools
            for declaration in tool.get("functionDeclarations", [tool])
        ]


@dataclass
class Script:
    replies: list[object]
    requests: list[ModelRequest] = field(default_factory=list)


class ScriptedModelServer:
    def __init__(self):
        self.scripts = {}
        self.requests = []

    async def __aenter__(self):
        app = web.Application(client_max_size=64 * 2**20)
        app.router.add_post("/v1/messages", self._handle_request, name="anthropic")
        app.router.add_post("/v1/responses", self._handle_request, name="openai")
        app.router.add_post(
            "/v1beta/models/{model}:streamGenerateContent", self._handle_request, name="gemini"
        )
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def add_script(self, *replies):
        """Returns the marker to put in a comment or an issue, and the script."""
        marker = f"script-{uuid.uuid4().hex[:12]}"
        self.scripts[marker] = Script(list(replies))
        return marker, self.scripts[marker]

    async def _handle_request(self, http_request):
        received_at, text = time.perf_counter(), await http_request.text()
        body, api = json.loads(text), http_request.match_info.route.name
        request = ModelRequest(
            api=api,
            model=body.get("model") or http_request.match_info["model"],
            body=body,
            text=text,
            received_at=received_at,
            headers=dict(http_request.headers),
        )
        self.requests.append(request)
        reply = self._select_reply(request)
        if isinstance(reply, DelayedReply):
            await reply.release.wait()
            reply = reply.reply
        if isinstance(reply, ErrorReply):
            error = {
                "type": "error",
                "error": reply.error | ({"code": reply.status} if api == "gemini" else {}),
            }
            return web.json_response(error, status=reply.status, headers=reply.headers)
        events = {
            "anthropic": _build_anthropic_events,
            "openai": _build_openai_events,
            "gemini": _build_gemini_events,
        }[api](reply, request)
        stream = "".join(
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
            for event in events
        )
        return web.Response(text=stream, content_type="text/event-stream")

    def _select_reply(self, request):
        marker = max(self.scripts, key=request.text.rfind, default=None)
        # A request without tools is auxiliary: the coding tool is generating a title or a summary.
        if marker is None or marker not in request.text or not request.tools:
            return TextReply("Nothing is scripted.")
        script = self.scripts[marker]
        script.requests.append(request)
        if not script.replies:
            return TextReply("The script is over.")
        return script.replies[0] if isinstance(script.replies[0], ErrorReply) else script.replies.pop(0)


def _build_tool_call(reply, request):
    """The function name and arguments for `reply`, in the format of the coding tool that sent `request`."""
    if isinstance(reply, BuiltinToolCall):
        return reply.name, reply.arguments(request) if callable(reply.arguments) else reply.arguments
    if isinstance(reply, McpToolCall):
        variants = {
            "Bash": "mcp__{}__{}",
            "bash": "{}_{}",
            "run_shell_command": "mcp_{}_{}",
            "exec_command": "{1}",
        }
        name_format = next(name_format for shell, name_format in variants.items() if shell in request.tools)
        return name_format.format(reply.server, reply.tool), reply.arguments
    if isinstance(reply, ShellCall):
        variants = {
            "Bash": {"command": reply.command},
            "bash": {"command": reply.command, "description": "A scripted command"},
            "exec_command": {"cmd": reply.command, "yield_time_ms": 30_000},
            "run_shell_command": {"command": reply.command},
        }
    elif isinstance(reply, ReadFileCall):
        variants = {
            "Read": {"file_path": reply.path},
            "read": {"filePath": reply.path},
            "read_file": {"file_path": reply.path},
            "exec_command": {"cmd": f"cat {reply.path}"},
        }
    else:
        patch = f"*** Begin Patch\n*** Add File: {reply.path}\n+{reply.text}\n*** End Patch"
        variants = {
            "Write": {"file_path": reply.path, "content": reply.text + "\n"},
            "write": {"filePath": reply.path, "content": reply.text + "\n"},
            "write_file": {"file_path": reply.path, "content": reply.text + "\n"},
            "exec_command": {"cmd": f"apply_patch <<'EOF'\n{patch}\nEOF"},
        }
    return next((name, arguments) for name, arguments in variants.items() if name in request.tools)


def _split_in_half(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _build_anthropic_events(reply, request):
    if isinstance(reply, TextReply):
        block, stop_reason = {"type": "text", "text": ""}, "end_turn"
        deltas = [{"type": "text_delta", "text": half} for half in _split_in_half(reply.text)]
    else:
        name, arguments = _build_tool_call(reply, request)
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": {}}
        deltas, stop_reason = (
            [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}],
            "tool_use",
        )
    message = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": [],
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1},
    }
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop_reason},
            "usage": {"output_tokens": OUTPUT_TOKENS},
        },
        {"type": "message_stop"},
    ]


def _build_openai_events(reply, request):
    response_id = uuid.uuid4().hex
    events = [{"type": "response.created", "response": {"id": response_id}}]
    if isinstance(reply, TextReply):
        item = {"type": "message", "role": "assistant", "id": f"msg_{response_id}", "content": []}
        events.append({"type": "response.output_item.added", "item": item})
        events += [
            {"type": "response.output_text.delta", "delta": half} for half in _split_in_half(reply.text)
        ]
        item = {**item, "content": [{"type": "output_text", "text": reply.text}]}
    else:
        name, arguments = _build_tool_call(reply, request)
        item = {
            "type": "function_call",
            "call_id": response_id,
            "name": name,
            "arguments": json.dumps(arguments),
        }
        if isinstance(reply, McpToolCall):
            item["namespace"] = f"mcp__{reply.server}"
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = sum(usage.values())
    return [
        *events,
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": response_id, "usage": usage}},
    ]


def _build_gemini_events(reply, request):
    if isinstance(reply, TextReply):
        parts = [{"text": half} for half in _split_in_half(reply.text)]
    else:
        name, arguments = _build_tool_call(reply, request)
        parts = [{"functionCall": {"name": name, "args": arguments}}]
    events = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    events[-1]["candidates"][0]["finishReason"] = "STOP"
    events[-1]["usageMetadata"] = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
    return events
