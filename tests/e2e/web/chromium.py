"""Locates and launches the Chromium that the browser tests and benchmarks use."""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from playwright.async_api import async_playwright

from tests.support.paths import ROOT

WEB_DIRECTORY = ROOT / "clients/web"
# The headless shell opens a context in less than half the CPU time, because it has no browser UI.
HEADLESS_SHELL = "chromium-headless-shell"
EXECUTABLE_NAMES = (HEADLESS_SHELL, "chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
LAUNCH_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


class ChromiumNotFoundError(Exception):
    pass


def find_chromium():
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, EXECUTABLE_NAMES)), None)


def ensure_chromium():
    """Return Chromium's path. If there is none, and the user is root, install it with apt-get."""
    # apt-get fails if another test worker is running it.
    with Path(__file__).open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not find_chromium() and shutil.which("apt-get") and os.geteuid() == 0:
            env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            for arguments in (["update"], ["install", "--yes", "--no-install-recommends", HEADLESS_SHELL]):
                subprocess.run(["apt-get", "-qq", *arguments], env=env, check=False)
    if executable := find_chromium():
        return executable
    raise ChromiumNotFoundError(
        f"The browser tests need Chromium: put `{HEADLESS_SHELL}` or `chromium` on PATH, or set CHROMIUM."
    )


@asynccontextmanager
async def launch_chromium():
    """Rebuild the page if its source has changed, and yield a browser."""
    executable = ensure_chromium()
    subprocess.run([sys.executable, WEB_DIRECTORY / "build.py"], check=True)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=executable, args=LAUNCH_ARGUMENTS)
        yield browser
        await browser.close()
