"""The entry point of the comments service."""

from functools import partial

from starlette.types import ASGIApp

from callup_chassis.auth.keyring import open_keyring
from callup_chassis.service import Service, run_service
from callup_comments.app import create_app
from callup_comments.event_stream.broadcaster import EventBroadcaster
from callup_comments.indexes import create_indexes
from callup_comments.runs.consumer import handle_results
from callup_comments.steps.consumer import handle_logged_steps
from callup_comments.trigger_repair.tasks import TriggerRepairer
from callup_comments.wiring import build_dependencies, build_job_runner
from callup_contracts.messaging.results import RESULT_ADAPTER, STEP_BATCH_ADAPTER


async def build_app(service: Service) -> ASGIApp:
    # The API accepts writes while Kafka is down, so the readiness check must not depend on Kafka.
    service.needs_kafka = False
    outbox = await service.create_outbox()
    keyring = await open_keyring(service.mongo, service.settings.secret_keys, prune=True)
    dependencies = build_dependencies(service, outbox, keyring)
    service.shutdown_hooks += [dependencies.router.close, dependencies.scheduler.close]
    await create_indexes(dependencies.db)

    results_handler = partial(handle_results, dependencies, service.overload_detector)
    service.create_consumer("results", RESULT_ADAPTER, results_handler, linger_seconds=0.01)
    service.create_consumer("steps", STEP_BATCH_ADAPTER, partial(handle_logged_steps, dependencies))

    broadcaster, trigger_repairer = EventBroadcaster(outbox.rows), TriggerRepairer(service, dependencies.db)

    async def close_streams_on_shutdown() -> None:
        await service.stopping.wait()
        broadcaster.disconnect_all()

    service.background_tasks += [
        broadcaster.run,
        close_streams_on_shutdown,
        build_job_runner(dependencies, service.mongo).run,
        trigger_repairer.run,
    ]
    service.gauge_readers.append(trigger_repairer.read_gauges)

    app = create_app()
    app.state.dependencies, app.state.broadcaster = dependencies, broadcaster
    app.router.routes += service.build_health_routes()
    return app


def main() -> None:
    run_service("comments", build_app)


if __name__ == "__main__":
    main()
