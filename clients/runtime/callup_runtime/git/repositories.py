"""One cache for each repository, and for each pair a clone that borrows the cache's objects.

Clones refer to the cache by a relative path, so the runtime's directory can move. The cache is never pruned.
"""

import asyncio
import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from callup_contracts.repository_credentials import strip_credentials
from callup_contracts.url_credentials import hide_url_credentials
from callup_runtime.errors import RunFailedError, classify_tool_error
from callup_runtime.git.commands import GitError, list_refs, run_git

DEFAULT_REF = "refs/callup/default"
_AGENT_BRANCH_PREFIX = "refs/heads/callup/"
_IMPORT_LOG = "callup-imported-refs"
"""In a clone's git directory: the agents' branches as they were last imported."""


async def init_git_directory(git_directory: Path, *, address: str, cache: Path, directory: Path) -> None:
    """Create an empty git directory that will be `directory/.git`."""
    await run_git("init", "-q", "--bare", "--", git_directory)
    await run_git(f"--git-dir={git_directory}", "config", "core.bare", "false")
    await run_git(f"--git-dir={git_directory}", "remote", "add", "--", "origin", strip_credentials(address))
    _add_alternate(git_directory, cache=cache, directory=directory)


def _add_alternate(git_directory: Path, *, cache: Path, directory: Path) -> None:
    with (git_directory / "objects" / "info" / "alternates").open("a") as file:
        print(os.path.relpath(cache / "objects", directory / ".git" / "objects"), file=file)


def write_packed_refs(git_directory: Path, refs: Mapping[str, str]) -> None:
    """One write, where `git fetch` would create a file for each of thousands of tags."""
    lines = "".join(f"{object_id} {name}\n" for name, object_id in refs.items())
    (git_directory / "packed-refs").write_bytes(os.fsencode(lines))


def select_upstream_refs(cache_refs: Mapping[str, str]) -> dict[str, str]:
    prefixes = ("refs/remotes/origin/", "refs/tags/", DEFAULT_REF)
    return {name: object_id for name, object_id in cache_refs.items() if name.startswith(prefixes)}


