"""A command's result on standard output: text, or JSON with `--output json`.

Control characters in all text are escaped, and no text is interpreted as markup.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any, override

import click
lazy from tabulate import tabulate

from callup_cli.terminal import escape_control_characters, print_stderr

type Columns[T] = Mapping[str, Callable[[T], object]]
"""Each column's header, and the function that computes its cell."""


class Command(click.Command):
    """A command that takes `--output`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(
            click.Option(
                ["-o", "--output"],
                type=click.Choice(["table", "json"], case_sensitive=False),
                expose_value=False,
                callback=lambda context, _, value: context.meta.update(output=value),
                help="The output format: text (the default), or JSON for scripts.",
            )
        )


class Group(click.Group):
    """A group whose commands take `--output`, and are listed in the order of their definition."""

    command_class = Command
    group_class = type

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wrap a long summary, which click would truncate."""
        rows = [
            (name, command.get_short_help_str(200))
            for name, command in self.commands.items()
            if not command.hidden
        ]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


def is_json_output() -> bool:
    return click.get_current_context().meta.get("output") == "json"


def print_result(data: object, *lines: str, streaming: bool = False) -> None:
    """Print `data` as JSON, or `lines` as text. With `streaming`, the JSON takes one line."""
    if is_json_output():
        click.echo(json.dumps(data, indent=None if streaming else 2))
    elif lines:
        click.echo(escape_control_characters("\n".join(lines)))


def print_list[T](
    items: Iterable[T],
    columns: Columns[T],
    empty_message: str,
    limit: int | None = None,
    *,
    serialize: Callable[[T], object] = lambda item: item,
) -> None:
    """Print at most `limit` items. `serialize` converts one to its JSON value."""
    fetched_items = list(islice(items, limit + 1 if limit else None))
    visible_items = fetched_items[:limit]
    print_result([serialize(item) for item in visible_items], *format_table(visible_items, columns))
    if len(fetched_items) > len(visible_items):
        print_stderr(f"These are the first {limit}. For more, give --limit N or --all.")
    elif not fetched_items and not is_json_output():
        print_stderr(empty_message)


def format_table[T](items: Sequence[T], columns: Columns[T]) -> list[str]:
    """Return no lines for JSON output, because computing a cell may take a request."""
    if not items or is_json_output():
        return []
    rows = [[format_cell(get_value(item)) for get_value in columns.values()] for item in items]
    return tabulate(rows, list(columns), tablefmt="plain", disable_numparse=True).split("\n")


def format_fields(fields: Mapping[str, object]) -> list[str]:
    """Return an aligned `label: value` line for each field that is not empty."""
    width = max(map(len, fields)) + 2
    return [
        f"{label + ':':{width}}{format_cell(value)}"
        for label, value in fields.items()
        if value not in (None, "", [])
    ]


def format_cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        value = ", ".join(value)
    return " ".join(escape_control_characters("" if value is None else str(value)).split()) or "-"


def quote_text(text: str) -> list[str]:
    """Prefix each line of user content with a bar, so that it cannot imitate the CLI's own output."""
    if not text.strip():
        return []
    return [f"  | {line}".rstrip(" ") for line in escape_control_characters(text).strip("\n").split("\n")]


def format_section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", f"{title}:", *lines] if lines else []


def truncate_text(text: str, max_length: int = 60) -> str:
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def format_time(timestamp: datetime | str | None) -> str | None:
    """Format in the local time zone. A naive `timestamp` is UTC."""
    if timestamp is None:
        return None
    parsed = datetime.fromisoformat(str(timestamp))
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).astimezone().strftime("%Y-%m-%d %H:%M")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
