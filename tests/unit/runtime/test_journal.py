"""The journal, which stores reports and steps until the server acknowledges them."""

import errno
import json
import tracemalloc

from callup_contracts.frames import Finished, Started
from callup_contracts.limits import MIB
from callup_contracts.masking import Mask
from callup_runtime.errors import convert_os_error
from callup_runtime.execution_log import ExecutionLog
from callup_runtime.journal import WINDOW_CHARACTERS, Journal
from callup_runtime.outputs import spool_output


def take_frames(journal):
    return [json.loads(frame) for frame in iter(journal.take_frame, None)]


def write_steps(journal, run_id, count):
    journal.add_report(Started(run_id=run_id))
    execution_log = ExecutionLog(run_id, journal, Mask([]), 1)
    for _ in range(count):
        execution_log.add_step("message", "x" * 10_000)
    execution_log.flush()
    journal.add_report(Finished(run_id=run_id, outcome="completed"))


async def test_outage_and_a_restart_drop_no_step_and_use_bounded_memory(tmp_path):
    tracemalloc.start()
    journal = Journal(tmp_path / "journal.db")
    write_steps(journal, "run", 1000)
    journal.close()
    journal = Journal(tmp_path / "journal.db")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    indexes, types = [], []
    while frames := take_frames(journal):
        assert len(json.dumps(frames)) < 2 * WINDOW_CHARACTERS
        for frame in frames:
            types.append(frame["type"])
            indexes += [step["index"] for step in frame.get("steps", []) if step["kind"] == "message"]
            journal.acknowledge(frame["ref"])

    assert peak_bytes < 2 * MIB
    assert indexes == list(range(1, 1001))
    assert (types[0], types[-1], len(journal), journal.active_run_ids) == ("started", "finished", 0, set())
    journal.close()


async def test_backlog_of_steps_delays_no_other_runs_report(tmp_path):
    journal = Journal(tmp_path / "journal.db")
    write_steps(journal, "busy", 100)
    take_frames(journal)

    journal.add_report(Finished(run_id="quiet", outcome="completed"))

    assert [frame["run_id"] for frame in take_frames(journal)] == ["quiet"]
    journal.close()


async def test_run_stays_active_until_its_steps_are_acknowledged(tmp_path):
    journal = Journal(tmp_path / "journal.db")
    write_steps(journal, "run", 1)
    started, steps, finished = take_frames(journal)

    for frame in (started, finished):
        journal.acknowledge(frame["ref"])
    journal.rewind()

    assert (journal.active_run_ids, take_frames(journal)) == ({"run"}, [steps])
    journal.acknowledge(steps["ref"])
    assert journal.active_run_ids == set()
    journal.close()


async def test_finished_waits_for_the_upload_of_a_long_output_across_a_restart(tmp_path):
    journal, output = Journal(tmp_path / "journal.db"), "é" * MIB
    journal.add_report(
        Finished(run_id="run", outcome="completed", output=spool_output(journal, "run", output))
    )
    journal.close()
    journal = Journal(tmp_path / "journal.db")

    assert (take_frames(journal), journal.read_output("run")) == ([], output.encode())
    journal.remove_output("run")
    assert [frame["type"] for frame in take_frames(journal)] == ["finished"]
    journal.close()


async def test_report_is_sent_from_memory_when_disk_is_full(tmp_path):
    journal = Journal(tmp_path / "journal.db")
    journal._db.execute("PRAGMA max_page_count = 1")
    error = convert_os_error(OSError(errno.ENOSPC, "No space left on device"))
    journal.add_report(Started(run_id="r"))
    journal.add_report(Finished(run_id="r", outcome="failed", reason=error.reason, output="x" * 100_000))

    assert journal._db.execute("SELECT type FROM reports").fetchall() == [("started",)]
    assert [frame.get("reason") for frame in take_frames(journal)] == [None, "disk_full"]
    journal.close()
