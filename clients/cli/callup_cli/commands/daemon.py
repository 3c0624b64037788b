"""The `callup runtime` commands that run, install and inspect this computer's daemon."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import NamedTuple, TypedDict
lazy import asyncio

import click

from callup_cli.client import login
from callup_cli.errors import CliError, PermissionDeniedError
from callup_cli.terminal import print_stderr
from callup_cli.ui import options
from callup_cli.ui.output import (
    Columns,
    Command,
    format_count,
    format_fields,
    format_section,
    print_list,
    print_result,
    quote_text,
)
lazy from callup_runtime import autostart, service_variables
lazy from callup_runtime.connection import RuntimeRejectedError
lazy from callup_runtime.daemon import run_daemon
lazy from callup_runtime.doctor import CheckResult, run_checks
lazy from callup_runtime.errors import DaemonError
lazy from callup_runtime.paths import RuntimePaths
lazy from callup_runtime.registration import RuntimeIdentity, load_identity, register_runtime
lazy from callup_runtime.status import describe_stopped_daemon, read_status
lazy from callup_runtime.workdirs.pairs import PairStore

_name_option = click.option("--name", help="The runtime's name in the workspace. Initially, the host name.")


class _WorkingDirectoryRow(TypedDict):
    folder: str
    branch: str | None


class _Registration(NamedTuple):
    identity: RuntimeIdentity
    secrets: list[str]
    """The owner's token, if one is available. The daemon masks it in logs."""


@contextmanager
def open_runtime_paths(*, allow_welcome_runtime: bool = True) -> Iterator[RuntimePaths]:
    """Yield the paths of the user's runtime, and convert the daemon's errors to `CliError`.

    With `allow_welcome_runtime`, a user who has registered none gets that of `callup start --welcome`.
    """
    try:
        paths = RuntimePaths(login.get_home_directory())
        if allow_welcome_runtime and not paths.identity_file.exists():
            welcome_paths = RuntimePaths(login.get_welcome_runtime_link())
            if welcome_paths.identity_file.exists():
                paths = welcome_paths
        yield paths
    except DaemonError as error:
        raise CliError(str(error)) from None
    except OSError as error:
        raise CliError(
            f"Cannot use {error.filename or login.get_home_directory()}: {error.strerror}."
        ) from None


def _ensure_registered(paths: RuntimePaths, name: str | None, *, is_service: bool = False) -> _Registration:
    try:
        owner = login.load_current_login()
    except PermissionDeniedError:
        if not paths.identity_file.exists() or os.environ.get("CALLUP_URL"):
            raise
        return _Registration(identity=load_identity(paths), secrets=[])
    # A service must not register a runtime again after it was removed.
    identity = (
        load_identity(paths)
        if is_service
        else asyncio.run(register_runtime(paths, owner.url, owner.token, name))
    )
    return _Registration(identity=identity, secrets=[owner.token])


@click.command("start")
@_name_option
@click.option("--service", "is_service", is_flag=True, hidden=True)
def start_daemon(name: str | None, is_service: bool) -> None:
    """Connect this computer, and run agents on it until interrupted."""
    with open_runtime_paths(allow_welcome_runtime=False) as paths, paths.acquire_lock():
        # Fails on invalid settings before the runtime is registered.
        paths.load_settings()
        if is_service:
            os.environ.update(service_variables.load_private_variables(paths))
        registration = _ensure_registered(paths, name, is_service=is_service)
        try:
            asyncio.run(run_daemon(paths, registration.identity, registration.secrets))
        except RuntimeRejectedError as error:
            if not is_service:
                raise
            # After a nonzero exit code, the service manager would restart the daemon.
            print_stderr(str(error))


