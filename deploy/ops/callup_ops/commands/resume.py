"""`callup ops resume`, `revoke` and `cancel`: the credentials and runs that a restore has paused."""

from collections.abc import Sequence
from pathlib import Path

import click

from callup_cli.errors import NotFoundError, UnavailableError
from callup_cli.terminal import print_stderr
from callup_cli.ui import inputs
from callup_cli.ui.output import (
    Columns,
    Command,
    format_count,
    format_section,
    format_table,
    format_time,
    print_result,
)
from callup_ops.commands.execution import directory_option, run_operation
lazy from callup_comments.operator import Operator
lazy from callup_ops.resume import (
    PausedCredential,
    PausedRun,
    cancel_runs,
    list_paused_credentials,
    list_paused_runs,
    load_paused_directories,
    remove_paused_member,
    resume_workspaces,
    revoke_credentials,
    wait_for_pipeline,
)

_CREDENTIAL_COLUMNS: Columns[PausedCredential] = {
    "ID": lambda credential: credential.id,
    "KIND": lambda credential: credential.kind,
    "NAME": lambda credential: credential.name,
    "HOLDER": lambda credential: credential.holder,
    "HOLDER ID": lambda credential: credential.holder_id,
    "WORKSPACE": lambda credential: credential.workspace,
    "CREATED": lambda credential: format_time(credential.created_at),
}
_RUN_COLUMNS: Columns[PausedRun] = {
    "ID": lambda run: run.id,
    "ISSUE": lambda run: run.issue,
    "AGENT": lambda run: run.agent,
    "STATE": lambda run: run.state,
    "WORKSPACE": lambda run: run.workspace,
    "CREATED": lambda run: format_time(run.created_at),
}
_PIPELINE_NOT_DRAINED = "The services have not processed the backup's records in flight, which may add runs."


@click.command("resume", cls=Command)
@directory_option
@click.option("--yes", is_flag=True, help="Resume without asking.")
def resume_paused(directory: Path | None, yes: bool) -> None:
    """List the credentials and runs that a restore has paused, then let them work again."""

    async def collect_paused(operator: Operator) -> bool:

        if not await load_paused_directories(operator):
            return False
        if not await wait_for_pipeline(operator):
            print_stderr(f"Warning: {_PIPELINE_NOT_DRAINED} Start them for a complete list.")
        credentials.extend(await list_paused_credentials(operator))
        runs.extend(await list_paused_runs(operator))
        return True

    credentials: list[PausedCredential] = []
    runs: list[PausedRun] = []
    if not run_operation(directory, collect_paused):
        print_result({"credentials": [], "runs": []}, "Nothing is paused.")
        return
    print_result(
        {"credentials": _serialize_models(credentials), "runs": _serialize_models(runs)},
        f"Paused since the restore: {format_count(len(credentials), 'credential')} "
        f"and {format_count(len(runs), 'run')}.",
        *format_section("Credentials that will work again", format_table(credentials, _CREDENTIAL_COLUMNS)),
        *format_section("Runs that will start", format_table(runs, _RUN_COLUMNS)),
        "",
    )
    inputs.require_confirmation(
        "To exclude some, first run `callup ops revoke` or `callup ops cancel`. Resume these?", yes
    )
    run_operation(directory, resume_workspaces)
    print_stderr("Resumed. Runtimes reconnect within 20 seconds.")


@click.command("revoke", cls=Command)
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "select_all", is_flag=True, help="Revoke every paused credential.")
@click.option(
    "--member", "member_id", metavar="ID", help="Remove this member, with all of their credentials."
)
@directory_option
def revoke_paused(
    ids: tuple[str, ...], select_all: bool, member_id: str | None, directory: Path | None
) -> None:
    """Revoke credentials that a restore has paused. `callup ops resume` lists their ids."""
    if [bool(ids), select_all, member_id is not None].count(True) != 1:
        raise click.UsageError("Give either credential ids, --all, or --member.")

    async def remove_member(operator: Operator) -> str:
        return await remove_paused_member(operator, (member_id or "").strip().lower())

    async def revoke_selected(operator: Operator) -> list[PausedCredential]:
        selected = _select_by_ids(await list_paused_credentials(operator), ids, "credential")
        await revoke_credentials(operator, selected)
        return selected

    if member_id is not None:
        name = run_operation(directory, remove_member)
        print_result({"member_id": member_id, "name": name}, f"Removed {name}.")
    else:
        revoked = run_operation(directory, revoke_selected)
        print_result(_serialize_models(revoked), f"Revoked {format_count(len(revoked), 'credential')}.")


@click.command("cancel", cls=Command)
@click.argument("ids", metavar="[RUN]...", nargs=-1)
@click.option("--all", "select_all", is_flag=True, help="Cancel every paused run.")
@directory_option
def cancel_paused(ids: tuple[str, ...], select_all: bool, directory: Path | None) -> None:
    """Cancel runs that a restore has paused. `callup ops resume` lists their ids."""
    if bool(ids) == select_all:
        raise click.UsageError("Give either run ids or --all.")

    async def cancel_selected(operator: Operator) -> list[PausedRun]:
        if select_all and not await wait_for_pipeline(operator):
            raise UnavailableError(f"{_PIPELINE_NOT_DRAINED} Start them, then run this command again.")
        selected = _select_by_ids(await list_paused_runs(operator), ids, "run")
        await cancel_runs(operator, selected)
        return selected

    cancelled = run_operation(directory, cancel_selected)
    print_result(_serialize_models(cancelled), f"Cancelled {format_count(len(cancelled), 'run')}.")


def _select_by_ids[T: (PausedCredential, PausedRun)](
    items: list[T], ids: Sequence[str], noun: str
) -> list[T]:
    """The items with these `ids`, or all if `ids` is empty. One unknown id fails the whole selection."""
    requested_ids = {item_id.strip().lower() for item_id in ids}
    if unknown_ids := sorted(requested_ids - {item.id for item in items}):
        raise NotFoundError(f"No paused {noun} has the id {unknown_ids[0]!r}. Nothing was changed.")
    return [item for item in items if not ids or item.id in requested_ids]


def _serialize_models(items: Sequence[PausedCredential | PausedRun]) -> list[object]:
    return [item.model_dump(mode="json") for item in items]


COMMANDS = (resume_paused, revoke_paused, cancel_paused)
