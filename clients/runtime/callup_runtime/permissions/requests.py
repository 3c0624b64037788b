"""The operations for which a tool needs permission."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from callup_contracts.repository_credentials import strip_credentials
from callup_runtime.git.addresses import resolve_local_path

REPOSITORY_TOOL = "Repository"
"""The tool name, in rules and requests, for cloning or fetching a repository."""


@dataclass(frozen=True)
class PermissionRequest:
    tool: str
    """The name that rules use, such as `Bash`, `Edit` or `Read`."""
    detail: str
    hidden: str = field(default="", repr=False)
    """The part of the request that may be secret. It is never sent to the server."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii((self.tool, self.detail, self.hidden)).encode()).hexdigest()


def build_file_request(tool: str, path: str, directory: Path) -> PermissionRequest:
    """Symlinks are resolved, so that the request names the file that would be accessed."""
    return PermissionRequest(tool, os.path.realpath(directory / os.path.expanduser(path)))  # noqa: PTH111 (never raises)


def build_repository_request(address: str) -> PermissionRequest:
    """A local path is resolved, so that the request names the directory that would be read."""
    return PermissionRequest(REPOSITORY_TOOL, resolve_local_path(address) or strip_credentials(address))
