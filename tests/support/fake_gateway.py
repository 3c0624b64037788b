"""A fake gateway, with which a test can repeat, withhold and reorder frames.

It also serves the API routes that a daemon needs, and a minimal MCP server.
"""

import itertools
import json

from aiohttp import web

from callup_contracts.frames import RUNTIME_FRAME
from callup_contracts.ids import generate_id
from callup_contracts.limits import MAX_FRAME_BYTES
from tests.support.waiting import wait_until

MEMBER_AUTHOR = {"type": "member", "id": "mia", "name": "Mia"}
_issue_numbers = itertools.count(1)


def build_comment(body, **fields):
    return {"id": generate_id(), "body": body, "author": MEMBER_AUTHOR, **fields}


def build_task(tool, body="Hello", *, previous_run=None, agent=None, **fields):
    """The task has the issue, agent and project of `previous_run`, if that is given."""
    issue = {
        "id": generate_id(),
        "key": f"CAL-{next(_issue_numbers)}",
        "title": "Fix it",
        "status": "todo",
        "category": "todo",
    }
    inherited = (
        {name: previous_run.task[name] for name in ("issue", "agent_id", "agent", "project")}
        if previous_run
        else {}
    )
    if fields.get("project"):
        fields["project"] = {"repository_set_by_runtime_owner": True, **fields["project"]}
    return {
        "type": "task",
        "run_id": generate_id(),
        "token": f"run-token-{generate_id()}",
        "trace_id": "0" * 32,
        "agent_id": generate_id(),
        "issue": issue,
        "project": None,
        "focus": "comments",
        "comments": [build_comment(body)],
        "status_convention": "Set the status as you go.",
        **inherited,
        "agent": {"name": "Ada", "tool": tool, **inherited.get("agent", {}), **(agent or {})},
        **fields,
    }


class RunHandle:
    def __init__(self, gateway, task):
        self.gateway, self.task, self.id, self.key = gateway, task, task["run_id"], task["issue"]["key"]

    def get_frames(self, frame_type):
        return [
            frame
            for frame in self.gateway.frames
            if frame.get("run_id") == self.id and frame["type"] == frame_type
        ]

    @property
    def steps(self):
        return [step for frame in self.get_frames("steps") for step in frame["steps"]]

    @property
    def log(self):
        return "".join(("" if step["continues"] else "\n") + step["text"] for step in self.steps)

    async def wait_for_frame(self, frame_type, ordinal=1):
        await wait_until(lambda: len(self.get_frames(frame_type)) >= ordinal or self.get_frames("finished"))
        assert len(self.get_frames(frame_type)) >= ordinal, (self.get_frames("finished"), self.log)
        return self.get_frames(frame_type)[ordinal - 1]

    async def wait_for_finished(self):
        return await self.wait_for_frame("finished")

    async def wait_for_output(self):
        finished = await self.wait_for_finished()
        assert finished["outcome"] == "completed", finished
        return finished.get("output")

    async def send_steer(self, body):
        frame = {
            "type": "steer",
            "run_id": self.id,
            "comment_id": generate_id(),
            "steer_id": generate_id(),
            "body": body,
            "author": MEMBER_AUTHOR,
        }
        await self.gateway.send_frame(frame)
        return frame

    async def stop(self):
        await self.gateway.send_frame({"type": "stop", "run_id": self.id})
        return await self.wait_for_finished()

    async def answer_approval(self, decision, ordinal=1):
        approval = (await self.wait_for_frame("approval_request", ordinal))["approval"]
        await self.gateway.send_frame(
            {"type": "approval", "run_id": self.id, "approval_id": approval["id"], "decision": decision}
        )
        return approval


class FakeGateway:
    def __init__(self):
        self.frames, self.mcp_calls = [], []
        self.pages, self.files = {}, {}
        self.sends_acks, self.is_revoked, self.registration_count = True, False, 0
        self.socket = None

    async def __aenter__(self):
        app = web.Application()
        app.router.add_get("/socket", self._handle_socket)
        app.router.add_post("/mcp", self._handle_mcp_request)
        app.router.add_route("*", "/v1/{path:.*}", self._handle_api_request)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.connect_url = f"ws{self.url[4:]}/socket"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    @property
    def hellos(self):
        return [frame for frame in self.frames if frame["type"] == "hello"]

    async def send_frame(self, frame):
        await self.socket.send_json(frame)

    async def start_run(self, *arguments, **fields):
        run = RunHandle(self, build_task(*arguments, **fields))
        await self.send_frame(run.task)
        return run

    async def wait_for_sent_frames(self):
        """The daemon handles frames in order, so its answer to this stop follows all earlier ones."""
        await RunHandle(self, build_task("none")).stop()

    async def _handle_socket(self, request):
        if "Authorization" not in request.headers:
            raise web.HTTPUnauthorized
        socket = self.socket = web.WebSocketResponse(max_msg_size=MAX_FRAME_BYTES)
        await socket.prepare(request)
        async for message in socket:
            RUNTIME_FRAME.validate_json(message.data)
            self.frames.append(frame := json.loads(message.data))
            if frame["type"] == "hello":
                await socket.send_json({"type": "welcome"})
            elif self.sends_acks:
                await socket.send_json({"type": "ack", "ref": frame["ref"]})
        return socket

    async def _handle_api_request(self, request):
        path = request.match_info["path"]
        if path == "runtimes":
            self.registration_count, self.is_revoked = self.registration_count + 1, False
        if path == "runtimes/self" and self.is_revoked:
            raise web.HTTPUnauthorized
        if path.startswith("runtimes"):
            runtime = {"id": "runtime", "name": "laptop", "owner_id": "mia", "token": "the-runtimes-token"}
            return web.json_response({**runtime, "connect_url": self.connect_url})
        if path in self.files:
            return web.Response(body=self.files[path])
        default_page = MEMBER_AUTHOR if path == "me" else {"items": []}
        return web.json_response(self.pages.get(request.query.get("cursor", path), default_page))

    async def _handle_mcp_request(self, request):
        message = await request.json()
        self.mcp_calls.append((request.headers.get("Authorization"), message))
        if "id" not in message:
            return web.Response(status=202)
        schema = {"type": "object", "properties": {"text": {"type": "string"}}}
        initialize_result = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "test", "version": "1"},
        }
        results = {
            "initialize": initialize_result,
            "tools/list": {"tools": [{"name": "echo", "description": "Echo.", "inputSchema": schema}]},
            "tools/call": {"content": [{"type": "text", "text": "It echoed."}]},
        }
        response = {"jsonrpc": "2.0", "id": message["id"]}
        if message["method"] in results:
            response["result"] = results[message["method"]]
        else:
            response["error"] = {"code": -32601, "message": message["method"]}
        return web.json_response(response)

    def list_tool_calls(self):
        return [
            (bearer, message["params"]["arguments"])
            for bearer, message in self.mcp_calls
            if message["method"] == "tools/call"
        ]
