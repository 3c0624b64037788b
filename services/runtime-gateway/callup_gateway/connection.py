"""One runtime's WebSocket: publishes its frames to Kafka, and sends it the scheduler's messages."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from starlette.websockets import WebSocket, WebSocketDisconnect

from callup_chassis.kafka.client import Kafka
from callup_chassis.kafka.records import ProducerRecord
from callup_chassis.observability.logs import log
from callup_chassis.serialization import encode_json
from callup_contracts import limits
from callup_contracts.directory import Runtime
from callup_contracts.frames import (
    CLOSE_BAD_FRAME,
    RUNTIME_FRAME,
    Ack,
    Finished,
    Hello,
    Rejected,
    Report,
    Steps,
    Welcome,
)
from callup_contracts.messaging.commands import ConnectionCommand
from callup_contracts.messaging.results import StepBatch
from callup_contracts.messaging.tasks import CloseConnection, GatewayMessage
from callup_gateway.address import ConnectionAddress
from callup_gateway.leases import LeaseManager
from callup_gateway.sent_messages import SentMessageTracker

CLOSE_TRY_AGAIN = 1013
_HANDSHAKE_TIMEOUT_SECONDS = 30
_CLOSE_TIMEOUT_SECONDS = 2
_MAX_CLOSE_REASON_BYTES = 120
_MAX_SEND_BUFFER_BYTES = 64 * limits.MIB

# Reads are rate-limited by a cost in seconds, so that one connection cannot starve the others.
_SECONDS_PER_FRAME = 1 / 2000
_SECONDS_PER_STEP = 1 / 1000
_SECONDS_PER_BYTE = 1 / (2 * limits.MIB)
_BURST_SECONDS = 1.0


class Connection:
    def __init__(self, socket: WebSocket, runtime: Runtime, kafka: Kafka, leases: LeaseManager) -> None:
        self.address = ConnectionAddress(
            workspace_id=runtime.workspace_id, runtime_id=runtime.id, epoch=0, partition=leases.partition
        )
        """Its `epoch` is 0 until the `hello`."""
        self.tracker = SentMessageTracker()
        self._handshake_started_at: float | None = time.monotonic()
        """None once `welcome` has been sent."""
        self._socket, self._kafka, self._leases = socket, kafka, leases
        self._send_buffer: asyncio.Queue[bytes] = asyncio.Queue()
        self._buffered_bytes = 0
        self._close_request: asyncio.Future[CloseConnection] = asyncio.get_running_loop().create_future()
        self._next_read_at = 0.0

    @property
    def is_handshake_overdue(self) -> bool:
        started_at = self._handshake_started_at
        return started_at is not None and time.monotonic() - started_at > _HANDSHAKE_TIMEOUT_SECONDS

    def send_frame(self, frame: bytes) -> None:
        self._buffered_bytes += len(frame)
        if self._buffered_bytes > _MAX_SEND_BUFFER_BYTES:
            self.request_close(
                CLOSE_TRY_AGAIN, "The send buffer is full: the runtime is not reading its socket."
            )
        else:
            self._send_buffer.put_nowait(frame)

    def request_close(self, code: int, reason: str) -> None:
        if not self._close_request.done():
            self._close_request.set_result(CloseConnection(code=code, reason=reason))

    async def publish_report(self, report: Report) -> None:
        await self._publish_command(self.address.build_report_command(report))

    async def relay_message(self, message: GatewayMessage) -> None:
        """Handle any message from the scheduler other than a task."""
        if isinstance(message, CloseConnection):
            self.request_close(message.code, message.reason)
        elif loss_command := self.tracker.detect_loss(message, self.address):
            await self._publish_command(loss_command)
        elif self.tracker.register_message(message):
            if isinstance(message, Welcome):
                self._handshake_started_at = None
            self.send_frame(encode_json(message, exclude={"after"}))

    async def serve_until_closed(self) -> None:
        reader, writer = asyncio.create_task(self._read_frames()), asyncio.create_task(self._write_frames())
        try:
            futures: list[asyncio.Future[Any]] = [reader, self._close_request]
            done, _ = await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            if close_request := done.pop().result():
                await self._close_socket(close_request)
        finally:
            reader.cancel()
            writer.cancel()
            if self.address.epoch:
                await self._publish_command(self.address.build_disconnected_command())

    async def _close_socket(self, request: CloseConnection) -> None:
        reason = request.reason.encode()[:_MAX_CLOSE_REASON_BYTES].decode(errors="ignore")
        log.info("socket closed", runtime_id=self.address.runtime_id, code=request.code, reason=reason)
        with suppress(RuntimeError, WebSocketDisconnect, TimeoutError):
            await asyncio.wait_for(self._socket.close(request.code, reason), _CLOSE_TIMEOUT_SECONDS)

    async def _write_frames(self) -> None:
        """A failed write does not stop the reader: the receive buffer may still contain reports."""
        with suppress(RuntimeError, WebSocketDisconnect):
            while True:
                frame = await self._send_buffer.get()
                self._buffered_bytes -= len(frame)
                await self._socket.send_text(frame.decode())

    async def _read_frames(self) -> CloseConnection | None:
        """Return a close request after a protocol error, or None when the runtime closes the socket."""
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            text = message.get("text")
            if text is None:
                return CloseConnection(code=CLOSE_BAD_FRAME, reason="Frames must be text.")
            try:
                frame = RUNTIME_FRAME.validate_json(text)
            except ValidationError as error:
                detail = error.errors(include_input=False)[0]
                field_path = ".".join(map(str, detail["loc"])) or "frame"
                return CloseConnection(code=CLOSE_BAD_FRAME, reason=f"Bad {field_path}: {detail['msg']}")
            if isinstance(frame, Hello):
                await self._handle_hello(frame)
            elif not self.address.epoch:
                return CloseConnection(code=CLOSE_BAD_FRAME, reason="Send `hello` first.")
            elif isinstance(frame, Steps):
                await self._handle_steps(frame)
            else:
                if isinstance(frame, Finished):
                    self.tracker.mark_finished(frame.run_id)
                await self.publish_report(frame)
            step_count = len(frame.steps) if isinstance(frame, Steps) else 0
            await self._throttle_reads(
                _SECONDS_PER_FRAME + step_count * _SECONDS_PER_STEP + len(text) * _SECONDS_PER_BYTE
            )
        log.info(
            "socket closed",
            runtime_id=self.address.runtime_id,
            code=message.get("code"),
            reason=message.get("reason"),
        )
        return None

    async def _handle_hello(self, hello: Hello) -> None:
        epoch = await self._leases.allocate_epoch(self.address.workspace_id, self.address.runtime_id)
        self.address = replace(self.address, epoch=epoch)
        self.tracker = SentMessageTracker(hello.active_run_ids)
        self._handshake_started_at = time.monotonic()
        await self._publish_command(self.address.build_connected_command(hello))
        log.info("runtime connected", runtime_id=self.address.runtime_id, epoch=epoch)

    async def _handle_steps(self, frame: Steps) -> None:
        if not self.tracker.has_run(frame.run_id):
            message = "No run with this `run_id` was dispatched to this runtime."
            rejection = Rejected(run_id=frame.run_id, ref=frame.ref, reason="unknown_run", message=message)
            self.send_frame(encode_json(rejection))
            return
        batch = StepBatch(
            workspace_id=self.address.workspace_id,
            runtime_id=self.address.runtime_id,
            run_id=frame.run_id,
            steps=[step for step in frame.steps if step.kind != "steer_read"],
        )
        await self._publish_record(
            ProducerRecord("steps", frame.run_id, encode_json(batch)), ack_ref=frame.ref
        )

    async def _publish_command(self, command: ConnectionCommand) -> None:
        await self._publish_record(ProducerRecord("commands", command.runtime_id, encode_json(command)))

    async def _publish_record(self, record: ProducerRecord, ack_ref: str | None = None) -> None:
        """Return once `record` is enqueued. When Kafka confirms it, send an `ack` for `ack_ref`, if any."""

        def handle_confirmation(confirmation: asyncio.Future[Any]) -> None:
            if confirmation.exception():
                # The runtime reconnects, and resends every frame that was not acknowledged.
                self.request_close(
                    CLOSE_TRY_AGAIN, "Kafka refused a frame. The gateway's log names the cause."
                )
            elif ack_ref is not None:
                self.send_frame(encode_json(Ack(ref=ack_ref)))

        (await self._kafka.enqueue_records([record])).add_done_callback(handle_confirmation)

    async def _throttle_reads(self, cost_seconds: float) -> None:
        now = time.monotonic()
        self._next_read_at = max(self._next_read_at, now - _BURST_SECONDS) + cost_seconds
        if self._next_read_at > now:
            await asyncio.sleep(self._next_read_at - now)
