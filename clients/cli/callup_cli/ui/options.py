"""The parameter types, arguments and options that several commands share."""

import re
import unicodedata
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, get_args, override

import click

from callup_cli.errors import InvalidInputError

DEFAULT_LIMIT = 100
FILE_OR_STDIO = click.Path(dir_okay=False, allow_dash=True)
DIRECTORY = click.Path(file_okay=False, path_type=Path)

type Callback = Callable[..., None]
type Decorator = Callable[[Callback], Callback]


class LiteralChoice(click.Choice[Any]):
    """A value of a `Literal` type. It is case-insensitive, and a hyphen or a space means an underscore."""

    def __init__(self, literal: object) -> None:
        super().__init__(get_args(getattr(literal, "__value__", literal)))

    @override
    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return re.sub(r"[\s-]+", "_", str(choice).strip().lower())


def parse_key(text: str) -> str:
    """Normalize a pasted id or issue key. The result is safe as a segment of a URL path."""
    key = re.sub("[\u2010-\u2015\u2212]", "-", unicodedata.normalize("NFKC", text)).strip()
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", key):
        raise InvalidInputError(f"{text[:100]!r} is neither an id nor an issue key.")
    return key


def parse_optional_limit(text: str) -> int | None:
    """Parse a whole number, with optional thousands separators, or `none`."""
    if text.strip().lower() == "none":
        return None
    if not re.fullmatch(r"\d{1,18}|\d{1,3}([,_]\d{3}){1,5}", text.strip()):
        raise InvalidInputError(f"{text!r} is neither a whole number nor `none`.")
    return int(text.replace(",", ""))


def combine_decorators(*decorators: Decorator) -> Decorator:
    def apply_decorators(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return apply_decorators


def add_text_options(name: str, help_text: str) -> Decorator:
    """Add `--NAME` and `--NAME-file`, the two arguments of `inputs.resolve_text`."""
    return combine_decorators(
        click.option(f"--{name}", help=help_text),
        click.option(
            f"--{name}-file", type=FILE_OR_STDIO, help=f"Read the {name} from a file. `-` is standard input."
        ),
    )


def add_limit_options(default_limit: int = DEFAULT_LIMIT) -> Decorator:
    """Add `--limit` and `--all`. The callback receives only `limit`, which is `None` for `--all`."""

    def wrap_callback(callback: Callback) -> Callback:
        @click.option(
            "--limit",
            type=click.IntRange(1),
            metavar="N",
            default=default_limit,
            help=f"At most N ({default_limit}).",
        )
        @click.option("--all", "select_all", is_flag=True, help="No limit.")
        @wraps(callback)
        def call_with_limit(limit: int, select_all: bool, **parameters: object) -> None:
            callback(limit=None if select_all else limit, **parameters)

        return call_with_limit

    return wrap_callback


text_or_file = combine_decorators(
    click.argument("text", metavar="[TEXT]", required=False),
    click.option("--file", type=FILE_OR_STDIO, help="Read the text from a file. `-` is standard input."),
)
yes_flag = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
new_name_option = click.option("--name", "new_name", metavar="NAME", help="A new name.")
archived_flag = click.option("--archived", is_flag=True, help="List the archived ones.")
preview_flag = click.option(
    "--preview", is_flag=True, help="Change nothing, and show which agents would start."
)
follow_flag = click.option(
    "-f", "--follow", is_flag=True, help="Then follow the issue until its runs finish."
)
