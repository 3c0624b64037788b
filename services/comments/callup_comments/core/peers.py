"""Clients for the internal HTTP endpoints of the router and the scheduler. All requests are read-only."""

from functools import partial

import aiohttp

from callup_chassis.auth.signing import TokenSigner
from callup_chassis.errors import TransientError
from callup_chassis.retry import retry_call
from callup_chassis.serialization import encode_json
from callup_contracts.messaging.triggers import ROUTING_RESULTS_ADAPTER, PreviewRequest, RoutingResult
from callup_contracts.runs import RunPermissions

_TIMEOUT_SECONDS = 5
_MAX_ATTEMPTS = 3


class _InternalClient:
    def __init__(self, base_url: str, signer: TokenSigner) -> None:
        self._base_url = f"{base_url.rstrip('/')}/internal"
        self._session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {signer.internal_token}"},
            timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    async def _send_request(self, path: str, body: bytes | None = None) -> bytes | None:
        """Return None for status 404. A connection error is retried: a replica may be shutting down."""
        send = partial(self._send_once, f"{self._base_url}/{path}", body)
        try:
            return await retry_call(
                send, retry_on=aiohttp.ClientError, max_attempts=_MAX_ATTEMPTS, interval_seconds=0
            )
        except aiohttp.ClientError as error:
            raise TransientError(f"internal request failed: {type(error).__name__}") from None

    async def _send_once(self, url: str, body: bytes | None) -> bytes | None:
        try:
            async with self._session.request("POST" if body else "GET", url, data=body) as response:
                if response.status not in (200, 404):
                    raise TransientError(f"{response.url.path} returned status {response.status}")
                return await response.read() if response.status == 200 else None
        except TimeoutError:
            # Some of aiohttp's timeouts are also a ClientError, and a timeout must not be retried.
            raise TransientError(f"internal request timed out after {_TIMEOUT_SECONDS} s") from None


class RouterClient(_InternalClient):
    async def preview_routing(self, request: PreviewRequest) -> list[RoutingResult]:
        return ROUTING_RESULTS_ADAPTER.validate_json(
            await self._send_request("preview", encode_json(request)) or b""
        )

    async def fetch_routing(
        self, issue_id: str, trigger_id: str, trigger_number: int
    ) -> RoutingResult | None:
        """Return None if the router has not processed `trigger_number` after a short wait."""
        body = await self._send_request(f"issues/{issue_id}/routes/{trigger_id}?number={trigger_number}")
        return RoutingResult.model_validate_json(body) if body else None


class SchedulerClient(_InternalClient):
    async def fetch_run_rights(self, run_id: str) -> RunPermissions | None:
        body = await self._send_request(f"runs/{run_id}")
        return RunPermissions.model_validate_json(body) if body else None
