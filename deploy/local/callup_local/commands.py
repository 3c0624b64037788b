"""`callup start` and `callup serve`. Their help works without the `server` extra."""

import importlib
from pathlib import Path

import click

from callup_cli.client.login import get_default_stack_directory
from callup_cli.ui.options import DIRECTORY
from callup_local.service_modules import SERVICE_MODULES
lazy from callup_local.start import NetworkLayout, run_stack

_PORT = click.IntRange(1, 65535)


@click.command("start")
@click.option(
    "--dir", "directory", type=DIRECTORY, help="Its data directory. By default, in your user data directory."
)
@click.option("--port", type=_PORT, metavar="PORT", help="The API's port. Initially 8000, if it is free.")
@click.option(
    "--welcome", is_flag=True, help="Also connect this computer, create its agents, and sign you in."
)
@click.option(
    "--replicas",
    type=click.IntRange(1, 16),
    metavar="N",
    default=1,
    help="Processes of each service, behind one address (1).",
)
@click.option(
    "--listen",
    metavar="ADDRESS",
    default="127.0.0.1",
    help="The API's and the gateway's IP address (127.0.0.1).",
)
@click.option("--gateway-port", type=_PORT, metavar="PORT", help="The runtime gateway's port.")
@click.option(
    "--public-url", metavar="URL", help="The URL of a proxy through which members and runtimes connect."
)
@click.pass_context
def start_stack(
    context: click.Context,
    /,
    directory: Path | None,
    port: int | None,
    welcome: bool,
    replicas: int,
    listen: str,
    gateway_port: int | None,
    public_url: str | None,
) -> None:
    """Run Kafka, MongoDB and the four services on this computer, until Ctrl-C.

    The first start creates a workspace and its owner. `callup login` then signs you in as that owner.
    """
    layout = NetworkLayout(replicas=replicas, listen=listen, gateway_port=gateway_port, public_url=public_url)
    context.exit(run_stack(directory or get_default_stack_directory(), port, welcome=welcome, layout=layout))


@click.command("serve")
@click.argument("service", type=click.Choice(list(SERVICE_MODULES)))
def run_service(service: str) -> None:
    """Run one replica of one service, configured by `CALLUP_*` variables."""
    importlib.import_module(f"{SERVICE_MODULES[service]}.__main__").main()
