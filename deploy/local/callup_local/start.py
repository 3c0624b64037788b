"""Runs the servers and the services of `callup start` until a signal arrives."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from callup_chassis.observability.host_resources import describe_error_text
from callup_chassis.observability.logs import print_error
from callup_local import credentials, environment
from callup_local.credentials import OWNER_TOKEN, STORED_TOKEN_VARIABLE, Credentials, OwnerGrant
from callup_local.data_directory import HOST, DataDirectory, lock_data_directory
from callup_local.errors import StackError
from callup_local.processes import kill_orphaned_processes, run_concurrently
from callup_local.servers import Servers
from callup_local.services import Services
from callup_local.supervision import supervise_process
from callup_runtime.files import write_private_file
lazy from callup_local.welcome import WelcomeFlow

_DEFAULT_PORT = 8000


@dataclass(frozen=True)
class NetworkLayout:
    replicas: int = 1
    """Processes of each service."""
    listen: str = HOST
    """The address of the API and the gateway. All else stays on loopback."""
    gateway_port: int | None = None
    public_url: str | None = None
    """The URL of a proxy that sends `/v1/connect` to the gateway, and the rest to the API."""

    def build_variables(self) -> dict[str, str]:
        try:
            ip_address(self.listen)
        except ValueError:
            raise StackError(f"--listen takes an IP address, and {self.listen!r} is not one.") from None
        if self.public_url is None:
            if ip_address(self.listen).is_unspecified and "CALLUP_GATEWAY_URL" not in os.environ:
                raise StackError("Runtimes need a URL to connect to. Add --public-url.")
            return {}
        url = self.public_url.strip().rstrip("/")
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and not any(parts[2:]):
                gateway = f"{parts.scheme.replace('http', 'ws')}://{parts.netloc}"
                return {"CALLUP_PUBLIC_URL": parts.geturl(), "CALLUP_GATEWAY_URL": gateway}
        raise StackError("--public-url takes an address with no path, such as https://callup.example.com.")


def run_stack(
    directory: Path, port: int | None, *, welcome: bool = False, layout: NetworkLayout | None = None
) -> int:
    """Run a stack with its data in `directory` until SIGINT, SIGTERM or SIGHUP. Call it from the main thread.

    `port` is the API's. None means the stored port, initially 8000, or a free one if that is in use.
    `welcome` (`callup start --welcome`, which `make run` calls) also connects this computer, creates agents
    for its tools and signs the CLI in.

    It prints progress and one-line errors, and returns the exit status: 0 after a signal, 1
    after an error. Importing this module needs the `server` extra.
    """
    try:
        with lock_data_directory(directory) as data_directory:
            try:
                _run_in_directory(data_directory, port, welcome, layout or NetworkLayout())
            finally:
                # A second signal interrupts the graceful shutdown.
                asyncio.run(kill_orphaned_processes(data_directory))
    except (StackError, OSError) as error:
        exhausted_resource = describe_error_text(str(error)) if isinstance(error, OSError) else None
        message = f"Cannot start in {directory}. {exhausted_resource}" if exhausted_resource else error
        print_error(f"Error: {message}")
        return 1
    except KeyboardInterrupt:
        pass
    return 0


def _run_in_directory(
    data_directory: DataDirectory, port: int | None, welcome: bool, layout: NetworkLayout
) -> None:
    variables = environment.filter_variables(os.environ) | layout.build_variables()
    asyncio.run(kill_orphaned_processes(data_directory))
    if layout.gateway_port:
        data_directory.reserve_port("runtime-gateway", layout.gateway_port, "--gateway-port")
    if port is None:
        data_directory.allocate_port("comments", default_port=_DEFAULT_PORT)
    else:
        data_directory.reserve_port("comments", port)
    # Scripts wait for this file to exist, as the signal that the stack is ready.
    credentials.remove_file(data_directory)
    servers = Servers(data_directory, variables)
    services = Services(data_directory, variables | servers.env, layout.replicas, layout.listen)
    environment.save_variables(data_directory.path, services.env)
    with suppress(asyncio.CancelledError):
        asyncio.run(_serve_until_signal(servers, services, welcome))


async def _serve_until_signal(servers: Servers, services: Services, welcome: bool) -> None:
    task, data_directory = asyncio.current_task(), services.data_directory
    assert task
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup, a hang-up stays ignored.
        if signal_number != signal.SIGHUP or signal.getsignal(signal_number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
    print(f"Starting Callup in {data_directory.path}", flush=True)
    async with AsyncExitStack() as exit_stack:
        await exit_stack.enter_async_context(servers.run_processes())
        login = await _prepare_credentials(servers, services)
        await exit_stack.enter_async_context(services.run_processes())
        write_private_file(data_directory.path / credentials.FILE, login.model_dump_json(indent=2) + "\n")
        print(f"Callup is ready at {login.url}. Ctrl-C stops it.", flush=True)
        print(f"The owner's token is in {data_directory.path / credentials.FILE}", flush=True)
        tasks = [supervise_process(child) for child in (*servers.children, *services.children.values())]
        if welcome:
            welcome_flow = WelcomeFlow(data_directory, login)
            exit_stack.push_async_callback(welcome_flow.runtime.stop)
            tasks.append(welcome_flow.run())
        await run_concurrently(tasks)


async def _prepare_credentials(servers: Servers, services: Services) -> Credentials:
    data_directory = services.data_directory
    token = data_directory.get_secret(OWNER_TOKEN) or ""
    name = os.environ.get("USER") or "Owner"
    output = await services.run_bootstrap("owner", f"--name={name}", env={STORED_TOKEN_VARIABLE: token})
    grant = OwnerGrant.model_validate_json(output.splitlines()[-1])
    if grant.token:
        token = grant.token
        data_directory.set_secret(OWNER_TOKEN, token)
    if servers.kafka:
        await servers.kafka.authorize_reader(services.settings)
    reader = servers.kafka.reader if servers.kafka else credentials.read_reader_account(os.environ)
    return Credentials(
        workspace_id=grant.workspace_id,
        member_id=grant.member_id,
        token=token,
        url=services.url,
        kafka=credentials.build_reader_arguments(services.settings, reader),
    )
