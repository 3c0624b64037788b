"""Error messages for a full disk and the open-file limit. Writing to `/dev/full` needs no privileges."""

import errno
import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from callup_chassis.errors import TransientError
from callup_chassis.http.problems import build_problem
from callup_chassis.observability import host_resources
from callup_chassis.observability.logs import LogWriter
from callup_local import start
from callup_local.data_directory import lock_data_directory
from callup_local.errors import StackError
from callup_local.processes import ChildProcess


def test_dropped_log_lines_are_reported_once_the_disk_has_space(monkeypatch, tmp_path):
    writer, log_path = LogWriter("router"), tmp_path / "log"
    with ExitStack() as files:
        monkeypatch.setattr(sys, "stdout", files.enter_context(open("/dev/full", "w")))  # noqa: PTH123
        writer.write(b"dropped\n")
        writer.write(b"dropped\n")
        monkeypatch.setattr(sys, "stdout", files.enter_context(log_path.open("w")))
        writer.write(b"written\n")

    report, line = log_path.read_text().strip().splitlines()
    assert (json.loads(report)["count"], json.loads(report)["cause"]) == (2, host_resources.DISK_FULL_MESSAGE)
    assert line == "written"


async def test_child_failure_names_the_disk_instead_of_a_secondary_error(tmp_path):
    command = ["/bin/sh", "-c", "cat /dev/zero > /dev/full; echo 'check the password'; exit 1"]

    with (
        lock_data_directory(tmp_path / "stack") as directory,
        pytest.raises(StackError, match="disk is full") as failure,
    ):
        await ChildProcess("server", command, directory, {"LC_ALL": "C"}).run()

    assert "password" not in str(failure.value)


@pytest.mark.parametrize(
    ("code", "expected"), [(errno.ENOSPC, "disk is full"), (errno.EMFILE, "open-file limit")]
)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_api_names_the_exhausted_resource(code, expected, is_wrapped):
    error = OSError(code, os.strerror(code))
    if is_wrapped:
        error, cause = TransientError("MongoDB is unavailable"), error
        error.__cause__ = cause

    problem = build_problem(error)

    assert (problem.status, expected in problem.detail) == (503, True)


def test_start_names_the_full_disk_and_its_directory(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(start, "lock_data_directory", lambda _directory: Path("/dev/full").write_bytes(b"x"))

    assert start.run_stack(tmp_path, None) == 1

    assert (
        capsys.readouterr().err == f"Error: Cannot start in {tmp_path}. {host_resources.DISK_FULL_MESSAGE}\n"
    )
