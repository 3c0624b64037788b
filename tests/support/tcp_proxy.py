"""A TCP proxy on loopback that simulates a network outage."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress


class TcpProxy:
    def __init__(self, upstream_port):
        self.url = None
        self._upstream_port = upstream_port
        self._is_blocked = False
        self._writers = set()

    @asynccontextmanager
    async def listen(self):
        async with await asyncio.start_server(self._forward_connection, "127.0.0.1", 0) as server:
            self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            yield self
            self._abort_connections()

    @contextmanager
    def block_connections(self):
        """Abort the open connections, and each new one until the block ends."""
        self._is_blocked = True
        self._abort_connections()
        yield
        self._is_blocked = False

    def _abort_connections(self):
        while self._writers:
            self._writers.pop().transport.abort()

    async def _forward_connection(self, client_reader, client_writer):
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", self._upstream_port)
        self._writers |= {client_writer, upstream_writer}
        if self._is_blocked:
            self._abort_connections()
        await asyncio.gather(
            _copy_stream(client_reader, upstream_writer), _copy_stream(upstream_reader, client_writer)
        )


async def _copy_stream(reader, writer):
    with suppress(ConnectionError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()
