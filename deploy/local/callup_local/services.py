"""Runs the four services, with one process for each replica."""

import math
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from ipaddress import ip_address
from typing import Self

import aiohttp

from callup_local import environment
from callup_local.balancer import Balancer
from callup_local.data_directory import HOST, DataDirectory
from callup_local.processes import ChildProcess, run_concurrently
from callup_local.service_modules import SERVICE_MODULES

_PUBLIC_SERVICES = ("comments", "runtime-gateway")
# -P: no file in the working directory can shadow a module.
PYTHON_MODULE_COMMAND = (sys.executable, "-P", "-m")


class Services:
    def __init__(
        self, data_directory: DataDirectory, env: Mapping[str, str], replicas: int = 1, listen: str = HOST
    ) -> None:
        """`env` names the servers, and may have any other setting. Only public services bind to `listen`."""
        self.data_directory, self._listen, self._metrics_port_offset = data_directory, listen, 0
        self.ports = {name: data_directory.allocate_port(name) for name in SERVICE_MODULES}
        """Each service's one address: its replica's, or with more than one a balancer's."""
        self.url = f"http://{_format_address(listen, self.ports['comments'])}"
        self.env = {
            "CALLUP_SECRET_KEYS": data_directory.ensure_secret("services"),
            "CALLUP_PARTITIONS": "4",
            "CALLUP_PUBLIC_URL": self.url,
            "CALLUP_GATEWAY_URL": f"ws://{_format_address(listen, self.ports['runtime-gateway'])}",
            **env,
            "CALLUP_HOST": HOST,
            "CALLUP_ROUTER_URL": f"http://{HOST}:{self.ports['router']}",
            "CALLUP_SCHEDULER_URL": f"http://{HOST}:{self.ports['scheduler']}",
        }
        self.settings = environment.parse_settings(self.env)
        self.balancers: dict[str, Balancer] = {}
        self.replicas = {name: self._create_replicas(name, replicas) for name in SERVICE_MODULES}
        self.children = {
            child.name: child for service_replicas in self.replicas.values() for child in service_replicas
        }

    def build_command(self, name: str) -> list[str]:
        return [*PYTHON_MODULE_COMMAND, SERVICE_MODULES[name]]

    async def run_bootstrap(self, *arguments: str, env: Mapping[str, str] | None = None) -> str:
        """Run `callup_ops.bootstrap` in a child process, and return its standard output."""
        command = [*PYTHON_MODULE_COMMAND, "callup_ops.bootstrap", *arguments]
        with tempfile.TemporaryFile("w+", encoding="utf-8", dir=self.data_directory.path) as output:
            child = ChildProcess("operator", command, self.data_directory, {**self.env, **(env or {})})
            # A migration's duration grows with the data.
            await child.run(output.fileno(), timeout_seconds=math.inf)
            output.seek(0)
            return output.read()

    @asynccontextmanager
    async def run_processes(self) -> AsyncIterator[Self]:
        """Yield once every replica is ready. `run_bootstrap` must have created the topics."""
        async with AsyncExitStack() as exit_stack:
            for balancer in self.balancers.values():
                await exit_stack.enter_async_context(balancer.serve_connections())
            try:
                await run_concurrently(child.start() for child in self.children.values())
                yield self
            finally:
                await run_concurrently(child.stop() for child in self.children.values())

    def _create_replicas(self, name: str, count: int) -> list[ChildProcess]:
        host = self._listen if name in _PUBLIC_SERVICES else HOST
        if count == 1:
            return [self._create_replica(name, name, 0, host)]
        labels = [f"{name}-{number}" for number in range(1, count + 1)]
        ports = [self.data_directory.allocate_port(label) for label in labels]
        self.balancers[name] = Balancer(host, self.ports[name], ports, partial(_is_ready, HOST))
        return [self._create_replica(name, label, index, HOST) for index, label in enumerate(labels)]

    def _create_replica(self, name: str, label: str, index: int, host: str) -> ChildProcess:
        port = self.data_directory.allocate_port(label)
        # Two stacks may share external servers, and no two live replicas may share an id.
        instance = f"{name}-{self.data_directory.ensure_secret('instance')[:8]}-{index}"
        env = {**self.env, "CALLUP_HOST": host, "CALLUP_PORT": str(port), "CALLUP_INSTANCE_ID": instance}
        # By default glibc keeps freed memory in a separate arena for each of Motor's threads.
        env["MALLOC_ARENA_MAX"] = "1"
        if first_metrics_port := self.env.get("CALLUP_METRICS_PORT"):
            env["CALLUP_METRICS_PORT"] = str(int(first_metrics_port) + self._metrics_port_offset)
            self._metrics_port_offset += 1
        return ChildProcess(
            label, self.build_command(name), self.data_directory, env, probe=partial(_is_ready, host, port)
        )


def _format_address(host: str, port: int) -> str:
    """Return the address at which a local client reaches a listener on `host` and `port`."""
    address = ip_address(host)
    if address.version == 6:
        return f"[{'::1' if address.is_unspecified else address}]:{port}"
    return f"{HOST if address.is_unspecified else address}:{port}"


async def _is_ready(host: str, port: int) -> bool:
    try:
        async with aiohttp.request(
            "GET", f"http://{_format_address(host, port)}/readyz", timeout=aiohttp.ClientTimeout(total=2)
        ) as response:
            return response.ok
    except aiohttp.ClientError, TimeoutError:
        return False
