"""The subdirectories of a working directory that the runtime writes, such as `.callup/attachments`."""

import shutil
from pathlib import Path

from callup_runtime.errors import RunFailedError


def create_managed_directory(working_directory: Path, *parts: str) -> Path:
    """Create or empty a git-ignored subdirectory. A symlink on its path fails the run."""
    path = working_directory.joinpath(*parts)
    if path.resolve() != path:
        raise RunFailedError(
            "repository",
            f"The runtime does not write to {Path(*parts)}, because that path contains a symlink.",
        )
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    (path / ".gitignore").write_text("*\n")
    return path
