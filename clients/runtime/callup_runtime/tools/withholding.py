"""Moves files out of a working directory while a tool runs there, without git reporting a change.

No tool has an option that stops it from following a symlink to its instructions, so the link itself is moved.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from callup_contracts.ids import generate_id
from callup_runtime.git.commands import GitError, run_git
from callup_runtime.model_files import load_model, save_model
from callup_runtime.tools.autoload import Escape

_STORE = "withheld"
_MANIFEST = "manifest.json"


class WithheldFile(BaseModel):
    path: Path
    """Relative to the working directory."""
    reason: str
    stored_name: str
    is_tracked: bool


class Manifest(BaseModel):
    """Saved before each move, so that the end of a later run restores the files after a crash."""

    files: list[WithheldFile] = []


def list_withheld_files(home: Path) -> list[WithheldFile]:
    return (load_model(home / _STORE / _MANIFEST, Manifest) or Manifest()).files


async def withhold_files(directory: Path, home: Path, escapes: Sequence[Escape]) -> None:
    """Move each of `escapes` from `directory` into the pair's private `home`."""
    store, files = home / _STORE, list_withheld_files(home)
    for escape in escapes:
        path = directory / escape.path
        if not os.path.lexists(path):
            continue
        entry = WithheldFile(
            path=escape.path,
            reason=escape.reason,
            stored_name=generate_id(),
            is_tracked=await _is_tracked(directory, path),
        )
        files.append(entry)
        store.mkdir(parents=True, exist_ok=True)
        save_model(store / _MANIFEST, Manifest(files=files))
        if entry.is_tracked:
            await _run_git(path.parent, "update-index", "--skip-worktree", "--", path.name)
        shutil.move(path, store / entry.stored_name)


async def restore_files(directory: Path, home: Path) -> None:
    """Undo `withhold_files`. A file that the run has created at the same path takes precedence."""
    store, files = home / _STORE, list_withheld_files(home)
    for entry in reversed(files if directory.is_dir() else []):
        path, stored = directory / entry.path, store / entry.stored_name
        if path.parent.resolve() != path.parent:
            # The run has replaced a parent directory with a symlink, which must not be written through.
            continue
        with suppress(FileExistsError, NotADirectoryError):
            path.parent.mkdir(parents=True, exist_ok=True)
        is_tracked = await _is_tracked(directory, path)
        if os.path.lexists(stored) and path.parent.is_dir():
            if not os.path.lexists(path) and (is_tracked or not entry.is_tracked):
                shutil.move(stored, path)
            elif not stored.is_symlink():
                # It may have had uncommitted changes.
                shutil.move(stored, path.with_name(f"{path.name}.{entry.stored_name}.orig"))
        if is_tracked:
            await _run_git(path.parent, "update-index", "--no-skip-worktree", "--", path.name)
    if files:
        shutil.rmtree(store)


async def _run_git(directory: Path, *arguments: str) -> str:
    """A repository can contain files that look like a bare repository, whose configuration names commands."""
    return await run_git("-c", "safe.bareRepository=explicit", "-C", directory, *arguments)


async def _is_tracked(directory: Path, path: Path) -> bool:
    """Git runs in `path.parent`, so that it uses the index of a submodule for a file in one."""
    if not (directory / ".git").exists():
        return False
    try:
        return (
            await _run_git(path.parent, "ls-files", "-z", "--", f":(literal){path.name}") == f"{path.name}\0"
        )
    except GitError:
        return False
