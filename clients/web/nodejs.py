"""Finds Node.js and runs npm with it. As a script, it passes its arguments to npm."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from callup_local.binaries import ensure_conda_package
from callup_local.errors import StackError

MIN_MAJOR_VERSION = 26
CONDA_VERSION = "26.10.0"
OVERRIDE_VARIABLE = "CALLUP_NODE"


def is_supported(node: Path) -> bool:
    """Whether `node` runs, and reports MIN_MAJOR_VERSION or later."""
    try:
        version = subprocess.run([node, "--version"], capture_output=True, text=True, check=True).stdout
        return int(version.removeprefix("v").partition(".")[0]) >= MIN_MAJOR_VERSION
    except OSError, subprocess.CalledProcessError, ValueError:
        return False


@cache
def find_node() -> Path:
    """Return CALLUP_NODE, else a supported `node` on PATH, else a cached download from conda-forge."""
    if override := os.environ.get(OVERRIDE_VARIABLE):
        node = Path(shutil.which(override) or override).absolute()
        if not is_supported(node):
            raise StackError(f"{OVERRIDE_VARIABLE}={override!r} is not Node.js {MIN_MAJOR_VERSION} or later.")
        return node
    # Some distributions package npm separately from Node.js.
    if (system_node := shutil.which("node")) and shutil.which("npm") and is_supported(Path(system_node)):
        return Path(system_node).absolute()
    return ensure_conda_package("nodejs", CONDA_VERSION, OVERRIDE_VARIABLE) / "bin/node"


def run_npm(*arguments: str, cwd: Path) -> None:
    """Run npm in `cwd`. Raise SystemExit with a one-line message if Node.js is unavailable or npm fails."""
    try:
        node = find_node()
    except StackError as error:
        raise SystemExit(str(error)) from error
    # npm and the scripts that it starts look up `node` on PATH.
    search_path = os.pathsep.join([str(node.parent), *os.get_exec_path()])
    npm = shutil.which("npm", path=search_path)
    if npm is None:
        raise SystemExit(f"npm is neither in {node.parent} nor on PATH.")
    status = subprocess.call([npm, *arguments], cwd=cwd, env=os.environ | {"PATH": search_path})
    if status != 0:
        raise SystemExit(f"`npm {' '.join(arguments)}` exited with status {status} in {cwd}.")


if __name__ == "__main__":
    run_npm(*sys.argv[1:], cwd=Path.cwd())
