"""Serves the MCP tools at /mcp. The MCP SDK is slow to import, so it is loaded at the first request."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable

from fastapi import Request
from starlette.types import Receive, Scope, Send

from callup_comments.api.dependencies import get_app_dependencies
from callup_comments.auth.authentication import authenticate_bearer
from callup_comments.core.context import RequestContext, RequestMetadata
from callup_comments.core.principals import AuthScope
from callup_contracts.ids import generate_trace_id

type _McpHandler = Callable[[RequestContext, Scope, Receive, Send], Awaitable[None]]


class McpEndpoint:
    """An ASGI application. Each request is authenticated, and counted against its rate limit, once."""

    def __init__(self) -> None:
        self._handler: asyncio.Future[_McpHandler] | None = None
        self._server_task: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        context = await authenticate_bearer(
            get_app_dependencies(request),
            request.headers.get("authorization", ""),
            RequestMetadata(trace_id=generate_trace_id()),
        )
        context.require_scope(AuthScope.MEMBER | AuthScope.RUN | AuthScope.SERVICE)
        if self._handler is None:
            self._handler = asyncio.get_running_loop().create_future()
            self._server_task = asyncio.create_task(self._run_server(self._handler))
        handler = await asyncio.shield(self._handler)
        await handler(context, scope, receive, send)

    async def _run_server(self, handler: asyncio.Future[_McpHandler]) -> None:
        try:
            # In a thread, so that the import does not block the event loop.
            server = await asyncio.to_thread(importlib.import_module, "callup_comments.mcp.server")
            async with server.open_mcp_server() as handle_request:
                handler.set_result(handle_request)
                await asyncio.Event().wait()
        except Exception as error:
            self._handler = None
            if not handler.done():
                handler.set_exception(error)
