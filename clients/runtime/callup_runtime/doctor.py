"""The checks of `callup runtime doctor`. None of them calls a model."""

import shutil
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus, WebSocketException

from callup_runtime import autostart
from callup_runtime.api_client import ApiClient, ApiError, is_loopback
from callup_runtime.errors import DaemonError
from callup_runtime.git.commands import GitError, run_git
from callup_runtime.paths import RuntimePaths
from callup_runtime.registration import load_identity
from callup_runtime.service_variables import is_harmless
from callup_runtime.settings import Settings
from callup_runtime.status import describe_stopped_daemon, read_status
from callup_runtime.tools.discovery import KNOWN_ADAPTERS, InstalledTool, discover_tools, run_tool_command

_LOGIN_STATUS_ARGUMENTS = {"claude": ("auth", "status"), "codex": ("login", "status")}
_MIN_FREE_BYTES = 2**30


@dataclass(frozen=True)
class CheckResult:
    level: Literal["ok", "warning", "fault"]
    subject: str
    text: str


async def run_checks(paths: RuntimePaths) -> AsyncIterator[CheckResult]:
    try:
        settings = paths.load_settings()
        yield CheckResult("ok", "settings", str(paths.settings_file))
    except DaemonError as error:
        settings = Settings()
        yield CheckResult("fault", "settings", str(error))
    yield await _check_server(paths)
    yield _check_daemon(paths)
    if result := _check_service_file():
        yield result
    yield await _check_git()
    yield _check_disk_space(paths)
    discovery = await discover_tools(settings)
    for tool in discovery.tools:
        yield await _check_tool(tool)
    for message in discovery.errors:
        yield CheckResult("fault", "tools", message)
    if not any(tool.adapter_class.uses_mcp for tool in discovery.tools):
        names = ", ".join(KNOWN_ADAPTERS)
        yield CheckResult("warning", "tools", f"No coding tool is on the PATH. Install one of: {names}.")


async def _check_server(paths: RuntimePaths) -> CheckResult:
    try:
        identity = load_identity(paths)
    except DaemonError as error:
        return CheckResult("fault", "server", str(error))
    api = ApiClient(identity.url)
    try:
        runtime = await api.fetch_runtime_info(identity.token)
    except ApiError as error:
        advice = (
            "Run `callup runtime start` to register again."
            if error.status == 401
            else "Check the network and proxy."
        )
        return CheckResult("fault", "server", f"{error}. {advice}")
    finally:
        await api.close()
    url = runtime.connect_url
    try:
        # A connection with the token would replace the daemon's. A 401 or 403 shows that the gateway is up.
        async with connect(url, proxy=None if is_loopback(url) else True):
            pass
    except (OSError, EOFError, WebSocketException) as error:
        if not (isinstance(error, InvalidStatus) and error.response.status_code in (401, 403)):
            return CheckResult(
                "fault", "server", f"Cannot reach {url}: {error}. A proxy must allow WebSockets."
            )
    return CheckResult("ok", "server", f"Registered at {identity.url} as {runtime.name}.")


def _check_daemon(paths: RuntimePaths) -> CheckResult:
    status, is_running = read_status(paths)
    if not (status and is_running):
        return CheckResult("fault", "daemon", describe_stopped_daemon(status))
    if not status.online:
        return CheckResult("fault", "daemon", f"Not connected: {status.trouble or 'the daemon is starting'}.")
    return CheckResult("ok", "daemon", f"Connected, as process {status.pid}.")


def _check_service_file() -> CheckResult | None:
    variables = autostart.read_service_variables()
    exposed_names = [name for name, value in variables.items() if not is_harmless(name, value)]
    if not exposed_names:
        return None
    advice = "Run `callup runtime install --save-credentials` to move them to a private file."
    return CheckResult(
        "warning", "service", f"{autostart.get_service_file()} sets {', '.join(exposed_names)}. {advice}"
    )


async def _check_git() -> CheckResult:
    try:
        return CheckResult("ok", "git", await run_git("--version"))
    except GitError as error:
        return CheckResult("warning", "git", f"{error}. Projects with a repository need it.")


def _check_disk_space(paths: RuntimePaths) -> CheckResult:
    candidates = (paths.work_directory, *paths.work_directory.parents)
    free_bytes = shutil.disk_usage(next(path for path in candidates if path.exists())).free
    text = f"{free_bytes / 2**30:.1f} GiB are free."
    if free_bytes < _MIN_FREE_BYTES:
        return CheckResult("warning", "disk", f"{text} Free more space, or runs will fail.")
    return CheckResult("ok", "disk", text)


async def _check_tool(tool: InstalledTool) -> CheckResult:
    adapter_class = tool.adapter_class
    steering = "can be steered" if adapter_class.supports_steering else "cannot be steered"
    text = f"{tool.version or tool.command[0]}, {steering}."
    if KNOWN_ADAPTERS.get(tool.name) is adapter_class and tool.name in _LOGIN_STATUS_ARGUMENTS:
        try:
            result = await run_tool_command(adapter_class, *tool.command, *_LOGIN_STATUS_ARGUMENTS[tool.name])
        except DaemonError as error:
            return CheckResult("warning", tool.name, str(error))
        if result.exit_status:
            return CheckResult(
                "warning", tool.name, f"{text} It is not logged in: {adapter_class.login_hint}."
            )
    return CheckResult("ok", tool.name, text)
