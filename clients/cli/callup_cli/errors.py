"""The errors of a command. Each prints one message on standard error and has its own exit code.

The class docstrings are the manual's table of exit codes.
"""

import click

from callup_cli.terminal import escape_control_characters

INTERRUPTED_EXIT_CODE = 130


class CliError(click.ClickException):
    """An error that has no other code."""

    code: str | None = None
    """The `code` of the server's problem document, if it sent one."""

    def __init__(self, message: str) -> None:
        super().__init__(escape_control_characters(message))


class InvalidInputError(CliError):
    """The command line or its input is invalid, or exceeds a limit."""

    exit_code = 2


class PermissionDeniedError(CliError):
    """You are not signed in, or lack the permission."""

    exit_code = 3


class NotFoundError(CliError):
    """The issue, agent, run or other resource does not exist."""

    exit_code = 4


class ConflictError(CliError):
    """The request conflicts with the current state, such as a name that is in use."""

    exit_code = 5


class UnavailableError(CliError):
    """The server was unreachable or overloaded until the retry timeout."""

    exit_code = 6


class PartialBatchError(CliError):
    """Some issues of a batch could not be changed. The others were."""

    exit_code = 7


class RunFailedError(CliError):
    """The followed run failed or was cancelled."""

    exit_code = 8