@click.command("install")
@_name_option
@click.option(
    "--save-credentials",
    is_flag=True,
    help="Store this shell's API keys and other private variables in a file that only you can read.",
)
def install_daemon(name: str | None, save_credentials: bool) -> None:
    """Start the runtime now and at each login, as a systemd user unit or a launchd agent."""
    with open_runtime_paths(allow_welcome_runtime=False) as paths:
        with ExitStack() as exit_stack:
            if not autostart.get_service_file().exists():
                exit_stack.enter_context(paths.acquire_lock())
            paths.create_directories()
            _ensure_registered(paths, name)
        variables = service_variables.split_variables(paths, os.environ)
        if save_credentials:
            service_variables.save_private_variables(paths, variables.private)
        saved_names = service_variables.load_private_variables(paths).keys()
        if saved_names:
            environment_file = service_variables.get_environment_file(paths)
            print_stderr(f"The service reads {', '.join(sorted(saved_names))} from {environment_file}.")
        if missing_names := sorted(variables.private.keys() - saved_names):
            print_stderr(
                f"The service does not get {', '.join(missing_names)}. Use each tool's login command, "
                "or run this command again with --save-credentials."
            )
        command = [sys.executable, "-m", "callup_cli", "runtime", "start", "--service"]
        autostart.install_service(paths, command, variables.public)
    print_stderr(f"The runtime now starts at login, from {autostart.get_service_file()}.")


@click.command("uninstall")
def uninstall_daemon() -> None:
    """Stop the installed runtime, and remove its service and saved credentials. Its other files stay."""
    with open_runtime_paths() as paths:
        service_variables.get_environment_file(paths).unlink(missing_ok=True)
        was_installed = autostart.uninstall_service()
    print_stderr("The runtime no longer starts at login." if was_installed else "It was not installed.")


@click.command("status", cls=Command)
def show_status() -> None:
    """Show the state and the runs of this computer's runtime. Fails unless it is connected."""
    with open_runtime_paths() as paths:
        status, is_running = read_status(paths)
    if not (status and is_running):
        raise CliError(describe_stopped_daemon(status))
    fields = {
        "State": "connected" if status.online else f"not connected: {status.trouble or 'it is starting'}",
        "Server": status.url,
        "Runtime": status.runtime_id,
        "Tools": [f"{tool.name} {tool.version or ''}".strip() for tool in status.tools],
        "Unsent": format_count(status.unacknowledged, "report") if status.unacknowledged else None,
        "Prestarted": format_count(status.prestarted, "tool") if status.prestarted else None,
    }
    run_lines = []
    for run in status.runs:
        run_lines.append(f"{run.id}  {run.issue_key}  {run.agent_name}")
        for approval in run.approvals:
            run_lines += [
                f"  Needs approval for {approval.tool}:",
                *quote_text(approval.detail),
                *quote_text(approval.hidden),
            ]
    print_result(status.model_dump(), *format_fields(fields), *format_section("Runs", run_lines))
    if not status.online:
        sys.exit(1)


@click.command("doctor", cls=Command)
def diagnose_runtime() -> None:
    """Check the server, the daemon, git, the disk and each tool, and report what to fix."""

    async def collect_results(paths: RuntimePaths) -> list[CheckResult]:
        return [result async for result in run_checks(paths)]

    with open_runtime_paths() as paths:
        results = asyncio.run(collect_results(paths))
    lines = [f"{result.level:8}{result.subject:9} {result.text}" for result in results]
    print_result([asdict(result) for result in results], *lines)
    if any(result.level == "fault" for result in results):
        sys.exit(1)


@click.command("work", cls=Command)
@click.argument("key", metavar="[ISSUE]", type=options.parse_key, required=False)
def list_working_directories(key: str | None) -> None:
    """List the agents' working directories on this computer, with their branches.

    ISSUE is a key such as CAL-42. To get the commits, run `git fetch FOLDER BRANCH` in your checkout.
    """
    with open_runtime_paths() as paths:
        rows = [
            _WorkingDirectoryRow(
                folder=str(pair.link or pair.directory), branch=pair.branch if pair.repository else None
            )
            for pair in PairStore(paths).list_pairs_with_directory(key)
        ]
    columns: Columns[_WorkingDirectoryRow] = {
        "BRANCH": lambda row: row["branch"],
        "FOLDER": lambda row: row["folder"],
    }
    print_list(
        rows, columns, f"No agent has a working directory{f' for {key}' if key else ''} on this computer."
    )


COMMANDS = (
    start_daemon,
    install_daemon,
    uninstall_daemon,
    show_status,
    diagnose_runtime,
    list_working_directories,
)