class RepositoryCache:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._fetch_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._export_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._agent_branches: dict[str, dict[str, str]] = {}
        """By address, the result of `_list_agent_branches`."""

    def get_cache_path(self, address: str) -> Path:
        return self._root / f"{hashlib.sha256(address.encode()).hexdigest()[:16]}.git"

    async def create_clone(self, address: str, directory: Path, branch: str | None) -> None:
        """Create `directory` atomically. With no `branch` it is a spare: detached, and not fetched."""
        temporary_directory = directory.with_name(f".{directory.name}.new")
        try:
            if branch:
                await self.fetch_repository(address)
            await asyncio.to_thread(shutil.rmtree, temporary_directory, ignore_errors=True)
            temporary_directory.mkdir()
            cache = self.get_cache_path(address)
            await init_git_directory(
                temporary_directory / ".git", address=address, cache=cache, directory=directory
            )
            await self._check_out_branch(address, temporary_directory, branch)
            temporary_directory.rename(directory)
        except GitError as error:
            raise _build_repository_error(address, error) from None
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)

    async def start_branch(self, address: str, directory: Path, branch: str) -> bool:
        """Check out `branch` in a spare's `directory`. Return whether its commit is unchanged."""
        try:
            await self.fetch_repository(address)
        except GitError as error:
            raise _build_repository_error(address, error) from None
        previous_commit = (directory / ".git" / "HEAD").read_text().strip()
        return await self._check_out_branch(address, directory, branch) == previous_commit

    async def _check_out_branch(self, address: str, directory: Path, branch: str | None) -> str:
        """Start `branch` at its last export, or else at the default branch, and return that commit."""
        refs = await list_refs(self.get_cache_path(address))
        write_packed_refs(directory / ".git", select_upstream_refs(refs))
        commit = refs.get(f"refs/heads/{branch}") or refs[DEFAULT_REF]
        target = ("-b", branch) if branch else ("--detach",)
        await run_git("-C", directory, "checkout", "-q", *target, commit, address=address)
        return commit

    async def change_address(self, address: str, directory: Path) -> None:
        """The clone keeps borrowing the objects of its first cache, and those of `address` are added."""
        await self._create_cache(address)
        git_directory = directory / ".git"
        await run_git(f"--git-dir={git_directory}", "config", "remote.origin.url", strip_credentials(address))
        _add_alternate(git_directory, cache=self.get_cache_path(address), directory=directory)

    async def export_branch(self, address: str, directory: Path, branch: str) -> None:
        """Copy `branch` to the cache, where it outlives `directory` and other pairs import it."""
        ref = f"refs/heads/{branch}"
        async with self._export_locks[address]:
            with suppress(FileNotFoundError):
                commit = (directory / ".git" / ref).read_bytes().strip().decode(errors="replace")
                if commit == (await self._list_agent_branches(address)).get(ref):
                    return
            self._agent_branches.pop(address, None)
            options = ("-q", "--no-tags", "--no-auto-gc", "--update-head-ok")
            cache = self.get_cache_path(address)
            await run_git(f"--git-dir={cache}", "fetch", *options, "--", directory / ".git", f"+{ref}:{ref}")

    async def import_branches(self, address: str, directory: Path, excluded_branch: str) -> None:
        """Store other pairs' branches under `refs/remotes/`, where git resolves their usual names."""
        async with self._export_locks[address]:
            branches = await self._list_agent_branches(address)
        commands = {
            f"update {ref.replace('refs/heads/', 'refs/remotes/', 1)} {commit}\n"
            for ref, commit in branches.items()
            if ref != f"refs/heads/{excluded_branch}"
        }
        log_path = directory / ".git" / _IMPORT_LOG
        imported = log_path.read_text(errors="replace").splitlines(True) if log_path.is_file() else []
        if pending := commands.difference(imported):
            await run_git(f"--git-dir={directory / '.git'}", "update-ref", "--stdin", stdin="".join(pending))
            # The agent could have replaced the file with a symlink.
            log_path.unlink(missing_ok=True)
            log_path.write_bytes(os.fsencode("".join(commands)))

    async def _list_agent_branches(self, address: str) -> dict[str, str]:
        """The caller holds the export lock of `address`."""
        if address not in self._agent_branches:
            self._agent_branches[address] = await list_refs(
                self.get_cache_path(address), _AGENT_BRANCH_PREFIX
            )
        return self._agent_branches[address]

    async def fetch_repository(self, address: str) -> None:
        """Create or update the cache. The caller has the owner's consent to `address`."""
        await self._create_cache(address)
        options = ("-q", "--prune", "--no-auto-gc")
        refspecs = ("+refs/heads/*:refs/remotes/origin/*", f"+HEAD:{DEFAULT_REF}")
        cache, url = self.get_cache_path(address), strip_credentials(address)
        async with self._fetch_locks[address]:
            await run_git(f"--git-dir={cache}", "fetch", *options, "--", url, *refspecs, address=address)

    async def _create_cache(self, address: str) -> None:
        cache = self.get_cache_path(address)
        async with self._fetch_locks[address]:
            if not cache.exists():
                # Renamed when complete, so that a cache that exists is valid.
                temporary_directory = cache.with_suffix(".new")
                shutil.rmtree(temporary_directory, ignore_errors=True)
                await run_git("init", "-q", "--bare", "--", temporary_directory)
                temporary_directory.rename(cache)


def _build_repository_error(address: str, error: GitError) -> RunFailedError:
    address, cause = strip_credentials(address), hide_url_credentials(str(error))
    failure = classify_tool_error("git", "", cause)
    if failure.reason == "disk_full":
        return failure
    if "couldn't find remote ref HEAD" in cause:
        return RunFailedError(
            "repository", f"{address} has no commit on its default branch. Push one, then retry the run."
        )
    advice = "Check the project's address and that the runtime's owner can clone it, then retry the run."
    return RunFailedError("repository", f"The runtime could not fetch {address}. {advice} Git error: {cause}")
