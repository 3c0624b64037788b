"""Arguments and options with shell completion of names and issue keys."""

from collections.abc import Callable
from contextlib import closing
from typing import Literal

import click
from click.shell_completion import CompletionItem

from callup_cli.client import api
from callup_cli.client.lookup import LIST_PATHS, ResourceKind
from callup_cli.client.responses import IssueSummary, Named
from callup_cli.errors import CliError
from callup_cli.ui.options import Decorator, parse_key
from callup_cli.ui.output import format_cell

type CompletionKind = ResourceKind | Literal["mentionable", "issue"]
type Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def create_completer(kind: CompletionKind) -> Completer:
    def complete_prefix(context: click.Context, _: click.Parameter, prefix: str) -> list[CompletionItem]:
        try:
            # Click has already closed `context`, so its close callbacks do not run again.
            with context.scope(cleanup=False), closing(api.get_connection()) as connection:
                # Completion runs on a key press, so it cannot wait for a server or print an error.
                connection.retry_timeout = 0
                connection.set_timeouts(connect_seconds=1, read_seconds=2)
                candidates = _fetch_candidates(kind)
        except CliError:
            return []
        return [item for item in candidates if item.value.casefold().startswith(prefix.casefold())]

    return complete_prefix


def _fetch_candidates(kind: CompletionKind) -> list[CompletionItem]:
    if kind == "issue":
        issues = api.get_page(IssueSummary, "/v1/issues", limit=api.PAGE_SIZE)["items"]
        return [
            CompletionItem(format_cell(issue["key"]), help=format_cell(issue["title"])) for issue in issues
        ]
    path = "/v1/names" if kind == "mentionable" else LIST_PATHS[kind]
    resources = api.get_page(Named, path, limit=api.PAGE_SIZE)["items"]
    return [CompletionItem(format_cell(resource["name"])) for resource in resources]


def add_name_argument(kind: ResourceKind) -> Decorator:
    """Add the argument `name`: the resource on which the command acts."""
    return click.argument("name", metavar=kind.upper(), shell_complete=create_completer(kind))


def add_name_option(
    flag: str, *, kind: CompletionKind, help: str, multiple: bool = False, required: bool = False
) -> Decorator:
    """Add an option whose value is the name of a resource."""
    return click.option(
        flag,
        metavar="NAME" if kind == "mentionable" else kind.upper(),
        shell_complete=create_completer(kind),
        help=help,
        multiple=multiple,
        required=required,
    )


issue_argument = click.argument(
    "key", metavar="ISSUE", type=parse_key, shell_complete=create_completer("issue")
)
