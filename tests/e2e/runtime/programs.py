"""Small programs that replace coding tools in tests."""

import sys

import psutil

from tests.support.waiting import wait_until

# Starts an orphaned grandchild that has its own session and an empty environment, and ignores SIGTERM.
DETACHED_CHILD_SCRIPT = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        open("pid.new", "w").write(str(os.getpid()))
        os.rename("pid.new", "pid")
        os.execve("/bin/sleep", ["sleep", "300"], {})
    os._exit(0)
while not os.path.exists("exit"):
    time.sleep(0.02)
"""


def build_python_program(code, protocol="text"):
    return {"command": [sys.executable, "-IS", "-c", code], "protocol": protocol}


def build_shell_program(code, protocol="text"):
    return {"command": ["/bin/sh", "-c", code], "protocol": protocol}


async def wait_for_detached_child(computer, issue_key):
    file = await wait_until(
        lambda: (
            computer.find_working_directory(issue_key) and computer.find_working_directory(issue_key) / "pid"
        )
    )
    return psutil.Process(int(await wait_until(lambda: file.exists() and file.read_text())))
