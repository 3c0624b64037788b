"""Admission control: limits that apply before a service spends time or memory on a request."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callup_chassis.http.problems import ProblemError, build_problem_response
from callup_contracts import limits

HEALTH_CHECK_PATHS = ("/healthz", "/readyz")
MAX_CONCURRENT_REQUESTS = 2048
MAX_REQUESTS_PER_CALLER = 512
MAX_REQUESTS_PER_CALLER_WHEN_OVERLOADED = 128
MAX_BODY_BYTES = 32 * limits.MIB
MAX_BODY_BYTES_PER_CALLER = 16 * limits.MIB
_SMALL_BODY_BYTES = 16 * limits.KIB
"""A body up to this size is exempt from the two byte limits."""
_RESPONSE_CHUNK_BYTES = 256 * limits.KIB
_RESPONSE_CHUNK_TIMEOUT_SECONDS = 30
_LATENCY_THRESHOLD_SECONDS = 1.2
_OVERLOAD_PERIOD_SECONDS = 10


class OverloadDetector:
    """Reports overload after a high pipeline latency. With no samples, as without Kafka, it reports none."""

    def __init__(self) -> None:
        self._overloaded_until = 0.0

    def record_latency(self, latency_seconds: float) -> None:
        if latency_seconds > _LATENCY_THRESHOLD_SECONDS:
            self._overloaded_until = time.monotonic() + _OVERLOAD_PERIOD_SECONDS

    @property
    def is_overloaded(self) -> bool:
        return time.monotonic() < self._overloaded_until


class AdmissionControlMiddleware:
    """Limits the number and the body bytes of in-flight requests. Excess requests get 429 or 503.

    A request counts from the end of its body to the start of its response, so neither slow uploads nor
    long-lived streams use up the request limits.
    """

    def __init__(self, app: ASGIApp, overload_detector: OverloadDetector) -> None:
        self._app = app
        self._overload_detector = overload_detector
        self._request_count = 0
        self._request_count_by_caller: Counter[bytes] = Counter()
        self._body_bytes = 0
        self._body_bytes_by_caller: Counter[bytes] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in HEALTH_CHECK_PATHS:
            return await self._app(scope, receive, send)
        headers = dict(scope["headers"])
        caller = headers.get(b"authorization") or headers.get(b"cookie", b"")
        try:
            self._check_limits(caller)
        except ProblemError as error:
            response = await build_problem_response(None, error)
            return await response(scope, receive, send)
        is_counted, is_released, reserved_bytes = False, False, 0

        def count_request() -> None:
            nonlocal is_counted
            is_counted = True
            self._adjust_request_count(caller, 1)

        def release_request() -> None:
            nonlocal is_released
            if not is_released:
                is_released = True
                self._adjust_body_bytes(caller, -reserved_bytes)
                if is_counted:
                    self._adjust_request_count(caller, -1)

        async def receive_and_count() -> Message:
            nonlocal reserved_bytes
            message = await receive()
            if message["type"] == "http.request" and not (is_counted or is_released):
                # A longer body is either rejected or an attachment, which is not kept in memory.
                chunk_bytes = min(len(message["body"]), limits.MAX_REQUEST_BYTES - reserved_bytes)
                reserved_bytes += chunk_bytes
                self._adjust_body_bytes(caller, chunk_bytes)
                self._check_limits(caller, reserved_bytes)
                if not message["more_body"]:
                    count_request()
            return message

        async def release_and_send(message: Message) -> None:
            release_request()
            if len(message.get("body", b"")) > _RESPONSE_CHUNK_BYTES:
                await _send_in_chunks(send, message)
            else:
                await send(message)

        if headers.get(b"content-length", b"0") == b"0" and b"transfer-encoding" not in headers:
            count_request()
        try:
            await self._app(scope, receive_and_count, release_and_send)
        finally:
            release_request()

    def _adjust_request_count(self, caller: bytes, delta: int) -> None:
        self._request_count += delta
        _adjust_counter(self._request_count_by_caller, caller, delta)

    def _adjust_body_bytes(self, caller: bytes, delta: int) -> None:
        self._body_bytes += delta
        _adjust_counter(self._body_bytes_by_caller, caller, delta)

    def _check_limits(self, caller: bytes, body_bytes: int = 0) -> None:
        is_overloaded = self._overload_detector.is_overloaded
        caller_limit = MAX_REQUESTS_PER_CALLER_WHEN_OVERLOADED if is_overloaded else MAX_REQUESTS_PER_CALLER
        if self._request_count_by_caller[caller] >= caller_limit:
            detail = f"This token has {caller_limit} requests in progress, which is its current limit."
            raise ProblemError(429, "too_many_requests", detail)
        is_large = body_bytes > _SMALL_BODY_BYTES
        if is_large and self._body_bytes_by_caller[caller] > MAX_BODY_BYTES_PER_CALLER:
            detail = "This token has 16 MiB of request bodies in progress, which is its limit."
            raise ProblemError(429, "too_many_requests", detail)
        if self._request_count >= MAX_CONCURRENT_REQUESTS or (is_large and self._body_bytes > MAX_BODY_BYTES):
            raise ProblemError(503, "overloaded", "Too many requests are in progress. Try again shortly.")


def _adjust_counter(counter: Counter[bytes], caller: bytes, delta: int) -> None:
    """A zero entry is deleted, so that the counter does not grow with the number of past callers."""
    counter[caller] += delta
    if not counter[caller]:
        del counter[caller]


async def _send_in_chunks(send: Send, message: Message) -> None:
    """The server buffers the whole body of one `send` call, and applies backpressure only between calls.

    If the client stops reading, the response is left incomplete, and the server closes the connection.
    """
    body = message["body"]
    with suppress(TimeoutError):
        for start in range(0, len(body), _RESPONSE_CHUNK_BYTES):
            end = start + _RESPONSE_CHUNK_BYTES
            more_body = end < len(body) or message.get("more_body", False)
            async with asyncio.timeout(_RESPONSE_CHUNK_TIMEOUT_SECONDS):
                await send({"type": "http.response.body", "body": body[start:end], "more_body": more_body})
