"""Authenticates runtimes, and tracks their open connections."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect

from callup_chassis.auth.tokens import authenticate_token, parse_bearer_token
from callup_chassis.directory_cache import DirectoryCache
from callup_chassis.errors import OverloadedError, TransientError
from callup_chassis.http.problems import ProblemError, build_bad_token_error, build_problem_response
from callup_chassis.service import Service
from callup_contracts.directory import Runtime
from callup_contracts.frames import CLOSE_REPLACED, CLOSE_REPLACED_REASON
from callup_gateway.connection import CLOSE_TRY_AGAIN, Connection
from callup_gateway.leases import LeaseManager

MAX_RUNTIMES = 20_000
_MAX_PREVIOUS_CONNECTIONS = 3
"""Per runtime, so that one token cannot accumulate connections that never send `hello`."""
_MONITOR_INTERVAL_SECONDS = 2


class ConnectionRegistry:
    def __init__(self, service: Service, leases: LeaseManager) -> None:
        self._service, self._leases = service, leases
        self._connections: dict[str, list[Connection]] = defaultdict(list)
        """By runtime id, oldest first."""

    def find_connection(self, runtime_id: str, epoch: int) -> Connection | None:
        connections = self._connections.get(runtime_id, ())
        return next((connection for connection in connections if connection.address.epoch == epoch), None)

    async def accept_connection(self, socket: WebSocket) -> None:
        try:
            runtime = await _authenticate_runtime(socket, self._service.directories)
            if not self._service.is_ready or self._service.kafka.is_stalled:
                raise TransientError("The gateway cannot reach Kafka.")
            if len(self._connections) >= MAX_RUNTIMES and runtime.id not in self._connections:
                raise OverloadedError(f"This gateway has reached its limit of {MAX_RUNTIMES:,} runtimes.")
        except (ProblemError, TransientError) as error:
            await socket.send_denial_response(await build_problem_response(None, error))
            return
        await socket.accept()
        connection = Connection(socket, runtime, self._service.kafka, self._leases)
        runtime_connections = self._connections[runtime.id]
        for excess_connection in runtime_connections[:-_MAX_PREVIOUS_CONNECTIONS]:
            excess_connection.request_close(CLOSE_REPLACED, CLOSE_REPLACED_REASON)
        runtime_connections.append(connection)
        try:
            await connection.serve_until_closed()
        except TransientError:
            with suppress(RuntimeError, WebSocketDisconnect):
                await socket.close(CLOSE_TRY_AGAIN, "The gateway cannot reach its database.")
        finally:
            runtime_connections.remove(connection)
            if not runtime_connections:
                del self._connections[runtime.id]

    def close_connections(self, reason: str) -> None:
        for connection in self._list_connections():
            connection.request_close(CLOSE_TRY_AGAIN, reason)

    async def monitor_connections(self) -> None:
        """Close the connections that this gateway cannot serve, so that their runtimes reconnect."""
        while True:
            await asyncio.sleep(_MONITOR_INTERVAL_SECONDS)
            if self._service.kafka.is_stalled:
                self.close_connections("The gateway cannot reach Kafka.")
            for connection in self._list_connections():
                if connection.is_handshake_overdue:
                    connection.request_close(
                        CLOSE_TRY_AGAIN, "Handshake timeout: no `hello`, or no response to it."
                    )

    def _list_connections(self) -> list[Connection]:
        return [connection for connections in self._connections.values() for connection in connections]


async def _authenticate_runtime(socket: WebSocket, directories: DirectoryCache) -> Runtime:
    secret = parse_bearer_token(socket.headers.get("authorization", ""))
    directory, token = await authenticate_token(directories, secret)
    runtime = directory.runtimes.get(token.holder_id) if token.purpose == "runtime" else None
    if runtime is None:
        raise build_bad_token_error("The token is not a runtime token.")
    return runtime
