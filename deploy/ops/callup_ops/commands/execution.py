"""Connects an operator's command to Kafka and MongoDB, and converts the servers' errors."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import click
lazy from pydantic import SecretStr

from callup_cli.errors import InvalidInputError, UnavailableError
from callup_cli.ui.options import DIRECTORY
from callup_local.errors import StackError
lazy from callup_chassis.errors import ConfigurationError, TransientError
lazy from callup_chassis.http.problems import ProblemError
lazy from callup_chassis.observability import logs
lazy from callup_chassis.settings import Settings, load_settings
lazy from callup_comments.operator import Operator, open_operator
lazy from callup_local.data_directory import lock_data_directory
lazy from callup_local.environment import filter_variables, load_variables, parse_settings
lazy from callup_local.servers import Servers
lazy from callup_local.services import Services
lazy from callup_ops.install import connect_and_set_up

directory_option = click.option(
    "--dir", "directory", type=DIRECTORY, help="The data directory of a local stack."
)


@contextmanager
def translate_server_errors(directory: Path | None) -> Iterator[None]:
    """Convert the errors of the services and of the local stack to a `CliError` with an exit code."""
    try:
        yield
    except (ConfigurationError, ProblemError, StackError) as error:
        message = str(error)
        if directory is None and not os.environ.keys() & {"CALLUP_KAFKA_SERVERS", "CALLUP_MONGO_URL"}:
            message += " For a local stack, give its data directory, which after `make run` is: --dir .callup"
        raise InvalidInputError(message) from None
    except TransientError as error:
        raise UnavailableError(str(error)) from None


def load_operator_settings(directory: Path | None) -> Settings:
    """Return the settings of the local stack in `directory`, or else those of the environment."""
    if directory is None:
        return load_settings()
    variables = load_variables(directory)
    # The stored retention may have changed since the stack started. Only this process may override it.
    variables.pop("CALLUP_LOG_DAYS", None)
    return parse_settings(variables)


def run_operation[T](
    directory: Path | None,
    operation: Callable[[Operator], Awaitable[T]],
    *,
    set_up: bool = False,
    start_servers: bool = False,
) -> T:
    """Run `operation` on the servers of the stack in `directory`, or else on those that `CALLUP_*` names.

    With `set_up`, the servers are set up and their data is migrated first. With `start_servers`, the stack
    in `directory` must be stopped, and its Kafka and MongoDB run for the duration of `operation`.
    """
    connect = connect_and_set_up if set_up else open_operator

    async def connect_and_run(settings: Settings) -> T:
        async with connect(settings) as operator:
            return await operation(operator)

    # The services log to standard output, which a command reserves for its result.
    with translate_server_errors(directory), redirect_stdout(sys.stderr):
        logs.configure_logging("operator", "error")
        settings = load_operator_settings(directory)
        if directory and start_servers:
            return run_on_stopped_stack(directory, connect_and_run)
        return asyncio.run(connect_and_run(settings))


def run_on_stopped_stack[T](directory: Path, operation: Callable[[Settings], Awaitable[T]]) -> T:
    """Run the Kafka and MongoDB of the stack in `directory`, but not its services, during `operation`."""

    async def run_with_servers(servers: Servers, settings: Settings) -> T:
        async with servers.run_processes():
            return await operation(settings)

    with lock_data_directory(directory) as data_directory:
        variables = filter_variables(os.environ)
        servers = Servers(data_directory, variables)
        settings = Services(data_directory, variables | servers.env).settings
        # CALLUP_SECRET_KEYS may be set only for this command. `callup start` then uses the stack's key.
        settings.secret_keys.append(SecretStr(data_directory.ensure_secret("services")))
        return asyncio.run(run_with_servers(servers, settings))
