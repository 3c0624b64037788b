"""The errors and the log output of `callup ops` and `callup events`."""

import subprocess
import sys

import pytest

from tests.support.cli import CLI_COMMAND, Cli


async def test_missing_settings_are_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("callup_chassis.observability.logs.configure_logging", lambda *_: None)

    assert "is not set" in await Cli("", "").run_failing(2, "ops", "setup")
    assert "Run `callup start` there" in await Cli("", "").run_failing(2, "ops", "setup", "--dir", tmp_path)


def test_missing_server_settings_suggest_local_stack():
    result = subprocess.run([*CLI_COMMAND, "events", "tail"], env={}, capture_output=True, text=True)

    assert result.returncode == 2 and "--dir .callup" in result.stderr


@pytest.mark.parametrize(("level", "lines"), [("debug", 2), ("error", 1), ("critical", 0)])
def test_library_loggers_use_log_level_with_warning_as_minimum(level, lines):
    program = f"""
import logging
from callup_chassis.observability.logs import configure_logging
configure_logging("operator", {level!r})
for level in (logging.INFO, logging.WARNING, logging.ERROR):
    logging.getLogger("aiokafka").log(level, "Unable to connect")
"""
    assert len(subprocess.check_output([sys.executable, "-c", program]).splitlines()) == lines
