"""Reads text, secrets and confirmations from an argument, a file, standard input or a prompt."""

import io
import json
import sys
from collections.abc import Iterable

import click

from callup_cli.errors import CliError, InvalidInputError
from callup_cli.terminal import escape_control_characters
from callup_contracts import limits

STDIN_PATH = "-"


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def read_bytes(path: str, limit: int, encoding_overhead: int = 0) -> bytes:
    """Read a file, or standard input for `-`. Reading stops one byte after `limit + encoding_overhead`."""
    if path == STDIN_PATH:
        meta = click.get_current_context().meta
        if meta.get("stdin_read") or sys.stdin is None:
            raise InvalidInputError(
                "Standard input can provide only one value, and is closed or already read."
            )
        meta["stdin_read"] = True
    try:
        with click.open_file(path, "rb") as file:
            content: bytes = file.read(limit + encoding_overhead + 1)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > limit + encoding_overhead:
        raise build_size_error(path, limit)
    return content


def read_text(path: str) -> str:
    """Decode a file, normalize its line endings, and strip its byte order mark and trailing newlines."""
    # UTF-32 with CRLF takes up to eight times the bytes of the stored text.
    content = read_bytes(path, limits.MAX_TEXT_BYTES, encoding_overhead=7 * limits.MAX_TEXT_BYTES + 4)
    source = describe_source(path)
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(
            f"{source} is not UTF-8 text, at line {line_number}. Save it as UTF-8."
        ) from None
    if "\0" in text:
        raise InvalidInputError(f"{source} contains NUL bytes, so it is not text.")
    text = io.StringIO(text, newline=None).read().rstrip("\n")
    # An empty file is more often a failed export than a request to erase the stored text.
    if not text.strip():
        raise InvalidInputError(f"{source} is empty.")
    if len(text.encode()) > limits.MAX_TEXT_BYTES:
        raise build_size_error(path, limits.MAX_TEXT_BYTES)
    return text


def describe_source(path: str) -> str:
    return "Standard input" if path == STDIN_PATH else path


def build_size_error(path: str, limit: int) -> InvalidInputError:
    size = f"{limit // limits.MIB} MiB" if limit >= limits.MIB else f"{limit // limits.KIB} KiB"
    return InvalidInputError(f"{describe_source(path)} is over the limit of {size}.")


def resolve_text(text: str | None, path: str | None) -> str | None:
    """Return `text`, or the content of the file at `path`. `-` as either means standard input."""
    if text is not None and path is not None:
        raise click.UsageError("Give the text or a file that contains it, not both.")
    if path is not None or text == STDIN_PATH:
        return read_text(path or STDIN_PATH)
    return text


def read_comment_body(text: str | None, path: str | None, initial_text: str = "") -> str:
    """As `resolve_text`. With neither argument, open an editor in a terminal, or read standard input."""
    body = resolve_text(text, path)
    if body is None:
        body = click.edit(initial_text, extension=".md") if is_interactive() else read_text(STDIN_PATH)
    if not body or not body.strip():
        raise InvalidInputError("The comment is empty, so nothing was sent.")
    return body.rstrip("\n")


def read_secret(label: str) -> str:
    """Use a hidden prompt in a terminal, and otherwise all of standard input."""
    if is_interactive():
        return str(click.prompt(escape_control_characters(label), hide_input=True, err=True))
    try:
        return read_text(STDIN_PATH)
    except InvalidInputError as error:
        raise InvalidInputError(f"{label} is expected on standard input. {error.message}") from None


def read_assignments(arguments: Iterable[str]) -> dict[str, str]:
    """Parse `NAME=VALUE` arguments. The value of a bare `NAME` is read as a secret, hidden from `ps`."""
    values = {}
    for argument in arguments:
        name, separator, value = argument.partition("=")
        values[name.strip()] = value if separator else read_secret(f"The value of {name}")
    return values


def require_confirmation(question: str, yes: bool, flag: str = "--yes") -> None:
    if yes:
        return
    if not is_interactive():
        raise InvalidInputError(f"{question} To confirm, add {flag}.")
    if not click.confirm(escape_control_characters(question), err=True):
        raise CliError("Nothing was changed.")
