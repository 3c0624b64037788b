"""The scheduler's entry point."""

from functools import partial

from starlette.types import ASGIApp

from callup_chassis.service import Service, run_service
from callup_contracts.messaging.commands import COMMAND_ADAPTER
from callup_scheduler.consumer import CommandConsumer
from callup_scheduler.endpoints import get_run_permissions
from callup_scheduler.metrics import read_queue_gauges
from callup_scheduler.repository import SchedulerRepository
from callup_scheduler.timers import TimerPoller


async def build_app(service: Service) -> ASGIApp:
    repository = SchedulerRepository(service.mongo, service.directories)
    await repository.create_indexes()
    consumer = CommandConsumer(repository, await service.create_outbox(linger_seconds=0.01), service.kafka)
    kafka_consumer = service.create_consumer("commands", COMMAND_ADAPTER, consumer.handle_batch)
    service.background_tasks.append(TimerPoller(repository, consumer, kafka_consumer).run_timer_loop)
    service.gauge_readers.append(partial(read_queue_gauges, repository))
    return service.build_app(
        service.build_internal_route("/runs/{run_id}", partial(get_run_permissions, repository))
    )


def main() -> None:
    run_service("scheduler", build_app)


if __name__ == "__main__":
    main()
