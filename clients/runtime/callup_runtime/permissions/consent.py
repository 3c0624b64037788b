"""Gets the owner's consent to a project's repository and to its submodules."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from callup_runtime.errors import RunFailedError
from callup_runtime.git.addresses import normalize_address, resolve_submodule_address
from callup_runtime.git.commands import GitError, read_config, run_git
from callup_runtime.git.repositories import DEFAULT_REF, RepositoryCache
from callup_runtime.permissions.approvals import ApprovalManager, build_denied_error
from callup_runtime.permissions.requests import PermissionRequest, build_repository_request

_SUBMODULE_COMMAND = re.compile(r"\ssubmodule\s+(?:-\S+\s+)*(?:update|init)\b|--recurse-submodules")
_approval_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
"""By normalized address. Concurrent runs ask one at a time, so that one "always" answers all of them."""


@dataclass(frozen=True, kw_only=True)
class Submodule:
    address: str
    commit: str | None
    """None if the superproject pins no commit."""


class RepositoryConsent:
    """The consent that one run has. Each `require_` method raises `RunFailed` if the owner denies it."""

    def __init__(
        self,
        *,
        approvals: ApprovalManager,
        repositories: RepositoryCache,
        request_permission: Callable[[PermissionRequest], Awaitable[bool]],
        add_notice: Callable[[str], None],
    ) -> None:
        self._approvals, self._repositories = approvals, repositories
        self._request_permission, self._add_notice = request_permission, add_notice
        self._approved_addresses: set[str] = set()
        self._waiting_count = 0

    @property
    def is_waiting(self) -> bool:
        """Also true while another run's request for the same repository is open."""
        return self._waiting_count > 0

    async def require_repository(self, address: str, directory: Path) -> None:
        request, normalized = build_repository_request(address), normalize_address(address)
        if normalized in self._approved_addresses or self._approvals.is_preapproved(request, directory):
            return
        lock = _approval_locks.setdefault(normalized, asyncio.Lock())
        if lock.locked():
            self._add_notice(f"Waiting for the runtime's owner to approve {request.detail} in another run.")
        self._waiting_count += 1
        try:
            async with lock:
                if not await self._request_permission(request):
                    raise build_denied_error(request)
        finally:
            self._waiting_count -= 1
        self._approved_addresses.add(normalized)

    async def require_submodules(self, address: str, directory: Path, *, recursive: bool = False) -> None:
        """With `recursive`, each approved submodule is fetched, to read which submodules it has in turn."""
        if not (directory / ".gitmodules").is_file():
            return
        source = ("--file", directory / ".gitmodules")
        queue = await _list_submodules(address, directory / ".git", source, revision="")
        visited: set[Submodule] = set()
        while queue:
            submodule = queue.pop(0)
            if submodule not in visited:
                visited.add(submodule)
                await self.require_repository(submodule.address, directory)
                if recursive:
                    queue += await self._fetch_nested_submodules(submodule)

    async def authorize_command(self, request: PermissionRequest, address: str, directory: Path) -> bool:
        """A command can clone nested submodules, and ones that were added since the run started."""
        if request.tool == "Bash" and _SUBMODULE_COMMAND.search(request.detail):
            try:
                await self.require_submodules(address, directory, recursive=True)
            except RunFailedError as error:
                self._add_notice(error.message)
                return False
        return True

    async def _fetch_nested_submodules(self, submodule: Submodule) -> list[Submodule]:
        cache = self._repositories.get_cache_path(submodule.address)
        nested: list[Submodule] = []
        # If the runtime cannot fetch it, neither can the command, which runs with the same credentials.
        with suppress(GitError):
            await self._repositories.fetch_repository(submodule.address)
            for revision in filter(None, (submodule.commit, DEFAULT_REF)):
                source = ("--blob", f"{revision}:.gitmodules")
                nested += await _list_submodules(submodule.address, cache, source, revision=revision)
        return nested


async def _list_submodules(
    parent_address: str, git_directory: Path, source: tuple[str, str | Path], *, revision: str
) -> list[Submodule]:
    """`source` selects the `.gitmodules` for `git config`. An empty `revision` means the index."""
    git_option = f"--git-dir={git_directory}"
    try:
        config = await read_config(git_option, "config", "--no-includes", *source)
    except GitError:
        # The file is missing or invalid, so git clones no submodule from it.
        return []
    values, submodules = dict(config), []
    for key, url in config:
        if key.startswith("submodule.") and key.endswith(".url"):
            path, commit = values.get(f"{key.removesuffix('.url')}.path"), None
            with suppress(GitError):
                commit = await run_git(git_option, "rev-parse", "--verify", f"{revision}:{path}")
            submodules.append(
                Submodule(address=resolve_submodule_address(parent_address, url), commit=commit)
            )
    return submodules
