"""Stopping, killing and supervising child processes."""

import asyncio
import signal
import sys

import pytest

from callup_local import processes, supervision
from callup_local.data_directory import lock_data_directory
from callup_local.errors import StackError
from callup_local.processes import ChildProcess, kill_orphaned_processes
from tests.support.waiting import wait_until

SLEEP_CODE = "import time; print('waiting', flush=True); time.sleep(300)"


@pytest.fixture
async def create_child(tmp_path):
    """Returns a factory of child processes that run Python code."""
    children = []
    with lock_data_directory(tmp_path) as data_directory:

        def create_python_child(code, **options):
            children.append(
                ChildProcess(
                    f"child-{len(children)}", [sys.executable, "-c", code], data_directory, **options
                )
            )
            return children[-1]

        yield create_python_child
        for child in children:
            await child.kill()


async def spawn_and_wait(child):
    child.spawn()
    await wait_until(lambda: "waiting" in child.log_path.read_text())
    return child


async def test_exit_before_readiness_reports_last_log_line(create_child):
    async def is_ready():
        return False

    child = create_child("import sys; print('first', flush=True); sys.exit('no  disk.')", probe=is_ready)

    with pytest.raises(StackError) as error_info:
        await child.start()

    assert str(error_info.value) == f"child-0 ended with status 1: no disk. See {child.log_path}."


async def test_child_that_ignores_sigterm_is_killed(create_child, monkeypatch):
    monkeypatch.setattr(processes, "STOP_TIMEOUT_SECONDS", 0.2)
    child = await spawn_and_wait(
        create_child(f"import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN); {SLEEP_CODE}")
    )

    assert await child.stop() == -signal.SIGKILL


async def test_stop_resumes_suspended_child(create_child):
    child = await spawn_and_wait(create_child(SLEEP_CODE))
    child.send_signal(signal.SIGSTOP)

    assert await child.stop() == -signal.SIGTERM


async def test_orphan_is_killed_but_process_with_reused_pid_is_not(create_child, tmp_path):
    orphan, other = (
        await spawn_and_wait(create_child(SLEEP_CODE)),
        await spawn_and_wait(create_child(SLEEP_CODE)),
    )
    pid_file = tmp_path / "pids" / f"{other.name}.pid"
    pid_file.unlink()
    pid_file.write_text(str(other.pid))

    await kill_orphaned_processes(orphan.data_directory)

    await wait_until(lambda: not orphan.is_running)
    assert await other.stop() == -signal.SIGTERM


async def test_oversized_log_is_rotated_while_child_writes(create_child, monkeypatch):
    monkeypatch.setattr(supervision, "MAX_LOG_BYTES", 1000)
    child = create_child(
        "import signal; signal.signal(signal.SIGUSR1, lambda *_: print('more', flush=True));"
        f"print('x' * 2000); {SLEEP_CODE}"
    )
    supervisor = asyncio.create_task(supervision.supervise_process(await spawn_and_wait(child)))
    try:
        await wait_until(lambda: not child.log_path.read_text())
        child.send_signal(signal.SIGUSR1)

        assert await wait_until(lambda: child.log_path.read_text().strip()) == "more"
        assert child.log_path.with_suffix(".log.1").read_text().startswith("x" * 2000)
    finally:
        supervisor.cancel()
