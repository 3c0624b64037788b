"""Escaping of untrusted text for a terminal, and messages on standard error."""

import re

import click

# C0 except tab and line feed, DEL, C1, line separators, bidirectional controls, and lone surrogates.
CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Replace each control character in `text` with its escape sequence, such as `\\x1b`."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def print_stderr(text: str) -> None:
    click.echo(escape_control_characters(text), err=True)


def print_warnings(*warnings: str) -> None:
    for warning in warnings:
        print_stderr(f"Warning: {warning}")
