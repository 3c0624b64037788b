"""The runtime's client for the HTTP API."""

import ipaddress
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from pydantic import BaseModel, ValidationError
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_chain, wait_fixed

from callup_runtime.json_types import JsonObject
from callup_runtime.model_files import format_validation_error

type Query = Mapping[str, str | int]

_RETRY_DELAYS_SECONDS = (0.25, 1, 2.25)
_CACHEABLE_MCP_METHODS = ("initialize", "notifications/initialized", "tools/list")
"""Their responses are the same for every run."""


class ApiError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        """`status` is None if no valid response arrived."""
        super().__init__(message)
        self.status = status


class RuntimeInfo(BaseModel):
    """The fields of `GET /v1/runtimes/self` that the daemon reads."""

    name: str
    connect_url: str


def is_loopback(url: str) -> bool:
    """Requests to a loopback address must bypass the proxy, which cannot reach it."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_transient_error(error: BaseException) -> bool:
    return isinstance(error, ApiError) and error.status in (None, 429, 502, 503, 504)


class ApiClient:
    """Unless its docstring says otherwise, each request method raises `ApiError` on failure."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._http = httpx2.AsyncClient(
            base_url=url,
            timeout=httpx2.Timeout(60, connect=10),
            mounts={f"all://{urlsplit(url).netloc}": None} if is_loopback(url) else None,
        )
        self._mcp_cache: dict[str, JsonObject] = {}

    async def close(self) -> None:
        await self._http.aclose()

    async def send_request(
        self,
        method: str,
        path: str,
        token: str,
        *,
        query: Query | None = None,
        body: JsonObject | bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> JsonObject:
        async with self._stream_request(
            method, path, token, query=query, body=body, headers=headers
        ) as response:
            content = await response.aread()
        try:
            return dict(json.loads(content or "{}"))
        except ValueError, TypeError:
            raise ApiError(f"{self.url} is not a Callup server: its response is not a JSON object") from None

    async def fetch_model[Model: BaseModel](
        self, model: type[Model], path: str, token: str, query: Query | None = None
    ) -> Model:
        response = await self.send_request("GET", path, token, query=query)
        try:
            return model.model_validate(response)
        except ValidationError as error:
            raise ApiError(
                f"{self.url} returned an invalid response to GET {path}: {format_validation_error(error)}"
            ) from None

    async def fetch_model_with_retry[Model: BaseModel](
        self, model: type[Model], path: str, token: str, query: Query | None = None
    ) -> Model:
        """Retries for a few seconds while the server is unavailable or rate-limits the caller."""
        retrying = AsyncRetrying(
            retry=retry_if_exception(_is_transient_error),
            stop=stop_after_attempt(len(_RETRY_DELAYS_SECONDS) + 1),
            wait=wait_chain(*map(wait_fixed, _RETRY_DELAYS_SECONDS)),
            reraise=True,
        )
        return await retrying(self.fetch_model, model, path, token, query)

    async def fetch_runtime_info(self, runtime_token: str) -> RuntimeInfo:
        return await self.fetch_model(RuntimeInfo, "/v1/runtimes/self", runtime_token)

    async def download_file(self, path: str, token: str, target: Path) -> None:
        async with self._stream_request("GET", path, token) as response:
            with target.open("xb") as file:
                async for chunk in response.aiter_bytes():
                    file.write(chunk)

    def get_cached_mcp_response(self, message: JsonObject) -> JsonObject | None:
        """The cache lets a prestarted tool complete its MCP handshake before it has a run's token."""
        response = self._mcp_cache.get(_build_mcp_cache_key(message))
        return None if response is None else {**response, "id": message.get("id", 0)}

    async def call_mcp(self, message: JsonObject, token: str) -> JsonObject:
        """A failed request is returned as a JSON-RPC error."""
        headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
        try:
            response = await self.send_request(
                "POST", "/mcp", token, body=json.dumps(message).encode(), headers=headers
            )
        except ApiError as error:
            return {
                "jsonrpc": "2.0",
                "id": message.get("id", 0),
                "error": {"code": -32603, "message": str(error)},
            }
        response = response or {"jsonrpc": "2.0", "result": {}}
        if message.get("method") in _CACHEABLE_MCP_METHODS and "result" in response:
            self._mcp_cache[_build_mcp_cache_key(message)] = response
        return response

    async def forward_mcp(self, content: bytes, headers: dict[bytes, bytes]) -> httpx2.Response:
        """Return the response whatever its status. Raises `httpx2.HTTPError` if there is none."""
        return await self._http.post("/mcp", content=content, headers=headers)

    def clear_mcp_cache(self) -> None:
        self._mcp_cache.clear()

    @asynccontextmanager
    async def _stream_request(
        self,
        method: str,
        path: str,
        token: str,
        *,
        query: Query | None = None,
        body: JsonObject | bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        try:
            async with self._http.stream(
                method,
                path,
                params=query,
                content=body if isinstance(body, bytes) else None,
                json=body if isinstance(body, dict) else None,
                headers={"Authorization": f"Bearer {token}", **(headers or {})},
            ) as response:
                if not response.is_success:
                    await response.aread()
                    is_problem = "problem+json" in response.headers.get("content-type", "")
                    detail = response.json()["detail"] if is_problem else response.reason_phrase
                    raise ApiError(
                        f"{self.url} returned {response.status_code}: {detail}", response.status_code
                    )
                yield response
        except httpx2.HTTPError as error:
            raise ApiError(f"cannot reach {self.url}: {str(error) or type(error).__name__}") from None


def _build_mcp_cache_key(message: JsonObject) -> str:
    return f"{message.get('method')} {(message.get('params') or {}).get('protocolVersion')}"
