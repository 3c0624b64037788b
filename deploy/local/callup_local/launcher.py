"""Executes a program that exits with its parent: `launcher.py PARENT_PID SIGNAL PID_FILE PROGRAM...`.

It is a program because Python code between fork and exec can deadlock in a parent that has threads.
"""

import contextlib
import ctypes
import fcntl
import os
import resource
import sys

_PR_SET_PDEATHSIG = 1


def main(parent_pid: str, orphan_signal: str, pid_file: str, *command: str) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(orphan_signal))

    # The program inherits the lock, so a locked file proves that this process is alive, even if process
    # ids are reused.
    descriptor = os.open(f"{pid_file}.new", os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.write(descriptor, str(os.getpid()).encode())
    os.set_inheritable(descriptor, True)
    os.replace(f"{pid_file}.new", pid_file)  # noqa: PTH105 (pathlib would double this program's time)
    if os.getppid() != int(parent_pid):
        sys.exit("The parent process has exited.")

    raise_open_file_limit()
    os.execv(command[0], command)


def raise_open_file_limit() -> None:
    """MongoDB and Kafka hold many files, and the gateway a socket for each runtime."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        target_limit = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, target_limit), hard))


if __name__ == "__main__":
    main(*sys.argv[1:])
