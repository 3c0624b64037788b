"""JSON-RPC over a tool's standard input and output, as used by Codex and the Agent Client Protocol."""

import asyncio
import itertools
from abc import abstractmethod
from importlib.metadata import version

from callup_runtime.api_client import ApiClient
from callup_runtime.json_types import JsonObject
from callup_runtime.paths import RuntimePaths
from callup_runtime.tools.adapter import LaunchSpec, ToolAdapter, format_content

CLIENT_INFO = {"name": "callup", "version": version("callup")}


class RpcAdapter(ToolAdapter):
    def __init__(self, launch: LaunchSpec, paths: RuntimePaths, api: ApiClient) -> None:
        super().__init__(launch, paths, api)
        self._request_ids = itertools.count(1)
        self._pending_responses: dict[int, asyncio.Future[JsonObject]] = {}

    @abstractmethod
    def handle_notification(self, method: str, params: JsonObject) -> None: ...

    @abstractmethod
    async def handle_request(self, method: str, params: JsonObject) -> JsonObject | None:
        """Return the result, or None if `method` is not supported."""

    async def call_method(self, method: str, params: JsonObject) -> JsonObject:
        """Raises `RunFailedError` if the tool responds with an error."""
        request_id = next(self._request_ids)
        future = self._pending_responses[request_id] = asyncio.get_running_loop().create_future()
        self.send_message({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        response = await future
        if "error" in response:
            error = response["error"]
            error_text = f"{error.get('message')} {format_content(error.get('data'))}".strip()
            raise self.build_tool_error(error_text, error.get("code"))
        return response["result"] or {}

    def handle_message(self, message: JsonObject) -> None:
        if "method" not in message:
            future = self._pending_responses.pop(message["id"], None)
            if future and not future.done():
                future.set_result(message)
        elif "id" in message:
            self.spawn_task(self._respond_to_request(message))
        elif self.run_bound.is_set():
            self.handle_notification(message["method"], message.get("params") or {})

    async def _respond_to_request(self, request: JsonObject) -> None:
        result = await self.handle_request(request["method"], request.get("params") or {})
        response = {"jsonrpc": "2.0", "id": request["id"]}
        if result is None:
            response["error"] = {"code": -32601, "message": "Method not found"}
        else:
            response["result"] = result
        self.send_message(response)
