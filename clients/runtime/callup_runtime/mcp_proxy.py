"""Masks a tool's calls to Callup's MCP server before they leave the computer.

The server masks the agent's secrets too, but only the daemon knows its own, such as a provider's API key.
"""

import asyncio
import hmac
import json
from contextlib import suppress
from http import HTTPStatus

import h11
import httpx2

from callup_contracts import limits
from callup_contracts.masking import Mask, mask_text_fields
from callup_runtime.api_client import ApiClient
from callup_runtime.json_types import JsonObject

_READ_BYTES = 64 * limits.KIB
_FORWARDED_HEADER_PREFIXES = (b"accept", b"authorization", b"content-type", b"mcp-")


class McpProxy:
    """One run's loopback endpoint. Callup's MCP server is stateless, and responds to each POST with JSON."""

    def __init__(self, *, api: ApiClient, token: str, mask: Mask) -> None:
        self._api, self._token, self._mask = api, token, mask
        self._listener: asyncio.Server | None = None

    async def start(self) -> str:
        """Return the endpoint's URL. Idempotent."""
        if self._listener is None:
            self._listener = await asyncio.start_server(self._handle_connection, "127.0.0.1", 0)
        return f"http://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}/mcp"

    def close(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener.abort_clients()

    def mask_message(self, message: JsonObject) -> JsonObject:
        """Mask a JSON-RPC `message` by mutating it, and return it."""
        params = message.get("params")
        if isinstance(params, dict) and isinstance(params.get("arguments"), dict):
            mask_text_fields(params["arguments"], self._mask)
        return message

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = h11.Connection(h11.SERVER)
        try:
            with suppress(OSError, h11.ProtocolError):
                response = await self._build_response(*await _read_request(connection, reader))
                headers = [("Connection", "close"), ("Content-Length", str(len(response.content)))]
                headers += [
                    (name, value)
                    for name, value in response.headers.items()
                    if name.startswith(("content-type", "retry-after", "mcp-"))
                ]
                writer.write(connection.send(h11.Response(status_code=response.status_code, headers=headers)))
                writer.write(connection.send(h11.Data(data=response.content)))
                await writer.drain()
        finally:
            writer.close()

    async def _build_response(self, request: h11.Request, body: bytes) -> httpx2.Response:
        headers = {
            name: value for name, value in request.headers if name.startswith(_FORWARDED_HEADER_PREFIXES)
        }
        headers.pop(b"accept-encoding", None)
        if request.target != b"/mcp":
            return httpx2.Response(HTTPStatus.NOT_FOUND)
        if request.method != b"POST":
            return httpx2.Response(HTTPStatus.METHOD_NOT_ALLOWED)
        if not hmac.compare_digest(headers.get(b"authorization", b""), f"Bearer {self._token}".encode()):
            return httpx2.Response(HTTPStatus.UNAUTHORIZED)
        if len(body) > limits.MAX_REQUEST_BYTES:
            return httpx2.Response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, text="The request is over 2 MiB.")
        try:
            message = json.loads(body)
        except ValueError, RecursionError:
            message = None
        if not isinstance(message, dict):
            return httpx2.Response(HTTPStatus.BAD_REQUEST, text="The body must be one JSON-RPC message.")
        content = json.dumps(self.mask_message(message), ensure_ascii=False).encode(errors="replace")
        try:
            return await self._api.forward_mcp(content, headers)
        except httpx2.HTTPError as error:
            return httpx2.Response(
                HTTPStatus.BAD_GATEWAY, text=f"Cannot reach Callup: {type(error).__name__}"
            )


async def _read_request(
    connection: h11.Connection, reader: asyncio.StreamReader
) -> tuple[h11.Request, bytes]:
    """Stop reading once the body exceeds `limits.MAX_REQUEST_BYTES`."""
    request, body = None, bytearray()
    while len(body) <= limits.MAX_REQUEST_BYTES:
        event = connection.next_event()
        if event is h11.NEED_DATA:
            connection.receive_data(await reader.read(_READ_BYTES))
        elif isinstance(event, h11.Request):
            request = event
        elif isinstance(event, h11.Data):
            body += event.data
        else:
            break
    if request is None:
        raise ConnectionError("The connection closed before a request arrived")
    return request, bytes(body)
