"""Detects running replicas of any version by their connections to MongoDB."""

import asyncio
import time

from pymongo.read_concern import ReadConcern

from callup_chassis.errors import ConfigurationError
from callup_chassis.settings import Settings
from callup_ops.databases import SERVICE_NAMES, open_client

EXIT_TIMEOUT_SECONDS = 5.0
_POLL_INTERVAL_SECONDS = 0.2


async def require_stopped_services(settings: Settings, reason: str) -> None:
    if running := await _find_running_services(settings):
        raise ConfigurationError(
            f"{reason} Stop every replica of {', '.join(running)}, then run this command again. "
            "With Helm, upgrade with `--set maintenance=true` first. With Compose, run "
            "`docker compose stop comments router scheduler runtime-gateway`."
        )


async def list_connected_services(settings: Settings) -> set[str]:
    return {service_name for service_name, _ in await asyncio.to_thread(_list_connections, settings)}


async def _find_running_services(settings: Settings) -> list[str]:
    """The names of the services that keep a connection open for `EXIT_TIMEOUT_SECONDS`.

    A replica that is stopping, or that connects only to refuse the data's format, does not count.
    """
    connections = await asyncio.to_thread(_list_connections, settings)
    deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
    while connections and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        connections &= await asyncio.to_thread(_list_connections, settings)
    return sorted({service_name for service_name, _ in connections})


def _list_connections(settings: Settings) -> set[tuple[str, int]]:
    """Pairs of service name and connection id. An account needs no privilege to list its own connections."""
    service_names = {f"{settings.prefix}-{name}": name for name in SERVICE_NAMES}
    with open_client(settings) as client:
        operations = client.admin.with_options(read_concern=ReadConcern("local")).aggregate(
            [
                {"$currentOp": {"idleConnections": True, "idleSessions": False, "localOps": True}},
                {"$match": {"appName": {"$in": list(service_names)}, "connectionId": {"$exists": True}}},
            ]
        )
        return {(service_names[operation["appName"]], operation["connectionId"]) for operation in operations}
