"""A TCP load balancer for a service's replicas: round robin over those that are ready."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from callup_local.data_directory import HOST
from callup_local.launcher import raise_open_file_limit

_PROBE_INTERVAL_SECONDS = 0.4
"""Less than the one second for which a stopping replica continues to serve."""


class Balancer:
    """It copies bytes without parsing them, so it also carries event streams and WebSockets."""

    def __init__(
        self, host: str, port: int, replica_ports: list[int], is_ready: Callable[[int], Awaitable[bool]]
    ) -> None:
        self._address = host, port
        self.writers: set[asyncio.StreamWriter] = set()
        self._readiness = dict.fromkeys(replica_ports, False)
        self._is_ready = is_ready
        self._connection_counter = itertools.count()

    @asynccontextmanager
    async def serve_connections(self) -> AsyncIterator[None]:
        raise_open_file_limit()
        server = await asyncio.start_server(self._proxy_connection, *self._address, backlog=4096)
        pollers = [asyncio.create_task(self._poll_readiness(port)) for port in self._readiness]
        try:
            yield
        finally:
            server.close()
            self.drop_connections()
            for poller in pollers:
                poller.cancel()
            await asyncio.wait(pollers)

    def drop_connections(self) -> None:
        for writer in self.writers:
            writer.transport.abort()

    async def _poll_readiness(self, port: int) -> None:
        while True:
            self._readiness[port] = await self._is_ready(port)
            await asyncio.sleep(_PROBE_INTERVAL_SECONDS)

    def _order_ports(self) -> list[int]:
        """Unready replicas come last as a fallback, because their last probe may be stale."""
        ready = [port for port, is_ready in self._readiness.items() if is_ready]
        offset = next(self._connection_counter) % (len(ready) or 1)
        return [*ready[offset:], *ready[:offset], *(port for port in self._readiness if port not in ready)]

    async def _proxy_connection(
        self, client_reader: asyncio.StreamReader, client_writer: asyncio.StreamWriter
    ) -> None:
        for port in self._order_ports():
            try:
                replica_reader, replica_writer = await asyncio.open_connection(HOST, port)
            except OSError:
                continue
            self.writers |= {client_writer, replica_writer}
            await asyncio.gather(
                _copy_stream(client_reader, replica_writer), _copy_stream(replica_reader, client_writer)
            )
            self.writers -= {client_writer, replica_writer}
            return
        client_writer.close()


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while (data := await reader.read(2**16)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
    writer.close()
