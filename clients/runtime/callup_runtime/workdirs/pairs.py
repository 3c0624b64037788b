"""The state of each (issue, agent) pair: a working directory and the tool's last session."""

import asyncio
import fcntl
import hashlib
import logging
import re
import secrets
import shutil
import time
import unicodedata
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from pydantic import BaseModel, Field
from tenacity import retry, retry_if_exception_type, wait_fixed

from callup_contracts.frames import Task
from callup_runtime.errors import DaemonError, RunFailedError
from callup_runtime.git.addresses import normalize_address
from callup_runtime.git.commands import GitError
from callup_runtime.git.repositories import RepositoryCache
from callup_runtime.model_files import load_model, save_model
from callup_runtime.paths import RuntimePaths
from callup_runtime.tools.session_files import delete_session_files
from callup_runtime.workdirs.worktree_migration import convert_worktree

log = logging.getLogger(__name__)

_SPARES_DIRECTORY = ".ahead"
_LOCK_POLL_SECONDS = 0.1


class Session(BaseModel):
    tool: str
    id: str
    previous_directory: Path | None = None
    """The working directory that the model last saw, if that has moved since."""
    seen_number: int = 0
    """The number of the newest comment in the session."""
    seen_digests: list[str] = []
    """The digests of the issue description and the system prompt in the session."""


class Pair(BaseModel):
    key: str
    issue_id: str | None = None
    """None for a spare, and for a record that no run has used since the field was added."""
    directory: Path
    previous_directories: list[Path] = []
    """The paths that `directory` had before the runtime's directory was moved."""
    repository: str | None = Field(repr=False)
    cache_address: str | None = Field(None, repr=False)
    """The earlier spelling of `repository`, until the clone's `origin` is updated."""
    branch: str | None
    """None for a spare, which is a directory that is prepared before its issue is known."""
    link: Path | None = None
    """A symlink named after the issue, if `directory` was created as a spare."""
    ready: bool = False
    """False until `directory` is complete. No tool runs there before that."""
    session: Session | None = None


def get_pair_key(task: Task) -> str:
    """A project that moves to another repository gives the pair a new directory, and keeps the old one."""
    return _derive_task_key(task, task.project.repository if task.project else None)


def _derive_task_key(task: Task, repository: str | None) -> str:
    return derive_pair_key(task.issue.id, task.agent_id, repository)


def derive_pair_key(issue_id: str, agent_id: str, repository: str | None) -> str:
    return hashlib.sha256(ascii((issue_id, agent_id, repository)).encode()).hexdigest()[:32]


