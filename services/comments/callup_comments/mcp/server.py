"""Builds the MCP server from the tools in `tools.TOOLS`."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.tools import Tool
from mcp.server.transport_security import TransportSecuritySettings
from starlette.types import Receive, Scope, Send

from callup_chassis.http.problems import build_problem
from callup_comments.core.context import RequestContext
from callup_comments.mcp.tools import TOOLS, ToolDefinition
from callup_contracts import limits

_current_context: ContextVar[RequestContext] = ContextVar("mcp_request_context")


@asynccontextmanager
async def open_mcp_server() -> AsyncIterator[
    Callable[[RequestContext, Scope, Receive, Send], Awaitable[None]]
]:
    """Yield a function that handles one ASGI request for an authenticated context."""
    server = MCPServer("callup", tools=[build_sdk_tool(definition) for definition in TOOLS], log_level=None)
    app = server.streamable_http_app(
        stateless_http=True,
        json_response=True,
        max_request_body_size=limits.MAX_REQUEST_BYTES,
        # That protection is for servers without authentication. This one requires a bearer token.
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )

    async def handle_request(context: RequestContext, scope: Scope, receive: Receive, send: Send) -> None:
        _current_context.set(context)
        await app(scope, receive, send)

    async with server.session_manager.run():
        yield handle_request


def build_sdk_tool(definition: ToolDefinition) -> Tool:
    """The input schema has the function's parameters after the first, which is the request's context."""

    async def call_tool(**arguments: object) -> object:
        try:
            context = _current_context.get()
            context.require_scope(definition.scope)
            return await definition.function(context, **arguments)
        except ToolError:
            raise
        except Exception as error:
            raise ToolError(build_problem(error).detail) from None

    signature = inspect.signature(definition.function)
    call_tool.__name__ = definition.name
    call_tool.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])  # type: ignore[attr-defined]
    tool = Tool.from_function(call_tool, description=definition.function.__doc__, structured_output=False)
    # Every model request includes the schemas, so they omit titles and empty defaults.
    for schema in (tool.parameters, *tool.parameters["properties"].values()):
        schema.pop("title", None)
        if not schema.get("default"):
            schema.pop("default", None)
    return tool
