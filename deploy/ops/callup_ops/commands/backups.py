"""`callup ops backup`, `restore` and `discard-secrets`."""

import asyncio
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import IO

import click

from callup_cli.errors import InvalidInputError
from callup_cli.terminal import print_stderr
from callup_cli.ui import inputs
from callup_cli.ui.options import DIRECTORY
from callup_cli.ui.output import Columns, Command, format_count, format_table, print_result
from callup_ops.commands.execution import (
    directory_option,
    load_operator_settings,
    run_on_stopped_stack,
    run_operation,
    translate_server_errors,
)
from callup_runtime.files import open_atomic_writer
lazy from callup_chassis.observability import logs
lazy from callup_chassis.settings import load_settings
lazy from callup_comments.agents.secret_recovery import MissingSecrets, discard_unreadable_secrets
lazy from callup_comments.operator import Operator
lazy from callup_ops.backup import check_and_write_backup
lazy from callup_ops.key_files import read_keys
lazy from callup_ops.replicas import require_stopped_services
lazy from callup_ops.restore import restore_backup

_MISSING_SECRET_COLUMNS: Columns[MissingSecrets] = {
    "AGENT": lambda missing: missing.agent_name,
    "OWNER": lambda missing: missing.owner_name,
    "WORKSPACE": lambda missing: missing.workspace_id,
    "SECRETS TO ENTER AGAIN": lambda missing: list(missing.names),
}


@click.command("backup", cls=Command)
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
@directory_option
def create_backup(file: str, directory: Path | None) -> None:
    """Write a point-in-time backup to FILE, or with `-` to standard output. Callup can keep running.

    FILE gets mode 0600, and is replaced only by a complete backup.
    """
    with translate_server_errors(directory), _open_output_file(file) as target:
        result = asyncio.run(check_and_write_backup(load_operator_settings(directory), target))
    lines = [f"Saved {format_count(result.document_count, 'document')}. Keep the backup private."]
    if result.key_ids:
        location = _locate_stack_key(directory) if directory else "CALLUP_SECRET_KEYS"
        lines.append(
            f"Its agents' secrets need the key with id {' or '.join(result.key_ids)}. "
            f"Keep a copy of {location} apart from it."
        )
    if file == "-":
        print_stderr("\n".join(lines))
    else:
        print_result({"documents": result.document_count, "key_ids": result.key_ids}, *lines)


@click.command("restore", cls=Command)
@click.argument("file", type=click.File("rb"))
@click.option(
    "--dir", "directory", type=DIRECTORY, help="Create a local stack here, for `callup start --dir`."
)
@click.option(
    "--key-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The backup's key, if it is not in CALLUP_SECRET_KEYS: a stack.json, a .env file, or the bare key.",
)
def restore_from_backup(file: IO[bytes], directory: Path | None, key_file: Path | None) -> None:
    """Load a backup into empty databases, beside an empty Kafka, and migrate it.

    Its credentials and unfinished runs stay paused until `callup ops resume`.
    """
    with translate_server_errors(directory), redirect_stdout(sys.stderr):
        logs.configure_logging("operator", "critical")
        backup_keys = read_keys(key_file) if key_file else []
        if directory:
            result = run_on_stopped_stack(
                directory, lambda settings: restore_backup(settings, file, backup_keys)
            )
        else:
            result = asyncio.run(restore_backup(load_settings(), file, backup_keys))
    lines = [f"Restored {format_count(result.document_count, 'document')}."]
    if result.missing_secrets:
        lines += [
            f"Some secrets are missing. The backup needs the key with id {' or '.join(result.key_ids)}: "
            "restore again with --key-file, or enter these again.",
            *format_table(result.missing_secrets, _MISSING_SECRET_COLUMNS),
        ]
    lines.append(
        "Its credentials and unfinished runs are paused. Start Callup, then run `callup ops resume`."
    )
    summary = {
        "documents": result.document_count,
        "key_ids": result.key_ids,
        "missing_secrets": _serialize_models(result.missing_secrets),
    }
    print_result(summary, *lines)


@click.command("discard-secrets", cls=Command)
@directory_option
@click.option("--yes", is_flag=True, help="Discard without asking.")
def discard_secrets(directory: Path | None, yes: bool) -> None:
    """After losing the key: discard the secrets that it encrypted, and list them. Stop the services first."""

    async def discard_unreadable(operator: Operator) -> list[MissingSecrets]:
        await require_stopped_services(
            operator.service.settings, "Running replicas still use the stored secrets."
        )
        return await discard_unreadable_secrets(operator.service)

    inputs.require_confirmation(
        "Permanently discard the agents' secrets that no key in CALLUP_SECRET_KEYS decrypts?", yes
    )
    missing_secrets = run_operation(directory, discard_unreadable, start_servers=True)
    lines = format_table(missing_secrets, _MISSING_SECRET_COLUMNS) or ["No secret is missing."]
    print_result(_serialize_models(missing_secrets), *lines)


@contextmanager
def _open_output_file(file: str) -> Iterator[IO[bytes]]:
    """A private temporary file that is renamed to `file` on success, or standard output for `-`."""
    if file == "-":
        if sys.stdout.isatty():
            raise InvalidInputError("A backup is not for a terminal. Name a file, or pipe standard output.")
        # A shell's redirection creates the file with the user's umask.
        with suppress(OSError):
            if stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
                os.fchmod(sys.stdout.fileno(), 0o600)
        yield sys.stdout.buffer
        return
    path = Path(file)
    if not path.parent.is_dir():
        raise InvalidInputError(f"There is no directory {path.parent}.")
    with open_atomic_writer(path) as temporary_file:
        yield temporary_file


def _locate_stack_key(directory: Path) -> str:
    """The file that holds the key of the local stack in `directory`."""
    stack_file, environment_file = directory / "stack.json", directory / "environment.json"
    return str(stack_file if read_keys(stack_file)[0] in read_keys(environment_file) else environment_file)


def _serialize_models(missing_secrets: Sequence[MissingSecrets]) -> list[object]:
    return [missing.model_dump(mode="json") for missing in missing_secrets]


COMMANDS = (create_backup, restore_from_backup, discard_secrets)
