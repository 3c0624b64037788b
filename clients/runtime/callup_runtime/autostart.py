"""Starts the daemon at login, as a systemd user unit on Linux or a launchd agent on macOS."""

import os
import plistlib
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from xml.parsers.expat import ExpatError

from callup_runtime.errors import DaemonError
from callup_runtime.paths import RuntimePaths

_SYSTEMD_UNIT = "callup-runtime.service"
_LAUNCHD_LABEL = "dev.callup.runtime"
_SYSTEMD_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n", "\r": "\\r"})


def build_systemd_unit(command: Sequence[str], environment: Mapping[str, str]) -> str:
    lines = [
        *("[Unit]", "Description=Callup runtime", "", "[Service]"),
        # The colon disables variable expansion.
        "ExecStart=" + " ".join(map(_quote_systemd_value, [f":{command[0]}", *command[1:]])),
        *(f"Environment={_quote_systemd_value(f'{name}={value}')}" for name, value in environment.items()),
        # With `mixed`, only the daemon gets SIGTERM, so that it can report the runs that it stops.
        *("KillMode=mixed", "Restart=on-failure", "RestartSec=5", "", "[Install]", "WantedBy=default.target"),
    ]
    return "\n".join(lines) + "\n"


def _quote_systemd_value(value: str) -> str:
    return f'"{value.translate(_SYSTEMD_ESCAPES)}"'


def build_launchd_plist(command: Sequence[str], environment: Mapping[str, str], log_file: Path) -> bytes:
    return plistlib.dumps(
        {
            "Label": _LAUNCHD_LABEL,
            "ProgramArguments": list(command),
            "EnvironmentVariables": dict(environment),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "StandardOutPath": str(log_file),
            "StandardErrorPath": str(log_file),
        }
    )


def get_service_file() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library" / "LaunchAgents" / f"{_LAUNCHD_LABEL}.plist"
    config_directory = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return config_directory / "systemd" / "user" / _SYSTEMD_UNIT


def read_service_variables() -> dict[str, str]:
    """The variables in the service file. Empty if the file does not exist or cannot be parsed."""
    path = get_service_file()
    with suppress(OSError, ValueError, ExpatError):
        if sys.platform == "darwin":
            return dict(plistlib.loads(path.read_bytes()).get("EnvironmentVariables", {}))
        return dict(re.findall(r'^Environment="(\w+)=(.*)"$', path.read_text("utf-8"), re.M))
    return {}


def install_service(paths: RuntimePaths, command: Sequence[str], environment: Mapping[str, str]) -> None:
    path = get_service_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    if sys.platform == "darwin":
        path.write_bytes(build_launchd_plist(command, environment, paths.private_directory / "daemon.log"))
        _stop_service()
        _run_service_manager("launchctl", "bootstrap", f"gui/{os.getuid()}", str(path))
    else:
        path.write_text(build_systemd_unit(command, environment), "utf-8")
        _run_service_manager("systemctl", "--user", "enable", _SYSTEMD_UNIT)
        _run_service_manager("systemctl", "--user", "restart", _SYSTEMD_UNIT)


def uninstall_service() -> bool:
    """Return False if no service is installed."""
    if not get_service_file().exists():
        return False
    _stop_service()
    get_service_file().unlink()
    return True


def _stop_service() -> None:
    """Errors are ignored, because the service manager may not have loaded the service."""
    with suppress(DaemonError):
        if sys.platform == "darwin":
            _run_service_manager("launchctl", "bootout", f"gui/{os.getuid()}/{_LAUNCHD_LABEL}")
        else:
            _run_service_manager("systemctl", "--user", "disable", "--now", _SYSTEMD_UNIT)


def _run_service_manager(*command: str) -> None:
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    else:
        if result.returncode == 0:
            return
        cause = result.stderr.strip() or f"status {result.returncode}"
    raise DaemonError(f"{get_service_file()} is written, but `{' '.join(command)}` failed: {cause}")
