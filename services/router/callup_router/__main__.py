"""The router's entry point."""

from starlette.types import ASGIApp

from callup_chassis.service import Service, run_service
from callup_contracts.messaging.triggers import TRIGGER_ADAPTER
from callup_router.consumer import TriggerConsumer
from callup_router.endpoints import RouterEndpoints
from callup_router.repository import RouterRepository


async def build_app(service: Service) -> ASGIApp:
    repository = RouterRepository(service.mongo)
    await repository.create_indexes()
    consumer = TriggerConsumer(repository, service.directories, await service.create_outbox())
    service.create_consumer("triggers", TRIGGER_ADAPTER, consumer.handle_batch)
    endpoints = RouterEndpoints(repository, service.directories)
    return service.build_app(
        service.build_internal_route("/preview", endpoints.preview_routing, "POST"),
        service.build_internal_route("/issues/{issue_id}/routes/{trigger_id}", endpoints.get_decision),
    )


def main() -> None:
    run_service("router", build_app)


if __name__ == "__main__":
    main()
