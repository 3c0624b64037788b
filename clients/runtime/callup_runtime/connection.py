"""The WebSocket connection to the gateway, which reconnects until the server rejects the runtime."""

import asyncio
import json
import logging
import random
from contextlib import suppress
from typing import NoReturn, Protocol

from pydantic import ValidationError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from callup_contracts import frames, limits
from callup_runtime.api_client import ApiClient, ApiError, is_loopback
from callup_runtime.errors import DaemonError
from callup_runtime.journal import Journal
from callup_runtime.model_files import format_validation_error
from callup_runtime.outputs import upload_outputs

log = logging.getLogger(__name__)

RESEND_TIMEOUT_SECONDS = 30
_REJECTION_MESSAGES = {
    frames.CLOSE_REVOKED: "This runtime was removed. Run `callup runtime start` to register it again.",
    frames.CLOSE_REPLACED: "Another process has connected as this runtime, so this one has stopped.",
}


class RuntimeRejectedError(DaemonError):
    """The runtime was removed or replaced, so the daemon must not reconnect."""


class _ConnectionLostError(Exception):
    pass


class ConnectionListener(Protocol):
    def build_hello(self) -> frames.Hello: ...
    def handle_frame(self, frame: frames.GatewayFrame) -> None: ...
    def handle_disconnect(self, cause: str) -> None: ...


def compute_backoff_seconds(failure_count: int) -> float:
    """Exponential, up to 20 seconds. The jitter spreads the reconnections of many runtimes."""
    return random.uniform(0.25, 1) * min(20, 0.5 * 2.0 ** min(failure_count, 10))


class GatewayConnection:
    def __init__(self, api: ApiClient, token: str, journal: Journal, listener: ConnectionListener) -> None:
        self._api, self._token, self._journal, self._listener = api, token, journal, listener
        self._failure_count = 0
        """Since the last `welcome`."""

    async def maintain_connection(self) -> None:
        """Runs until it is cancelled or raises `RuntimeRejectedError`."""
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_ConnectionLostError), wait=self._advance_backoff
        )
        await retrying(self._attempt_connection)

    def _advance_backoff(self, _: RetryCallState) -> float:
        self._failure_count += 1
        return compute_backoff_seconds(self._failure_count - 1)

    async def _attempt_connection(self) -> None:
        try:
            await self._exchange_frames()
        except ConnectionClosed as error:
            if error.rcvd and error.rcvd.code in _REJECTION_MESSAGES:
                raise RuntimeRejectedError(_REJECTION_MESSAGES[error.rcvd.code]) from None
            cause = f"the connection closed: {error}"
        except ApiError as error:
            if error.status == 401:
                raise RuntimeRejectedError(_REJECTION_MESSAGES[frames.CLOSE_REVOKED]) from None
            cause = str(error)
        except (OSError, EOFError, WebSocketException) as error:
            cause = f"cannot reach the gateway: {str(error) or type(error).__name__}"
        self._listener.handle_disconnect(cause)
        raise _ConnectionLostError(cause)

    async def _exchange_frames(self) -> NoReturn:
        url = (await self._api.fetch_runtime_info(self._token)).connect_url
        async with connect(
            url,
            additional_headers={"Authorization": f"Bearer {self._token}"},
            proxy=None if is_loopback(url) else True,
            max_size=limits.MAX_FRAME_BYTES,
            compression=None,
            close_timeout=1,
        ) as socket:
            sender = asyncio.create_task(_send_frames(socket, self._listener.build_hello(), self._journal))
            uploader = asyncio.create_task(upload_outputs(self._api, self._token, self._journal))
            try:
                while True:
                    self._handle_message(await socket.recv())
            finally:
                sender.cancel()
                uploader.cancel()

    def _handle_message(self, message: str | bytes) -> None:
        try:
            frame = frames.GATEWAY_FRAME.validate_json(message)
        except ValidationError as error:
            self._handle_invalid_frame(message, error)
            return
        if isinstance(frame, frames.Welcome):
            self._failure_count = 0
        if isinstance(frame, frames.Rejected):
            log.info("The server rejected a report on run %s: %r", frame.run_id, frame.message)
        if isinstance(frame, frames.Ack | frames.Rejected) and frame.ref:
            self._journal.acknowledge(frame.ref)
        self._listener.handle_frame(frame)

    def _handle_invalid_frame(self, message: str | bytes, error: ValidationError) -> None:
        """Ignore it, unless it is a task: that run is failed, or it would never finish."""
        if error.errors()[0]["loc"][:1] != ("task",):
            return
        explanation = (
            f"The runtime cannot parse this task ({format_validation_error(error)}). "
            "Update Callup on its computer."
        )
        with suppress(KeyError, ValidationError):
            run_id = json.loads(message)["run_id"]
            self._journal.add_report(
                frames.Finished(run_id=run_id, outcome="failed", reason="bad_task", message=explanation)
            )


async def _send_frames(socket: ClientConnection, hello: frames.Hello, journal: Journal) -> None:
    """An `ack` can be lost, so all unacknowledged frames are resent after `RESEND_TIMEOUT_SECONDS`."""
    with suppress(ConnectionClosed):
        await socket.send(hello.model_dump_json())
        loop = asyncio.get_running_loop()
        while True:
            deadline = loop.time() + RESEND_TIMEOUT_SECONDS
            journal.rewind()
            with suppress(TimeoutError):
                while True:
                    while frame := journal.take_frame():
                        await socket.send(frame)
                        deadline = loop.time() + RESEND_TIMEOUT_SECONDS
                    # New steps that do not fit in the send window must not postpone the deadline.
                    async with asyncio.timeout_at(deadline if len(journal) else None):
                        await journal.wait_for_change()
