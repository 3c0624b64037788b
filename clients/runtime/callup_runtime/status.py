"""The status file that the daemon writes for `callup runtime status`."""

from contextlib import suppress
from typing import NamedTuple

import psutil
from pydantic import BaseModel

from callup_contracts.directory import Tool
from callup_runtime.model_files import load_model
from callup_runtime.paths import RuntimePaths


class PendingApproval(BaseModel):
    id: str
    tool: str
    detail: str
    hidden: str


class RunStatus(BaseModel):
    id: str
    issue_key: str
    agent_name: str
    approvals: list[PendingApproval]


class DaemonStatus(BaseModel):
    pid: int
    started: float
    """The creation time of the process, which detects a reused `pid`."""
    url: str
    runtime_id: str
    online: bool
    trouble: str | None
    """The error that disconnected or stopped the daemon."""
    tools: list[Tool]
    runs: list[RunStatus]
    unacknowledged: int
    prestarted: int


class StatusSnapshot(NamedTuple):
    status: DaemonStatus | None
    is_running: bool
    """Whether the process that wrote `status` still exists."""


def read_status(paths: RuntimePaths) -> StatusSnapshot:
    status, is_running = load_model(paths.status_file, DaemonStatus), False
    with suppress(psutil.Error):
        if status and (process := psutil.Process(status.pid)).status() != psutil.STATUS_ZOMBIE:
            is_running = abs(process.create_time() - status.started) < 5
    return StatusSnapshot(status=status, is_running=is_running)


def describe_stopped_daemon(status: DaemonStatus | None) -> str:
    advice = "Run `callup runtime start`, or `callup runtime install` to start it at each login."
    return f"The runtime is not running. {(status and status.trouble) or advice}"
