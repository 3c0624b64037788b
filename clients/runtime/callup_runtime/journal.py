"""Reports and steps, spooled to disk until the server has acknowledged them."""

import asyncio
import logging
import sqlite3
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from callup_contracts.frames import Finished, Report, Started, Steps
from callup_contracts.ids import generate_id
from callup_contracts.limits import KIB, MIB
from callup_runtime.errors import DaemonError

log = logging.getLogger(__name__)

RESTART_MESSAGE = "The runtime stopped during this run."
WINDOW_CHARACTERS = 256 * KIB
"""No `steps` frame is sent while this much of all runs' steps is unacknowledged."""
_MAX_UNSPOOLED_CHARACTERS = 8 * MIB
_SCHEMA = """
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS reports (ref TEXT UNIQUE, run_id TEXT, type TEXT, frame TEXT);
    CREATE INDEX IF NOT EXISTS reports_by_run ON reports (run_id);
    CREATE TABLE IF NOT EXISTS runs (run_id TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS outputs (run_id TEXT PRIMARY KEY, content BLOB);
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class _Row:
    sequence: int
    ref: str
    run_id: str
    type: str
    frame: str


@dataclass
class _Transmission:
    """What has been sent since the last `rewind`."""

    sent_sequences: dict[str, int] = field(default_factory=dict)
    """By run id, the last row that was sent."""
    step_sizes: dict[str, int] = field(default_factory=dict)
    """By ref, the unacknowledged `steps` frames."""


class Journal:
    """If the disk is full, rows are kept in memory, so that the `disk_full` report is still sent."""

    def __init__(self, path: Path) -> None:
        try:
            self._db = sqlite3.connect(path, isolation_level=None)
            self._db.executescript(_SCHEMA)
            self.active_run_ids = self._select_run_ids("SELECT run_id FROM runs")
            finished_ids = self._select_run_ids("SELECT run_id FROM reports WHERE type = 'finished'")
            self._row_counts = Counter(
                dict(self._db.execute("SELECT run_id, count(*) FROM reports GROUP BY run_id"))
            )
            self._last_sequence: int = self._db.execute("SELECT max(rowid) FROM reports").fetchone()[0] or 0
            self._output_run_ids = self._select_run_ids("SELECT run_id FROM outputs")
        except sqlite3.Error as error:
            raise DaemonError(f"Cannot use {path}: {error}. Free some space, or move it away.") from None
        self._unspooled_rows: dict[str, _Row] = {}
        self._unspooled_outputs: dict[str, bytes] = {}
        self._undeleted_refs: set[str] = set()
        self._acknowledged_run_ids: set[str] = set()
        """Runs whose `finished` is acknowledged. Each stays active until its steps are too."""
        self._transmission = _Transmission()
        self._sendable = asyncio.Event()
        self._output_added = asyncio.Event()
        self.drained = asyncio.Event()
        """Set while every frame is acknowledged."""
        # An interrupted run fails after its stored reports, so that a read steer is not redelivered.
        for run_id in self.active_run_ids - finished_ids:
            self.add_report(
                Finished(run_id=run_id, outcome="failed", reason="runtime_restarted", message=RESTART_MESSAGE)
            )
        self.active_run_ids |= finished_ids
        if not self._row_counts:
            self.drained.set()

    def __len__(self) -> int:
        return self._row_counts.total()

    @property
    def is_full(self) -> bool:
        """Whether both the disk and the in-memory fallback are full."""
        return sum(len(row.frame) for row in self._unspooled_rows.values()) > _MAX_UNSPOOLED_CHARACTERS

    def add_report(self, report: Report | Steps) -> None:
        ref, run_id = generate_id(), report.run_id
        frame = report.model_copy(update={"ref": ref}).model_dump_json(exclude_none=True)
        self._last_sequence += 1
        self._row_counts[run_id] += 1
        self.drained.clear()
        if isinstance(report, Started | Finished) and run_id not in self.active_run_ids:
            self.active_run_ids.add(run_id)
            self._execute_statement("INSERT OR IGNORE INTO runs VALUES (?)", run_id)
        # A `finished` that is lost in a power failure would repeat the run, so only that frame is fsynced.
        self._execute_statement(
            f"PRAGMA synchronous = {'FULL' if isinstance(report, Finished) else 'NORMAL'}"
        )
        statement = "INSERT INTO reports (rowid, ref, run_id, type, frame) VALUES (?, ?, ?, ?, ?)"
        if not self._execute_statement(statement, self._last_sequence, ref, run_id, report.type, frame):
            self._unspooled_rows[ref] = _Row(
                sequence=self._last_sequence, ref=ref, run_id=run_id, type=report.type, frame=frame
            )
        self._sendable.set()

    def add_output(self, run_id: str, content: bytes) -> None:
        """Store an output for upload. The run's `finished` is not sent before `remove_output`."""
        if not self._execute_statement("INSERT OR REPLACE INTO outputs VALUES (?, ?)", run_id, content):
            self._unspooled_outputs[run_id] = content
        self._output_run_ids.add(run_id)
        self._output_added.set()

    async def wait_for_outputs(self) -> list[str]:
        """The ids of the runs that have an output to upload, once there is any."""
        while not self._output_run_ids:
            self._output_added.clear()
            await self._output_added.wait()
        return list(self._output_run_ids)

    def read_output(self, run_id: str) -> bytes:
        if run_id in self._unspooled_outputs:
            return self._unspooled_outputs[run_id]
        return bytes(
            self._db.execute("SELECT content FROM outputs WHERE run_id = ?", (run_id,)).fetchone()[0]
        )

    def remove_output(self, run_id: str) -> None:
        self._output_run_ids.discard(run_id)
        self._unspooled_outputs.pop(run_id, None)
        self._execute_statement("DELETE FROM outputs WHERE run_id = ?", run_id)
        self._sendable.set()

    def acknowledge(self, ref: str) -> None:
        if row := self._unspooled_rows.pop(ref, None):
            stored = (row.run_id, row.type)
        else:
            stored = self._db.execute("SELECT run_id, type FROM reports WHERE ref = ?", (ref,)).fetchone()
        if stored is None or ref in self._undeleted_refs:
            return
        run_id, frame_type = stored
        self._execute_statement("PRAGMA synchronous = NORMAL")
        if frame_type == "finished":
            self._acknowledged_run_ids.add(run_id)
        self._row_counts -= Counter([run_id])
        if run_id not in self._row_counts:
            self._transmission.sent_sequences.pop(run_id, None)
            if run_id in self._acknowledged_run_ids:
                self._acknowledged_run_ids.remove(run_id)
                self.active_run_ids.discard(run_id)
                self._execute_statement("DELETE FROM runs WHERE run_id = ?", run_id)
        if not row and not self._execute_statement("DELETE FROM reports WHERE ref = ?", ref):
            self._undeleted_refs.add(ref)
        self._transmission.step_sizes.pop(ref, None)
        self._sendable.set()
        if not self._row_counts:
            self.drained.set()

    def rewind(self) -> None:
        """Make `take_frame` start again from the oldest unacknowledged frame."""
        self._transmission = _Transmission()

    def take_frame(self) -> str | None:
        """The next frame that may be sent. Each run's frames keep their order, and block no other report."""
        transmission = self._transmission
        window_is_open = sum(transmission.step_sizes.values()) < WINDOW_CHARACTERS
        # Round robin: a run that is sent from moves to the end of `sent_sequences`.
        unsent_run_ids = [run_id for run_id in self._row_counts if run_id not in transmission.sent_sequences]
        for run_id in [*unsent_run_ids, *transmission.sent_sequences]:
            row = self._read_row(run_id, after=transmission.sent_sequences.get(run_id, 0))
            if row is None or (row.type == "steps" and not window_is_open):
                continue
            if row.type == "finished" and run_id in self._output_run_ids:
                continue
            transmission.sent_sequences.pop(run_id, None)
            transmission.sent_sequences[run_id] = row.sequence
            if row.type == "steps":
                transmission.step_sizes[row.ref] = len(row.frame)
            return row.frame
        self._sendable.clear()
        return None

    async def wait_for_change(self) -> None:
        """After `take_frame` returned None, wait until another frame may be available."""
        await self._sendable.wait()

    def compact(self) -> None:
        """Remove acknowledged frames from the write-ahead log, which still holds their text."""
        self._execute_statement("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._db.close()

    def _read_row(self, run_id: str, *, after: int) -> _Row | None:
        rows = [row for row in self._unspooled_rows.values() if row.run_id == run_id and row.sequence > after]
        query = "SELECT rowid, ref, type, frame FROM reports WHERE run_id = ? AND rowid > ? ORDER BY rowid"
        for sequence, ref, frame_type, frame in self._db.execute(query, (run_id, after)):
            if ref not in self._undeleted_refs:
                rows.append(_Row(sequence=sequence, ref=ref, run_id=run_id, type=frame_type, frame=frame))
                break
        return min(rows, key=lambda row: row.sequence, default=None)

    def _select_run_ids(self, query: str) -> set[str]:
        return {run_id for (run_id,) in self._db.execute(query)}

    def _execute_statement(self, statement: str, *values: str | int | bytes) -> bool:
        try:
            self._db.execute(statement, values)
        except sqlite3.Error as error:
            log.warning("A report is kept in memory only: %s", error)
            return False
        return True
