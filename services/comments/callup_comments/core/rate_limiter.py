"""The limit on each credential's requests per second."""

import time
from collections import Counter

from callup_chassis.http.problems import ProblemError


class RateLimiter:
    """Counts requests in fixed windows of one second, on this replica only."""

    def __init__(self) -> None:
        self._window = 0
        self._request_counts: Counter[str] = Counter()

    def count_request(self, credential_id: str, limit: int) -> None:
        """Raise a 429 error if `credential_id` has made more than `limit` requests in the current window."""
        if (window := int(time.monotonic())) != self._window:
            self._window, self._request_counts = window, Counter()
        self._request_counts[credential_id] += 1
        if self._request_counts[credential_id] > limit:
            raise ProblemError(
                429, "too_many_requests", f"This token is over its limit of {limit} requests a second."
            )
