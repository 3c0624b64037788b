"""Runs git as a subprocess, with hooks and interactive prompts disabled."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path

from callup_runtime.git.addresses import add_git_credentials
from callup_runtime.process.environment import select_variables

_TIMEOUT_SECONDS = 1800
_CONFIG_OVERRIDES = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=60",
    # A submodule is another repository, which needs its own consent.
    "submodule.recurse=false",
    "fetch.recurseSubmodules=false",
)


class GitError(Exception):
    """The message is git's standard error, or the reason why git did not run."""


async def run_git(*arguments: str | Path, stdin: str = "", address: str | None = None) -> str:
    """Run git and return its output. It may use the credentials that are embedded in `address`."""
    environment = select_variables(os.environ, ["GIT_ASKPASS", "GH_TOKEN", "GITHUB_TOKEN"]) | {
        # Excludes `ext::` and other remote helpers, which would execute an address as a command.
        "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file",
        "GIT_TERMINAL_PROMPT": "0",
        # The runtime writes `packed-refs` and reads loose refs.
        "GIT_DEFAULT_REF_FORMAT": "files",
        "LC_ALL": "C",
    }
    try:
        process = await asyncio.create_subprocess_exec(
            "git",
            *(part for option in _CONFIG_OVERRIDES for part in ("-c", option)),
            *arguments,
            cwd="/",
            env=add_git_credentials(environment, address),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise GitError("git is not installed on the runtime's computer") from None
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(os.fsencode(stdin)), _TIMEOUT_SECONDS)
    except TimeoutError:
        raise GitError(f"git did not finish in {_TIMEOUT_SECONDS // 60} minutes") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            await process.wait()
    if process.returncode:
        raise GitError(stderr.decode(errors="replace").strip())
    return os.fsdecode(stdout).rstrip("\n")


async def list_refs(git_directory: Path, *patterns: str) -> dict[str, str]:
    """Object ids by ref name."""
    output = await run_git(
        f"--git-dir={git_directory}", "for-each-ref", "--format=%(refname) %(objectname)", *patterns
    )
    return dict(line.split(" ") for line in output.split("\n") if line)


async def read_config(*source: str | Path) -> list[tuple[str, str]]:
    """The keys and values that `git SOURCE --list` prints, where `source` includes `config`."""
    entries = (
        entry.partition("\n") for entry in (await run_git(*source, "--list", "-z")).split("\0") if entry
    )
    return [(key, value if separator else "true") for key, separator, value in entries]
