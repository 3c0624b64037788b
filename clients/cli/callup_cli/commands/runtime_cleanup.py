"""`callup runtime clean`: lists and removes the working directories that automatic clean-up keeps."""

from datetime import UTC, datetime
lazy import asyncio

import click

from callup_cli.commands.daemon import open_runtime_paths
from callup_cli.terminal import print_stderr
from callup_cli.ui import inputs, options
from callup_cli.ui.output import Columns, Command, format_table, format_time, print_result
lazy from callup_runtime.workdirs.cleanup import (
    UnusedDirectory,
    list_unused_directories,
    remove_unused_directory,
)
lazy from callup_runtime.workdirs.pairs import PairStore

_COLUMNS: Columns[UnusedDirectory] = {
    "DIRECTORY": lambda unused: unused.directory,
    "SIZE": lambda unused: _format_size(unused.size_bytes),
    "LAST USED": lambda unused: format_time(datetime.fromtimestamp(unused.last_used, UTC)),
    "ONLY HERE": lambda unused: "; ".join(unused.contents),
}


@click.command("clean", cls=Command)
@click.argument("key", metavar="[ISSUE]", type=options.parse_key, required=False)
@click.option(
    "--days",
    type=click.FloatRange(min=0),
    help="Only directories unused for this many days. The default is `keep_days`, or 0 with an ISSUE.",
)
@options.yes_flag
def clean_directories(key: str | None, days: float | None, yes: bool) -> None:
    """List unused working directories with their sizes, and remove them if you confirm.

    A directory in which a run is executing is never listed or removed.
    """
    with open_runtime_paths() as paths, asyncio.Runner() as runner:
        if days is None:
            days = 0 if key else paths.load_settings().keep_days
        pairs = PairStore(paths)
        directories = runner.run(list_unused_directories(pairs, days, key))
        print_result(
            [unused.model_dump(mode="json") for unused in directories], *format_table(directories, _COLUMNS)
        )
        if not directories:
            print_stderr(f"No working directory has been unused for {days:g} days. `--days 0` lists all.")
            return
        total_size = _format_size(sum(unused.size_bytes for unused in directories))
        if not (yes or inputs.is_interactive()):
            print_stderr(f"To remove them and free {total_size}, add --yes.")
            return
        inputs.require_confirmation(f"Remove them, with all their contents ({total_size})?", yes)
        removed_count = 0
        for unused in directories:
            if runner.run(remove_unused_directory(pairs, unused)):
                removed_count += 1
            else:
                print_stderr(f"Kept {unused.directory}: a run has used it since it was listed.")
        print_stderr(f"Removed {removed_count} of {len(directories)}.")


def _format_size(size_bytes: int) -> str:
    for unit, factor in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size_bytes >= factor:
            return f"{size_bytes / factor:.1f} {unit}"
    return f"{size_bytes} B"
