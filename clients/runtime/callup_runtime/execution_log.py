"""A run's execution log. Steps are masked, truncated, batched and added to the journal."""

import asyncio
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

from callup_contracts.frames import Steps
from callup_contracts.limits import KIB, MIB
from callup_contracts.masking import Mask
from callup_contracts.runs import Step
from callup_runtime.journal import Journal

type StepKind = Literal["message", "thinking", "tool_call", "tool_result", "notice"]

_MAX_STEP_CHARACTERS = 16_000
_MAX_BATCH_CHARACTERS = 100 * KIB
"""A batch that exceeds this by one step still fits in a frame, even if JSON escapes every character."""
_MAX_RUN_CHARACTERS = 32 * MIB
_STEP_OVERHEAD_CHARACTERS = 150
_TRUNCATION_NOTICE = "Steps are omitted here: the log has reached its size limit."


@dataclass
class _StreamedMessage:
    kind: StepKind
    chunks: list[str] = field(default_factory=list)
    has_sent_step: bool = False


class ExecutionLog:
    def __init__(self, run_id: str, journal: Journal, mask: Mask, batch_delay_seconds: float) -> None:
        self._run_id, self._journal, self._mask = run_id, journal, mask
        self._batch_delay_seconds = batch_delay_seconds
        self.step_count = 0
        self._batch: list[Step] = []
        self._batch_size = self._total_size = 0
        self._is_dropping_steps = False
        self._stream: _StreamedMessage | None = None
        self._send_timer: asyncio.TimerHandle | None = None

    def add_step(self, kind: StepKind, text: str, tool: str | None = None) -> None:
        self.end_stream()
        text = truncate_middle(self._mask(text), _MAX_STEP_CHARACTERS)
        self._append_step(kind, text, tool and self._mask(tool)[:200])
        self._schedule_send()

    def add_chunk(self, kind: StepKind, text: str) -> None:
        """Extend a streamed message, which lasts until `end_stream` or a step of another `kind`."""
        if self._stream is None or self._stream.kind != kind:
            self.end_stream()
            self._stream = _StreamedMessage(kind)
        self._stream.chunks.append(str(text))
        self._schedule_send()

    def end_stream(self) -> None:
        if self._stream:
            self._append_streamed_text(self._stream, self._mask("".join(self._stream.chunks)))
            self._stream = None
            self._schedule_send()

    def flush(self) -> None:
        """Add all steps to the journal, so that they precede the next report."""
        self.end_stream()
        self._send_pending_steps()

    def _schedule_send(self) -> None:
        if self._send_timer is None:
            loop = asyncio.get_running_loop()
            self._send_timer = loop.call_later(self._batch_delay_seconds, self._send_pending_steps)

    def _send_pending_steps(self) -> None:
        if self._send_timer:
            self._send_timer.cancel()
            self._send_timer = None
        if self._stream:
            # The remainder could be the prefix of a secret, so it waits for the next chunk.
            masked_text, remainder = self._mask.split("".join(self._stream.chunks))
            self._stream.chunks = [remainder]
            self._append_streamed_text(self._stream, masked_text)
        self._send_batch()

    def _append_streamed_text(self, stream: _StreamedMessage, text: str) -> None:
        for start in range(0, len(text), _MAX_STEP_CHARACTERS):
            step_text = text[start : start + _MAX_STEP_CHARACTERS]
            self._append_step(stream.kind, step_text, continues=stream.has_sent_step)
            stream.has_sent_step = True

    def _append_step(
        self, kind: StepKind, text: str, tool: str | None = None, continues: bool = False
    ) -> None:
        is_full = self._total_size > _MAX_RUN_CHARACTERS or self._journal.is_full
        if is_full and self._is_dropping_steps:
            return
        if is_full:
            kind, text, tool = "notice", _TRUNCATION_NOTICE, None
        if is_full or self._is_dropping_steps:
            continues = False
        self._is_dropping_steps = is_full
        self.step_count += 1
        self._batch.append(
            Step(
                index=self.step_count,
                kind=kind,
                text=text,
                tool=tool,
                continues=continues,
                at=datetime.now(UTC),
            )
        )
        size = len(text) + len(tool or "") + _STEP_OVERHEAD_CHARACTERS
        self._total_size += size
        self._batch_size += size
        if self._batch_size > _MAX_BATCH_CHARACTERS:
            self._send_batch()

    def _send_batch(self) -> None:
        if self._batch:
            self._journal.add_report(Steps(run_id=self._run_id, steps=self._batch))
            self._batch, self._batch_size = [], 0


def truncate_middle(text: str, max_length: int) -> str:
    if len(text) <= max_length:
        return text
    half = (max_length - 60) // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
