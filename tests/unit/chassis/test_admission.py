"""While pipeline latency is high, each token may have fewer in-flight requests."""

import asyncio
from types import SimpleNamespace

import pytest

from callup_chassis.http import admission


async def count_admitted_requests(detector):
    """Return how many of one token's concurrent requests are admitted, and the statuses of the others."""
    admitted_scopes, statuses, release = [], set(), asyncio.Event()

    async def run_app(scope, _receive, _send):
        admitted_scopes.append(scope)
        await release.wait()

    async def record_status(message):
        statuses.add(message.get("status"))

    middleware = admission.AdmissionControlMiddleware(run_app, detector)
    scope = {"type": "http", "path": "/v1/issues", "headers": [(b"authorization", b"Bearer a")]}
    requests = [
        asyncio.create_task(middleware(scope, None, record_status))
        for _ in range(admission.MAX_REQUESTS_PER_CALLER + 1)
    ]
    await requests[-1]
    release.set()
    await asyncio.gather(*requests)
    return len(admitted_scopes), statuses - {None}


@pytest.mark.parametrize(
    ("latency_seconds", "elapsed_seconds", "expected_limit"),
    [
        (0.5, 0, admission.MAX_REQUESTS_PER_CALLER),
        (2, 0, admission.MAX_REQUESTS_PER_CALLER_WHEN_OVERLOADED),
        (2, 9, admission.MAX_REQUESTS_PER_CALLER_WHEN_OVERLOADED),
        (2, 11, admission.MAX_REQUESTS_PER_CALLER),
    ],
)
async def test_high_latency_lowers_caller_limit_temporarily(
    monkeypatch, latency_seconds, elapsed_seconds, expected_limit
):
    detector = admission.OverloadDetector()
    monkeypatch.setattr(admission, "time", SimpleNamespace(monotonic=lambda: 100))
    detector.record_latency(latency_seconds)
    monkeypatch.setattr(admission, "time", SimpleNamespace(monotonic=lambda: 100 + elapsed_seconds))

    assert await count_admitted_requests(detector) == (expected_limit, {429})
