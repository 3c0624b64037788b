"""The four services as real processes, under a unique prefix for topics and databases."""

import secrets
from contextlib import AsyncExitStack, asynccontextmanager

from callup_local.data_directory import lock_data_directory
from callup_local.services import Services
from tests.support.servers import drop_topics_and_databases, run_servers


class Stack(Services):
    """Controls processes by name. A process that exits is not restarted, so that no crash is hidden.

    A name is `comments`, `router`, `scheduler` or `runtime-gateway`. With `dedicated_servers` it may also be
    `kafka-1`, `mongo-1` and so on.
    """

    def __init__(self, data_directory, servers, env, dedicated_servers, replicas=1):
        super().__init__(data_directory, {**servers.env, "CALLUP_PREFIX": generate_prefix(), **env}, replicas)
        self.servers = servers
        self._server_nodes = {child.name: child for child in servers.children} if dedicated_servers else {}

    def get_child(self, name):
        return (self.children | self._server_nodes)[name]

    def read_log(self, name):
        """The process's output, over all of its restarts."""
        child = self.get_child(name)
        return child.log_path.read_text(errors="replace")

    async def start(self, name):
        """Returns once the process is ready."""
        await self.get_child(name).start()

    async def stop(self, name):
        """Send SIGTERM, and return the exit status."""
        return await self.get_child(name).stop()

    async def kill(self, name):
        await self.get_child(name).kill()


def generate_prefix():
    return f"t{secrets.token_hex(5)}"


@asynccontextmanager
async def run_stack(directory, servers=None, *, size=1, env=None, replicas=1):
    """Run on `servers`, or without them on `size` dedicated nodes of each. `env` adds `CALLUP_*` settings."""
    dedicated_servers = servers is None
    async with AsyncExitStack() as exit_stack:
        data_directory = exit_stack.enter_context(lock_data_directory(directory))
        if dedicated_servers:
            servers = await exit_stack.enter_async_context(run_servers(directory / "servers", size=size))
        stack = Stack(data_directory, servers, env or {}, dedicated_servers, replicas)
        if not dedicated_servers:
            exit_stack.push_async_callback(drop_topics_and_databases, stack.settings)
        await stack.run_bootstrap("setup")
        yield await exit_stack.enter_async_context(stack.run_processes())
