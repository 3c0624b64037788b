"""The runtime gateway's entry point."""

from functools import partial

from starlette.routing import WebSocketRoute
from starlette.types import ASGIApp

from callup_chassis.auth.keyring import open_keyring
from callup_chassis.kafka.partition_consumer import PartitionConsumer
from callup_chassis.service import Service, run_service
from callup_contracts.frames import CONNECT_PATH
from callup_gateway.connection_registry import ConnectionRegistry
from callup_gateway.leases import LeaseManager
from callup_gateway.task_consumer import TaskConsumer


async def build_app(service: Service) -> ASGIApp:
    keyring = await open_keyring(service.mongo, service.settings.secret_keys, prune=True)
    leases = LeaseManager(service.mongo, service.kafka, service.settings.instance_id)
    await leases.acquire_lease(service.settings.partitions)
    registry = ConnectionRegistry(service, leases)
    task_consumer = TaskConsumer(service, registry, keyring)
    kafka_consumer = PartitionConsumer(service.kafka, "tasks", leases.partition, task_consumer.handle_records)
    # A connection that is accepted before the start offset is resolved would lose its first tasks.
    service.startup_hooks.append(kafka_consumer.wait_for_position)
    on_lease_lost = partial(registry.close_connections, "The gateway's lease expired.")
    service.background_tasks += [
        registry.monitor_connections,
        partial(leases.run_renewal_loop, on_lease_lost),
    ]
    service.shutdown_hooks.append(leases.release_lease)
    return service.build_app(WebSocketRoute(CONNECT_PATH, registry.accept_connection))


def main() -> None:
    # Reports arrive one frame at a time, so the producer lingers to batch them.
    run_service("runtime-gateway", build_app, linger_ms=3)


if __name__ == "__main__":
    main()
