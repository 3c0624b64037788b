"""All subclasses of uvicorn's undocumented classes. Check them when uvicorn is upgraded."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from callup_chassis.http.problems import ProblemError
from callup_chassis.observability.logs import log
from callup_chassis.serialization import encode_json
from callup_contracts import limits

MAX_HEADER_BYTES = 64 * limits.KIB
HEADER_TIMEOUT_SECONDS = 10


class EmbeddedServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no signal handlers: `Service` controls the shutdown order."""
        yield


class HeaderLimitProtocol(HttpToolsProtocol):
    """Adds a size limit and a timeout for the request line and headers. uvicorn has neither."""

    _header_bytes: int | None = 0
    """None from the end of a request's headers until the next request begins."""
    _header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_header_timer()
        self._unset_keepalive_if_required()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        previous_cycle = self.cycle
        super().data_received(data)
        if self._header_bytes is None or self.cycle is not previous_cycle or self.transport.is_closing():
            return
        self._header_bytes += len(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            detail = "The request line and headers exceed the limit of 64 KiB."
            self._reject_request(ProblemError(431, "too_large", detail))
        elif self._header_timer is None:
            detail = f"The request headers did not arrive within {HEADER_TIMEOUT_SECONDS} s."
            self._header_timer = self.loop.call_later(
                HEADER_TIMEOUT_SECONDS, self._reject_request, ProblemError(408, "too_slow", detail)
            )

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._cancel_header_timer()
        super().on_headers_complete()

    def _cancel_header_timer(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
            self._header_timer = None

    def _reject_request(self, error: ProblemError) -> None:
        body = encode_json(error.problem)
        status = HTTPStatus(error.problem.status)
        headers = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\n"
            "content-type: application/problem+json\r\n"
            f"content-length: {len(body)}\r\n"
            "connection: close\r\n\r\n"
        )
        self.transport.write(headers.encode() + body)
        self.transport.close()


class BackpressureWebSocketProtocol(WebSocketsSansIOProtocol):
    """Keeps a WebSocket open under backpressure, and delivers the reason of a protocol-level close."""

    _last_received_at = 0.0

    def data_received(self, data: bytes) -> None:
        self._last_received_at = self.loop.time()
        if self.conn.parser_exc is None:
            super().data_received(data)

    def keepalive_timeout(self) -> None:
        """A pong queues behind the frames that are not read yet, so those frames count as liveness too."""
        timeout = self.ping_timeout or 0
        if self.read_paused or self.loop.time() - self._last_received_at < timeout:
            # The peer's own pings are not read either. An unsolicited pong is a heartbeat (RFC 6455, 5.5.3).
            if not (self.close_sent or self.transport.is_closing()):
                self.conn.send_pong(b"")
                self.transport.write(b"".join(self.conn.data_to_send()))
                self.pong_timer = self.loop.call_later(timeout, self.keepalive_timeout)
            return
        log.warning("socket timed out", client=self.client, timeout_seconds=timeout)
        super().keepalive_timeout()

    def handle_parser_exception(self) -> None:
        """Closing a socket with unread data resets it, which discards the close frame. So drain it first."""
        close = self.conn.close_sent
        if close is None or self.close_sent or self.conn.parser_exc is None:
            super().handle_parser_exception()
            return
        # Frames that were parsed before the invalid one are still delivered.
        self.handle_events()
        self.queue.put_nowait({"type": "websocket.disconnect", "code": close.code, "reason": close.reason})
        self.transport.write(b"".join(self.conn.data_to_send()))
        self.close_sent = True
        self.stop_keepalive()
        if self.read_paused:
            self.read_paused = False
            self.transport.resume_reading()
        self.close_timer = self.loop.call_later(self.close_timeout, self.transport.close)
