"""Runs the source of the last release in subprocesses, on this environment's libraries.

The export has no built web page.
"""

import asyncio
import functools
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

from tests.support.paths import ROOT
from tests.support.stack import Stack

RELEASED_COMMIT = "8968922"
_CACHE_DIRECTORY = Path(sys.prefix) / "released"


@functools.cache
def export_released_source():
    """The directory that holds the release's files. It is cached in the virtual environment."""
    source_directory = _CACHE_DIRECTORY / RELEASED_COMMIT
    if not source_directory.exists():
        _CACHE_DIRECTORY.mkdir(exist_ok=True)
        result = subprocess.run(["git", "archive", RELEASED_COMMIT], cwd=ROOT, capture_output=True)
        assert result.returncode == 0, f"The clone lacks {RELEASED_COMMIT}: run `git fetch --unshallow`."
        with tempfile.TemporaryDirectory(dir=_CACHE_DIRECTORY) as temporary_directory:
            export_directory = Path(temporary_directory) / "source"
            with tarfile.open(fileobj=io.BytesIO(result.stdout)) as archive:
                archive.extractall(export_directory, filter="data")
            # A concurrent test run may have exported it meanwhile.
            with suppress(OSError):
                export_directory.rename(source_directory)
    return source_directory


def get_released_environment():
    """The variables with which a Python subprocess imports the release's `callup_*` packages."""
    source_directory = export_released_source()
    project = tomllib.loads((source_directory / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    return {"PYTHONPATH": os.pathsep.join(str((source_directory / package).parent) for package in packages)}


async def run_released_python(*arguments, env=None):
    """Returns the standard output of a process that must succeed."""
    result = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-P", *map(str, arguments)],
        env=os.environ | (env or {}) | get_released_environment(),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


async def run_released_cli(*arguments, env=None):
    return await run_released_python("-m", "callup_cli", *arguments, env=env)


class ReleasedStack(Stack):
    """The release's four services."""

    def __init__(self, directory, servers, env=None):
        super().__init__(
            directory, servers, get_released_environment() | (env or {}), dedicated_servers=False
        )

    async def create_first_owner(self):
        """Creates the topics, indexes and owner. Returns `workspace_id`, `member_id` and `token`."""
        arguments = ("-m", "callup_local.preparing", "owner", "--name=Olive")
        return json.loads((await run_released_python(*arguments, env=self.env)).splitlines()[-1])
