"""Runs a tool as a child process, and terminates all its descendants afterwards.

Usage: reaper.py SITE_PACKAGES CONTROL_FD PROGRAM [ARGUMENT]...

The descendants are terminated when the tool exits or the pipe CONTROL_FD closes. The daemon closes that pipe
to stop a run, and the kernel closes it if the daemon dies. This script's start-up time delays every tool, so
it runs with `python -IS` and imports psutil from SITE_PACKAGES on first use.
"""

import ctypes
import os
import select
import signal
import sys
import time

lazy import psutil

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 0.05
"""Between SIGTERM and SIGKILL: enough for git to remove its lock files."""
_KILL_TIMEOUT_SECONDS = 5
_PRELOAD_DELAY_SECONDS = 0.5


class ProcessReaper:
    def __init__(self, command: list[str]) -> None:
        self.exit_code: int | None = None
        self._signal_fd, wakeup_fd = os.pipe()
        os.set_blocking(wakeup_fd, False)
        signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
        for signal_number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(signal_number, lambda *_: None)
        # Python ignores these signals, and the tool must not inherit that.
        default_signals = (signal.SIGPIPE, signal.SIGXFSZ)
        self._tool_pid = os.posix_spawnp(
            command[0], command, os.environ, setpgroup=0, setsigdef=default_signals
        )

    def wait_for_stop(self, control_fd: int, timeout: float | None) -> bool:
        """Wait until the tool exits, `control_fd` closes or a stop signal arrives. False on timeout."""
        while self.exit_code is None:
            readable = select.select([control_fd, self._signal_fd], [], [], timeout)[0]
            if not readable:
                return False
            if control_fd in readable or set(os.read(self._signal_fd, 512)) != {signal.SIGCHLD}:
                break
            self._reap_children()
        return True

    def terminate_descendants(self) -> None:
        pids = _list_descendants() if self._reap_children() else []
        _send_signal(signal.SIGTERM, pids)
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._reap_children() and (remaining_seconds := deadline - time.monotonic()) > 0:
            self._wait_for_signal(remaining_seconds)
        if sys.platform != "linux":
            # Without a subreaper, orphans can be found only through `pids` and the tool's process group.
            _send_signal(signal.SIGKILL, [*pids, -self._tool_pid])
        deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
        while self._reap_children() and time.monotonic() < deadline:
            _send_signal(signal.SIGKILL, _list_descendants())
            self._wait_for_signal(0.01)

    def _reap_children(self) -> bool:
        """Return whether any child is still running."""
        try:
            while True:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    return True
                if pid == self._tool_pid:
                    self.exit_code = os.waitstatus_to_exitcode(wait_status)
        except ChildProcessError:
            return False

    def _wait_for_signal(self, timeout: float) -> None:
        if select.select([self._signal_fd], [], [], timeout)[0]:
            os.read(self._signal_fd, 512)


def _list_descendants() -> list[int]:
    return [child.pid for child in psutil.Process().children(recursive=True)]


def _send_signal(signal_number: int, pids: list[int]) -> None:
    for pid in pids:
        try:
            os.kill(pid, signal_number)
        except ProcessLookupError, PermissionError:
            continue


def main(site_packages: str, control_fd_argument: str, *command: str) -> int:
    sys.path.append(site_packages)
    control_fd = int(control_fd_argument)
    os.set_inheritable(control_fd, False)
    if sys.platform == "linux":
        # An orphaned descendant becomes a child of this process, even if it has left the tool's session.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        reaper = ProcessReaper(list(command))
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    os.close(0)
    if not reaper.wait_for_stop(control_fd, _PRELOAD_DELAY_SECONDS):
        # Imports psutil now that the tool has started, so that the import does not delay a stop.
        _list_descendants()
        reaper.wait_for_stop(control_fd, None)
    reaper.terminate_descendants()
    exit_code = -signal.SIGKILL if reaper.exit_code is None else reaper.exit_code
    return exit_code if exit_code >= 0 else 128 - exit_code


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
