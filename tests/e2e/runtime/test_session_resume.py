"""Real tools resume their sessions after an upgrade, and after the runtime's directory has moved."""

import sqlite3
from contextlib import closing

import pytest

from callup_runtime.paths import RuntimePaths
from callup_runtime.tools.session_files import delete_session_files
from tests.support.computer import REAL_TOOLS, Computer
from tests.support.model_server import ShellCall, TextReply
from tests.support.released import get_released_environment
from tests.support.repositories import create_repository


@pytest.fixture
def computer(isolated_gateway, model, tmp_path):
    computer = Computer(tmp_path / "computer", isolated_gateway.url, "owner-token", model, REAL_TOOLS)
    computer.configure(allow=["Bash"], prestart_tools=0)
    return computer


def find_stored_copies(directory, text):
    """The files that hold `text`. In a database only rows count, not the free pages of deleted ones."""
    paths = []
    for path in directory.rglob("*"):
        if path.suffix in (".db", ".sqlite"):
            with closing(sqlite3.connect(path)) as database:
                content = "".join(database.iterdump()).encode()
        else:
            content = path.read_bytes() if path.is_file() and not path.name.endswith("-wal") else b""
        if text.encode() in content:
            paths.append(path)
    return paths


async def create_sessions(computer, gateway, **task_fields):
    """Complete one run with each tool, and return the runs by tool."""
    async with computer.run_daemon():
        runs = {
            tool: await gateway.start_run(tool, f"Remember the heron-{tool}.", **task_fields)
            for tool in REAL_TOOLS
        }
        for run in runs.values():
            await run.wait_for_output()
    return runs


async def assert_sessions_resume(computer, gateway, model, first_runs, *replies):
    """Complete a follow-up of each of `first_runs`, and return the text of its first model request."""
    runs, scripts = {}, {}
    async with computer.run_daemon():
        for tool, first_run in first_runs.items():
            marker, scripts[tool] = model.add_script(*replies, TextReply("Done."))
            runs[tool] = await gateway.start_run(tool, marker, previous_run=first_run)
        for run in runs.values():
            await run.wait_for_output()
    for tool, script in scripts.items():
        assert f"heron-{tool}" in script.requests[0].text, runs[tool].log
    return {tool: script.requests[0].text for tool, script in scripts.items()}


async def test_released_sessions_resume_and_can_be_deleted(isolated_gateway, model, computer, monkeypatch):
    environment = computer.env
    computer.env = environment | get_released_environment()
    first_runs = await create_sessions(computer, isolated_gateway)
    computer.env = environment

    await assert_sessions_resume(computer, isolated_gateway, model, first_runs)

    monkeypatch.setattr("os.environ", environment)
    paths = RuntimePaths(computer.runtime_directory.parent)
    for tool, first_run in first_runs.items():
        assert find_stored_copies(computer.home, f"heron-{tool}")
        await delete_session_files(paths, computer.find_working_directory(first_run.key))
        assert find_stored_copies(computer.root, f"heron-{tool}") == []


async def test_sessions_resume_in_moved_directory(isolated_gateway, model, computer, tmp_path):
    project = {"name": "P", "repository": str(create_repository(tmp_path / "shop"))}
    agent = {"allowed_tools": ["Bash"]}
    first_runs = await create_sessions(computer, isolated_gateway, agent=agent, project=project)
    for run in first_runs.values():
        (computer.find_working_directory(run.key) / "draft.txt").write_text("Uncommitted")
    old_home = computer.runtime_directory.parent
    new_home = old_home.rename(tmp_path / "moved")
    computer.runtime_directory, computer.env["CALLUP_HOME"] = new_home / "runtime", str(new_home)

    request_texts = await assert_sessions_resume(
        computer, isolated_gateway, model, first_runs, ShellCall("git status --short > status.txt")
    )

    assert not old_home.exists()
    for tool, run in first_runs.items():
        assert "?? draft.txt" in (computer.find_working_directory(run.key) / "status.txt").read_text(), tool
        assert "Your working directory has moved" in request_texts[tool], tool
