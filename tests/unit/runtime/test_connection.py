"""The retry behaviour of the gateway connection and of the API client."""

import asyncio
from unittest.mock import Mock

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from callup_contracts.frames import Finished, Hello
from callup_runtime import api_client, connection
from callup_runtime.api_client import ApiClient, ApiError, RuntimeInfo
from callup_runtime.connection import GatewayConnection, compute_backoff_seconds
from callup_runtime.journal import Journal
from tests.support.fake_gateway import FakeGateway
from tests.support.waiting import wait_until


def test_backoff_is_exponential_capped_and_jittered():
    first_delays = [compute_backoff_seconds(0) for _ in range(50)]
    capped_delays = [compute_backoff_seconds(10_000) for _ in range(50)]

    assert max(first_delays) < min(capped_delays) and max(capped_delays) <= 20
    assert len(set(capped_delays)) > 1


async def test_unacknowledged_report_is_resent_on_same_connection(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "RESEND_TIMEOUT_SECONDS", 0.05)
    journal = Journal(tmp_path / "journal")
    journal.add_report(Finished(run_id="run", outcome="completed"))
    async with FakeGateway() as gateway:
        gateway.sends_acks, api = False, ApiClient(gateway.url)
        listener = Mock(build_hello=lambda: Hello(capacity=1))
        task = asyncio.create_task(GatewayConnection(api, "token", journal, listener).maintain_connection())

        await wait_until(lambda: len(gateway.frames) > 1)
        gateway.sends_acks = True

        await wait_until(lambda: not len(journal))
        assert len(gateway.hellos) == 1 and gateway.frames[1] == gateway.frames[2]
        task.cancel()
        await asyncio.wait([task])
    await api.close()
    journal.close()


@pytest.mark.parametrize(("status", "expected_request_count"), [(503, 4), (429, 4), (404, 1)])
async def test_only_transient_errors_are_retried(status, expected_request_count, monkeypatch):
    monkeypatch.setattr(api_client, "_RETRY_DELAYS_SECONDS", (0, 0, 0))
    requests = []

    async def handle_request(request):
        requests.append(request)
        return web.Response(status=status)

    async with RawTestServer(handle_request) as server:
        api = ApiClient(f"http://127.0.0.1:{server.port}")
        with pytest.raises(ApiError) as raised:
            await api.fetch_model_with_retry(RuntimeInfo, "/v1/runtimes/self", "token")
        await api.close()

    assert (raised.value.status, len(requests)) == (status, expected_request_count)
