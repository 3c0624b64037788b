"""The runtime's MCP proxy masks text arguments, and forwards only its own run's requests."""

import httpx2
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from callup_contracts.masking import Mask
from callup_runtime.api_client import ApiClient
from callup_runtime.mcp_proxy import McpProxy

HEADERS = {"Authorization": "Bearer run-token", "MCP-Protocol-Version": "2025-06-18"}


@pytest.fixture
async def client():
    """Calls the proxy, whose upstream server returns the request that it received."""

    async def echo_request(request):
        return web.json_response(
            {"body": await request.json(), "version": request.headers["MCP-Protocol-Version"]}
        )

    async with RawTestServer(echo_request) as upstream:
        api = ApiClient(f"http://127.0.0.1:{upstream.port}")
        proxy = McpProxy(api=api, token="run-token", mask=Mask(["provider-key", "in_review"]))
        base_url = (await proxy.start()).removesuffix("/mcp")
        async with httpx2.AsyncClient(base_url=base_url, headers=HEADERS, trust_env=False) as client:
            yield client
        proxy.close()
        await api.close()


async def test_text_arguments_are_masked(client):
    padding = "数" * 80_000
    arguments = {"description": f"{padding} provider-key", "status": "in_review"}

    response = await client.post("/mcp", json={"params": {"arguments": arguments}})

    expected_arguments = {"description": f"{padding} [secret]", "status": "in_review"}
    assert response.json() == {"body": {"params": {"arguments": expected_arguments}}, "version": "2025-06-18"}


@pytest.mark.parametrize(
    ("method", "path", "options", "expected_status"),
    [
        ("POST", "/mcp", {"json": {}, "headers": {"Authorization": "Bearer other"}}, 401),
        ("POST", "/mcp", {"json": [{}]}, 400),
        ("POST", "/mcp", {"content": b"{"}, 400),
        ("POST", "/v1/issues", {"json": {}}, 404),
        ("GET", "/mcp", {}, 405),
    ],
)
async def test_other_requests_are_not_forwarded(client, method, path, options, expected_status):
    assert (await client.request(method, path, **options)).status_code == expected_status
