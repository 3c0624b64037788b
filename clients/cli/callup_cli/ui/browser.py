"""Opens a sign-in link in a web browser."""

import html
import os
import subprocess
import sys
from pathlib import Path


def launch_browser(url: str, private_directory: Path) -> None:
    """Do nothing unless `BROWSER` is set, or there are both a display and a terminal."""
    has_display = sys.platform in ("darwin", "win32") or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if not (os.environ.get("BROWSER") or (has_display and sys.stdout.isatty())):
        return
    # Every local user can read a command line, so `url` is passed through a private file.
    private_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    redirect_file = private_directory.resolve() / "sign-in.html"
    redirect_file.touch(mode=0o600)
    redirect_file.write_text(
        f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">', encoding="utf-8"
    )
    subprocess.Popen(
        [sys.executable, "-P", "-m", "webbrowser", "-t", redirect_file.as_uri()],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # Ctrl-C in this terminal must not close the browser.
        start_new_session=True,
    )
