"""Converts a linked worktree of the cache, which Callup 0.1 created, into a clone with its own git directory.

No file of the working tree is touched, except the `.git` files of its submodules. The next call
completes an interrupted conversion.
"""

import asyncio
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from callup_runtime.git.commands import GitError, list_refs, read_config, run_git
from callup_runtime.git.repositories import init_git_directory, select_upstream_refs, write_packed_refs

_LINK_FILES = {"HEAD", "commondir", "gitdir", "locked", "config.worktree", "reftable", "index.lock"}
"""The files of a worktree's metadata that a standalone git directory must not inherit."""
_GENERATED_CONFIG = re.compile(
    r"core\.(bare|repositoryformatversion|worktree)|extensions\..*|remote\.origin\.(url|fetch)"
)


async def convert_worktree(*, address: str, cache: Path, directory: Path, branch: str) -> None:
    """Does nothing if `directory` already has its own git directory."""
    git_path = directory / ".git"
    converted = directory.with_name(f".{directory.name}.converted")
    if git_path.is_file() and not converted.exists():
        # The path in the file is stale if the runtime's directory has moved, but its last part is not.
        metadata = cache / "worktrees" / Path(os.fsdecode(git_path.read_bytes()).strip()).name
        # At the depth of `git_path`, so that its relative path to the cache already resolves.
        temporary_directory = converted.with_suffix(".converting") / ".git"
        shutil.rmtree(temporary_directory.parent, ignore_errors=True)
        await init_git_directory(temporary_directory, address=address, cache=cache, directory=directory)
        await _copy_state(cache=cache, metadata=metadata, target=temporary_directory, branch=branch)
        await _relink_submodules(directory, temporary_directory)
        temporary_directory.rename(converted)
        temporary_directory.parent.rmdir()
    if converted.exists():
        # A directory cannot replace a file atomically.
        git_path.unlink(missing_ok=True)
        converted.rename(git_path)


async def _copy_state(*, cache: Path, metadata: Path, target: Path, branch: str) -> None:
    source_option, target_option = f"--git-dir={metadata}", f"--git-dir={target}"
    head = await run_git(source_option, "branch", "--show-current")
    branches = {branch, head, *await _list_visited_branches(metadata)}
    refs = await list_refs(cache)
    local_refs = {
        name: object_id
        for name, object_id in refs.items()
        if name.removeprefix("refs/heads/") in branches or name.startswith(("refs/remotes/", "refs/notes/"))
    }
    write_packed_refs(target, select_upstream_refs(refs) | local_refs)
    if head:
        await run_git(target_option, "symbolic-ref", "HEAD", f"refs/heads/{head}")
    else:
        (target / "HEAD").write_text(await run_git(source_option, "rev-parse", "HEAD") + "\n")

    sources = [cache / name for name in ("hooks", "info", "lfs", "shallow")]
    sources += [path for path in metadata.iterdir() if path.name not in _LINK_FILES]
    for source in sources:
        if source.is_dir():
            await asyncio.to_thread(
                shutil.copytree, source, target / source.name, symlinks=True, dirs_exist_ok=True
            )
        elif source.exists():
            shutil.copy2(source, target)

    for config_path in (cache / "config", metadata / "config.worktree"):
        for key, value in await read_config("config", "--file", config_path) if config_path.exists() else ():
            owner = re.fullmatch(r"branch\.(.+)\.\w+", key)
            if not _GENERATED_CONFIG.fullmatch(key) and (owner is None or owner[1] in branches):
                await run_git(target_option, "config", "--add", "--", key, value)

    # All worktrees shared one stash. An entry's subject names the branch on which it was created.
    if "refs/stash" in refs:
        entries = await run_git(source_option, "log", "-g", "--format=%H %gs", "refs/stash", "--")
        for entry in reversed(entries.split("\n")):
            commit, _, subject = entry.partition(" ")
            origin = re.match(r"(?:WIP on|On) (callup/[^:]+):", subject)
            if origin is None or origin[1] in branches:
                await run_git(
                    target_option, "update-ref", "--create-reflog", "-m", subject, "refs/stash", commit
                )


async def _list_visited_branches(metadata: Path) -> set[str]:
    """The branches that this worktree has checked out, apart from other pairs' branches."""
    with suppress(GitError):
        reflog = await run_git(f"--git-dir={metadata}", "log", "-g", "--format=%gs", "HEAD", "--")
        names = re.findall(r"^checkout: moving from \S+ to (\S+)$", reflog, re.M)
        return {name for name in names if not name.startswith("callup/")}
    return set()


async def _relink_submodules(directory: Path, git_directory: Path) -> None:
    """Point initialized submodules at `directory/.git/modules`, which `git_directory` will hold."""
    if not (git_directory / "modules").is_dir():
        return
    for link_path in await asyncio.to_thread(lambda: list(directory.glob("*/**/.git"))):
        if link_path.is_symlink() or not link_path.is_file():
            continue
        link = os.fsdecode(link_path.read_bytes()).strip()
        match = re.search(r"/(?:worktrees/[^/]+|\.git)/(modules/.+)", link)
        if match and (git_directory / match[1]).is_dir():
            final_path = directory / ".git" / match[1]
            worktree_path = os.path.relpath(link_path.parent, final_path)
            await run_git(
                "config", "--file", git_directory / match[1] / "config", "core.worktree", worktree_path
            )
            link_path.write_bytes(os.fsencode(f"gitdir: {os.path.relpath(final_path, link_path.parent)}\n"))
