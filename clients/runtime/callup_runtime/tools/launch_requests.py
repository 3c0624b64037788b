"""The permission requests that must be granted before a tool starts."""

import hashlib
import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from callup_contracts.frames import Task
from callup_contracts.ids import generate_id
from callup_runtime.permissions.requests import PermissionRequest
from callup_runtime.process.environment import is_plain_credential
from callup_runtime.tools.adapter import ToolAdapter

_MAX_SETTINGS_PATHS = 2000


def build_launch_requests(
    task: Task, adapter_class: type[ToolAdapter], directory: Path
) -> Iterator[PermissionRequest]:
    """One for each input that could execute a command at start-up, and that the owner does not control."""
    for name, value in task.agent.environment.items():
        if not is_plain_credential(name, adapter_class.variable_patterns):
            yield PermissionRequest("Env", name, hidden=value)
    if adapter_class.uses_mcp:
        for server in task.agent.mcp_servers:
            detail = f"{server.name}: {server.url or shlex.join([server.command or '', *server.args])}"
            if values := server.headers | server.env:
                yield PermissionRequest(
                    "Mcp", f"{detail} (with {', '.join(values)})", hidden=json.dumps(values)
                )
            else:
                yield PermissionRequest("Mcp", detail)
    for name in adapter_class.settings_paths:
        if digest := _compute_tree_digest(directory / name):
            yield PermissionRequest(
                "Settings", f"{name} in the working directory", hidden=f"SHA-256 {digest}"
            )


def _compute_tree_digest(root: Path) -> str | None:
    """Return None if `root` contains no file, since an empty directory configures nothing."""
    parts: list[bytes] = []
    pending_paths = [root]
    for _ in range(_MAX_SETTINGS_PATHS):
        if not pending_paths:
            return hashlib.sha256(b"".join(parts)).hexdigest() if parts else None
        path = pending_paths.pop()
        if path.is_dir():
            pending_paths += sorted(path.iterdir())
        elif path.is_file():
            with path.open("rb") as file:
                parts += [bytes(path.relative_to(root)), hashlib.file_digest(file, "sha256").digest()]
    # A change could go undetected, so the value is unique and matches no stored grant.
    return f"unknown: too many files ({generate_id()})"
