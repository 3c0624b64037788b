"""The limit on a token's requests per second."""

from types import SimpleNamespace

import pytest

from callup_chassis.http.problems import ProblemError
from callup_comments.core import rate_limiter
from callup_contracts import limits


def test_rate_is_counted_per_token_and_per_second(monkeypatch):
    limiter, clock = rate_limiter.RateLimiter(), SimpleNamespace(monotonic=lambda: 1.0)
    monkeypatch.setattr(rate_limiter, "time", clock)
    for _ in range(5000):
        limiter.count_request("a", limits.REQUESTS_PER_SECOND)

    with pytest.raises(ProblemError, match="5000 requests a second"):
        limiter.count_request("a", limits.REQUESTS_PER_SECOND)
    limiter.count_request("b", limits.REQUESTS_PER_SECOND)
    clock.monotonic = lambda: 2.0
    limiter.count_request("a", limits.REQUESTS_PER_SECOND)