def slugify(name: str) -> str:
    """The result is safe in a directory name, a branch name and a command argument."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall(r"[a-z0-9]+", ascii_name))[:30].strip("-") or "x"


class PairStore:
    def __init__(self, paths: RuntimePaths) -> None:
        self._paths = paths
        self.repositories = RepositoryCache(paths.repositories_directory)
        self._spare_keys: set[str] = set()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._active_pairs: dict[str, Pair] = {}
        """By key, the pairs that a run has reserved and prepared."""

    def get_lock(self, key: str) -> asyncio.Lock:
        """Held by a run until its processes have exited, and by clean-up."""
        return self._locks.setdefault(key, asyncio.Lock())

    @asynccontextmanager
    async def reserve_pair(self, key: str) -> AsyncIterator[None]:
        """Lock the pair for a run. The file lock excludes `callup runtime clean` in another process."""
        async with self.get_lock(key):
            with await self._wait_for_file_lock(key):
                try:
                    yield
                finally:
                    self._active_pairs.pop(key, None)

    @asynccontextmanager
    async def reserve_if_idle(self, key: str) -> AsyncIterator[Pair | None]:
        """Lock and yield the pair. Yield None immediately if it is in use or has no record."""
        if self.get_lock(key).locked() or key in self._spare_keys:
            yield None
            return
        async with self.get_lock(key):
            try:
                file_lock = self._acquire_file_lock(key)
            except BlockingIOError:
                yield None
            else:
                with file_lock:
                    yield self.load_pair(key)

    @retry(retry=retry_if_exception_type(BlockingIOError), wait=wait_fixed(_LOCK_POLL_SECONDS))
    async def _wait_for_file_lock(self, key: str) -> ExitStack:
        return self._acquire_file_lock(key)

    def _acquire_file_lock(self, key: str) -> ExitStack:
        """Closing the result releases the lock. Raises `BlockingIOError` if the lock is held."""
        with ExitStack() as stack:
            try:
                lock_file = stack.enter_context(self._get_lock_path(key).open("w"))
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise
            except OSError:
                # The disk is full or the directory was deleted. The caller's next write reports that.
                pass
            return stack.pop_all()

    def load_pair(self, key: str) -> Pair | None:
        """The record's paths are rebased on the runtime's directory, which may have moved."""
        pair = load_model(self._get_record_path(key), Pair)
        if pair is None:
            return None
        is_spare_directory = pair.directory.parent.name == _SPARES_DIRECTORY
        parent = (
            self._paths.work_directory / _SPARES_DIRECTORY
            if is_spare_directory
            else self._paths.work_directory
        )
        if pair.directory.parent != parent:
            pair.previous_directories.append(pair.directory)
            if pair.session:
                pair.session.previous_directory = pair.session.previous_directory or pair.directory
            pair.directory = parent / pair.directory.name
            pair.link = pair.link and self._paths.work_directory / pair.link.name
        return pair

    def list_keys(self) -> list[str]:
        return [file.stem for file in self._paths.pairs_directory.glob("[!.]*.json")]

    def get_last_used(self, pair: Pair) -> float:
        return self._get_record_path(pair.key).stat().st_mtime

    def resolve_pair(self, task: Task) -> Pair:
        """Load the pair of `task`, or build a new one, which `prepare_directory` saves."""
        key = get_pair_key(task)
        prefix = f"{slugify(task.issue.key)}-{slugify(task.agent.name)}-"
        name = f"{prefix}{key[:8]}"
        repository = task.project.repository if task.project else None
        new_pair = Pair(
            key=key,
            directory=self._paths.work_directory / name,
            repository=repository,
            branch=f"callup/{name}",
        )
        pair = self.load_pair(key) or self._adopt_equivalent_pair(task, prefix) or new_pair
        pair.issue_id = task.issue.id
        return pair

    def _adopt_equivalent_pair(self, task: Task, name_prefix: str) -> Pair | None:
        """Rekey a pair whose repository address differs only in spelling or credentials, to keep its work."""
        address = task.project.repository if task.project else None
        if not address:
            return None
        for directory in self._paths.work_directory.glob(f"{name_prefix}{'[0-9a-f]' * 8}"):
            for file in self._paths.pairs_directory.glob(f"{directory.name[-8:]}*.json"):
                pair = self.load_pair(file.stem)
                if (
                    pair
                    and pair.repository
                    and pair.key == _derive_task_key(task, pair.repository)
                    and normalize_address(pair.repository) == normalize_address(address)
                    and not self.get_lock(pair.key).locked()
                ):
                    pair.cache_address = pair.cache_address or pair.repository
                    pair.key, pair.repository = get_pair_key(task), address
                    self.save_pair(pair)
                    file.unlink()
                    return pair
        return None

    def list_pairs_with_directory(self, issue_key: str | None) -> list[Pair]:
        """The pairs that have a directory, of one issue or of all."""
        prefix = f"callup/{slugify(issue_key)}-" if issue_key else "callup/"
        pairs = [
            pair
            for pair in map(self.load_pair, self.list_keys())
            if pair and (pair.branch or "").startswith(prefix) and pair.directory.exists()
        ]
        return sorted(pairs, key=lambda pair: pair.branch or "")

    def create_spare(self, task: Task) -> Pair:
        key = f"spare-{secrets.token_hex(6)}"
        self._spare_keys.add(key)
        directory = self._paths.work_directory / _SPARES_DIRECTORY / key.removeprefix("spare-")
        repository = task.project.repository if task.project else None
        return Pair(key=key, directory=directory, repository=repository, branch=None)

    async def adopt_spare(self, spare: Pair, pair: Pair) -> bool:
        """Assign the directory of `spare` to a new `pair`. Return whether its files are unchanged."""
        is_unchanged = True
        if pair.repository and pair.branch:
            try:
                is_unchanged = await self.repositories.start_branch(
                    pair.repository, spare.directory, pair.branch
                )
            except GitError:
                return False
        self._get_record_path(spare.key).unlink(missing_ok=True)
        self._spare_keys.discard(spare.key)
        pair.link, pair.directory, pair.ready = pair.directory, spare.directory, True
        self.save_pair(pair)
        with suppress(FileExistsError):
            pair.link.symlink_to(pair.directory.relative_to(self._paths.work_directory))
        return is_unchanged

    async def discard_spare(self, spare: Pair) -> None:
        self._spare_keys.discard(spare.key)
        with suppress(OSError, DaemonError, GitError):
            await self.remove_pair(spare)

    async def prepare_directory(self, pair: Pair) -> None:
        """The caller has the owner's consent to `pair.repository`."""
        if not self._paths.work_directory.is_dir():
            raise DaemonError(
                f"{self._paths.work_directory} was moved or deleted while the runtime was running. "
                "Restart the runtime with CALLUP_HOME set to the new location, then retry the run."
            )
        pair.directory.parent.mkdir(exist_ok=True)
        if pair.repository:
            await self._prepare_clone(pair, pair.repository)
        else:
            pair.directory.mkdir(exist_ok=True)
        pair.ready = True
        self.save_pair(pair)
        if pair.repository and pair.branch:
            if self.get_lock(pair.key).locked():
                self._active_pairs[pair.key] = pair
            await self._import_branches(pair, pair.repository, pair.branch)

    async def _prepare_clone(self, pair: Pair, address: str) -> None:
        if pair.directory.exists() and not (pair.ready or (pair.directory / ".git").is_dir()):
            # Most likely an incomplete worktree, but its record may be what was lost.
            pair.directory.rename(f"{pair.directory}.{time.time_ns()}.old")
        if pair.directory.exists():
            await self.migrate_git_directory(pair)
        else:
            await self.repositories.create_clone(address, pair.directory, pair.branch)

    async def migrate_git_directory(self, pair: Pair) -> None:
        """Bring an existing directory's git directory up to date with the record."""
        if not (pair.repository and pair.branch):
            return
        address = pair.cache_address or pair.repository
        cache = self.repositories.get_cache_path(address)
        try:
            await convert_worktree(address=address, cache=cache, directory=pair.directory, branch=pair.branch)
            if pair.cache_address:
                await self.repositories.change_address(pair.repository, pair.directory)
        except GitError as error:
            raise RunFailedError(
                "repository",
                f"The runtime could not update the git directory of {pair.directory}. Git error: {error}",
            ) from None
        if pair.cache_address:
            pair.cache_address = None
            self.save_pair(pair)

    async def _import_branches(self, pair: Pair, address: str, branch: str) -> None:
        """A running agent can refer another agent to its branch, so active pairs are exported first."""
        for other in list(self._active_pairs.values()):
            if other.repository == address and other is not pair:
                await self.export_branch(other)
        try:
            await self.repositories.import_branches(address, pair.directory, branch)
        except (GitError, OSError) as error:
            log.warning("Other agents' branches were not imported into %s: %s", pair.directory, error)

    async def export_branch(self, pair: Pair) -> None:
        """Best effort: the agent may have renamed its branch, and the commits stay in `pair.directory`."""
        if pair.repository and pair.branch and pair.ready:
            try:
                await self.repositories.export_branch(pair.repository, pair.directory, pair.branch)
            except (GitError, OSError) as error:
                log.warning("Branch %s was not copied to the repository cache: %s", pair.branch, error)

    def save_pair(self, pair: Pair) -> None:
        save_model(self._get_record_path(pair.key), pair)

    async def delete_sessions(self, pair: Pair) -> None:
        """Tools index sessions by path. A previous path that exists belongs to a copy of the runtime."""
        for directory in (pair.directory, *(path for path in pair.previous_directories if not path.exists())):
            await delete_session_files(self._paths, directory)

    async def remove_pair(self, pair: Pair) -> None:
        """Delete the pair's sessions, its record, and its directory with whatever that holds."""
        await self.delete_sessions(pair)
        # Renamed first, so that an interrupted deletion leaves no partial directory for a run to use.
        trash = pair.directory.with_name(f".{pair.directory.name}.deleted")
        await asyncio.to_thread(_delete_tree, trash)
        if pair.directory.exists():
            pair.directory.rename(trash)
            await asyncio.to_thread(_delete_tree, trash)
        for path in filter(None, (pair.link, self._get_record_path(pair.key), self._get_lock_path(pair.key))):
            path.unlink(missing_ok=True)

    def _get_record_path(self, key: str) -> Path:
        return self._paths.pairs_directory / f"{key}.json"

    def _get_lock_path(self, key: str) -> Path:
        return self._paths.pairs_directory / f".{key}.lock"


def _delete_tree(directory: Path) -> None:
    """Also deletes read-only directories, such as Go's module cache. `directory` need not exist."""
    for parent, names, _ in directory.walk():
        for name in names:
            with suppress(OSError):
                (parent / name).chmod(0o700)
    with suppress(FileNotFoundError):
        shutil.rmtree(directory)
