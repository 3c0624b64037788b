"""Frees the disk space of unused working directories, and deletes only what can be reproduced."""

import asyncio
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import BaseModel

from callup_runtime.errors import DaemonError, RunFailedError
from callup_runtime.git.commands import GitError, run_git
from callup_runtime.git.repositories import DEFAULT_REF
from callup_runtime.workdirs.pairs import Pair, PairStore

log = logging.getLogger(__name__)

_REPRODUCIBLE_DIRECTORIES = {
    "node_modules": "../package.json",
    ".venv": "pyvenv.cfg",
    "venv": "pyvenv.cfg",
    ".tox": ".",
    ".nox": ".",
    "__pycache__": ".",
    ".pytest_cache": ".",
    ".mypy_cache": ".",
    ".ruff_cache": ".",
    ".parcel-cache": ".",
}
"""By name, with a path that must exist relative to the directory. Build output is not listed."""
_RUNTIME_FILES = (".callup/attachments/*", ".callup/task/*", ".agents/skills/callup-*/*")
"""What the runtime itself writes in a working directory."""
_MAX_EXAMPLES = 3


class UnusedDirectory(BaseModel):
    key: str
    directory: Path
    branch: str | None
    size_bytes: int
    last_used: float
    """As a Unix timestamp."""
    contents: list[str]
    """Describes the files and commits that exist only in `directory`."""


async def clean_unused_directories(pairs: PairStore, days: float) -> None:
    """Visit each pair that is not in use, and free space in those that have been unused for `days`."""
    for key in pairs.list_keys():
        try:
            async with pairs.reserve_if_idle(key) as pair:
                if pair:
                    await _clean_pair(pairs, pair, days)
        except (OSError, DaemonError, RunFailedError, GitError) as error:
            log.warning("Clean-up skipped the working directory of pair %s: %s", key, error)
        await asyncio.sleep(0)


async def _clean_pair(pairs: PairStore, pair: Pair, days: float) -> None:
    if pair.branch is None:
        await pairs.discard_spare(pair)
        return
    if pair.directory.exists():
        await pairs.migrate_git_directory(pair)
        # The daemon may have been killed before it exported the last run's commits.
        await pairs.export_branch(pair)
    if _is_unused(pairs, pair, days):
        if pair.directory.exists():
            await _delete_reproducible_directories(pair)
            if await describe_unsaved_work(pair):
                return
        await pairs.remove_pair(pair)


async def list_unused_directories(
    pairs: PairStore, days: float, issue_key: str | None
) -> list[UnusedDirectory]:
    directories = []
    for candidate in pairs.list_pairs_with_directory(issue_key):
        async with pairs.reserve_if_idle(candidate.key) as pair:
            if pair and _is_unused(pairs, pair, days):
                with suppress(RunFailedError):
                    await pairs.migrate_git_directory(pair)
                directories.append(
                    UnusedDirectory(
                        key=pair.key,
                        directory=pair.link or pair.directory,
                        branch=pair.branch if pair.repository else None,
                        size_bytes=sum(path.lstat().st_size for path in _walk_files(pair.directory)),
                        last_used=pairs.get_last_used(pair),
                        contents=await describe_unsaved_work(pair),
                    )
                )
    return directories


async def remove_unused_directory(pairs: PairStore, listed: UnusedDirectory) -> bool:
    """Remove the directory with all its contents, unless a run has used it since it was `listed`."""
    async with pairs.reserve_if_idle(listed.key) as pair:
        if pair is None or pairs.get_last_used(pair) != listed.last_used:
            return False
        await pairs.remove_pair(pair)
        return True


async def describe_unsaved_work(pair: Pair) -> list[str]:
    """What exists only in `pair.directory`. Empty if the directory can be reproduced."""
    if not pair.repository:
        paths = await asyncio.to_thread(
            lambda: [str(path.relative_to(pair.directory)) for path in _walk_files(pair.directory)]
        )
        return _describe_paths("files", paths)
    try:
        return await _describe_unsaved_git_work(pair.directory)
    except GitError as error:
        return [f"files that git cannot inspect: {error}"]


async def _describe_unsaved_git_work(directory: Path) -> list[str]:
    options = ("--porcelain", "-z", "-uall", "--ignored", "--no-renames", "--ignore-submodules=none")
    entries = [entry for entry in (await _run_git_in(directory, "status", *options)).split("\0") if entry]
    changed = [entry[3:] for entry in entries if not entry.startswith("!!")]
    # `git status` skips files that are marked assume-unchanged (lower case) or skip-worktree (S).
    for entry in (await _run_git_in(directory, "ls-files", "-v", "-z")).split("\0"):
        if (entry[:1].islower() or entry[:1] == "S") and (directory / entry[2:]).exists():
            changed.append(entry[2:])
    descriptions = _describe_paths("uncommitted files", changed)
    descriptions += _describe_paths(
        "ignored files", [entry[3:] for entry in entries if entry.startswith("!!")]
    )
    local = ("HEAD", "--branches", "--tags", "--glob=refs/stash*", "--glob=refs/notes/*")
    pushed = ("--exclude=callup/*", "--remotes", DEFAULT_REF)
    if await _run_git_in(directory, "rev-list", "-1", *local, "--not", *pushed, "--"):
        descriptions.append("unpushed commits or stashes")
    for name, description in (("modules", "submodules"), ("worktrees", "linked worktrees")):
        if (directory / ".git" / name).exists():
            descriptions.append(description)
    return descriptions


def _describe_paths(kind: str, paths: list[str]) -> list[str]:
    paths = sorted(
        path for path in paths if not any(fnmatchcase(path, pattern) for pattern in _RUNTIME_FILES)
    )
    if not paths:
        return []
    examples = ", ".join(paths[:_MAX_EXAMPLES]).encode(errors="replace").decode()
    remainder = f" and {len(paths) - _MAX_EXAMPLES} more" if len(paths) > _MAX_EXAMPLES else ""
    return [f"{kind}: {examples}{remainder}"]


async def _delete_reproducible_directories(pair: Pair) -> None:
    for path in await asyncio.to_thread(_find_reproducible_directories, pair.directory):
        is_tracked = (pair.directory / ".git").exists() and await _run_git_in(
            pair.directory, "--literal-pathspecs", "ls-files", "--", str(path)
        )
        if not is_tracked:
            await asyncio.to_thread(shutil.rmtree, path)


def _find_reproducible_directories(directory: Path) -> list[Path]:
    """Symlinks are not followed. Nested repositories, and directories that contain one, are left alone."""
    directories = []
    for parent, names, _ in directory.walk():
        for name in list(names):
            path, marker = parent / name, _REPRODUCIBLE_DIRECTORIES.get(name)
            if name == ".git" or (path / ".git").exists():
                names.remove(name)
            elif marker and (path / marker).exists():
                names.remove(name)
                if not any(path.rglob(".git")):
                    directories.append(path)
    return directories


def _walk_files(directory: Path) -> Iterator[Path]:
    for parent, _, names in directory.walk():
        yield from (parent / name for name in names)


def _is_unused(pairs: PairStore, pair: Pair, days: float) -> bool:
    return pairs.get_last_used(pair) < time.time() - days * 86400


async def _run_git_in(directory: Path, *arguments: str) -> str:
    """The explicit paths keep git from using a checkout above `directory`."""
    return await run_git("-C", directory, "--git-dir=.git", "--work-tree=.", *arguments)
