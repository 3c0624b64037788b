"""The lifecycle of one replica: startup, serving, health checks and graceful shutdown."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from typing import Any, Protocol

import uvloop
from pydantic import TypeAdapter
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp

from callup_chassis.auth.signing import TokenSigner
from callup_chassis.auth.tokens import parse_bearer_token
from callup_chassis.directory_cache import DirectoryCache
from callup_chassis.errors import ConfigurationError, TransientError
from callup_chassis.http.admission import AdmissionControlMiddleware, OverloadDetector
from callup_chassis.http.problems import ProblemError, build_bad_token_error, build_problem_response
from callup_chassis.http.server import build_server, open_listener
from callup_chassis.kafka.client import Kafka
from callup_chassis.kafka.consumer import BatchConsumer
from callup_chassis.kafka.parking import ParkedRecordStore
from callup_chassis.mongo.client import Mongo
from callup_chassis.mongo.data_format import check_format
from callup_chassis.observability.gauges import GaugeReader
from callup_chassis.observability.host_resources import describe_exhausted_resource, raise_open_file_limit
from callup_chassis.observability.logs import configure_logging, log, print_error
from callup_chassis.observability.pipeline_metrics import read_outbox_gauges, read_parking_gauges
from callup_chassis.observability.trace_context import install_tracer
from callup_chassis.outbox.relay import Outbox
from callup_chassis.settings import Settings, load_settings
from callup_contracts.messaging.tasks import TaskDispatch
from callup_contracts.topics import Topic
lazy from callup_chassis.observability.metrics import MetricsObserver
lazy from callup_chassis.observability.tracing import OtlpExporter, TracingObserver

type Endpoint = Callable[[Request], Awaitable[Response]]
type AppBuilder = Callable[[Service], Awaitable[ASGIApp]]

_HOST_PROBE_INTERVAL_SECONDS = 2


class Observer(Protocol):
    """Records metrics or traces."""

    def wrap_app(self, app: ASGIApp) -> ASGIApp: ...
    def observe_batch(self, topic: Topic, events: Sequence[Any]) -> AbstractContextManager[None]: ...
    def record_task_sent(self, task: TaskDispatch, started_at_ns: int) -> None: ...


class Service:
    """A replica's shared clients and lifecycle hooks. Each service's `AppBuilder` adds its components."""

    def __init__(self, name: str, settings: Settings, linger_ms: int = 0) -> None:
        self.name = name
        self.settings = settings
        self.mongo = Mongo(settings, name)
        self.kafka = Kafka(settings, name, linger_ms)
        self.directories = DirectoryCache(self.mongo)
        self.signer = TokenSigner(settings)
        self.overload_detector = OverloadDetector()
        self.stopping = asyncio.Event()
        self.is_ready = False
        self.needs_kafka = True
        """Whether the readiness check fails while Kafka acknowledges no records."""
        self.background_tasks: list[Callable[[], Coroutine[Any, Any, None]]] = [
            self.kafka.monitor_producer,
            _monitor_host_resources,
        ]
        """Run until shutdown. An exception in one of them stops the service."""
        self.startup_hooks: list[Callable[[], Awaitable[None]]] = []
        """Awaited after the subscribers have started, before the service is ready."""
        self.shutdown_hooks: list[Callable[[], Awaitable[None]]] = []
        """Awaited in order, after requests and batches have finished."""
        self.gauge_readers: list[GaugeReader] = []
        """Read gauges from the service's own database. Called periodically if metrics are enabled."""
        self.observers: list[Observer] = []
        self._consumers: list[BatchConsumer[Any]] = []

    def enable_observers(self) -> None:
        """Enable metrics and tracing according to the settings. Call it before `create_consumer`."""
        settings = self.settings
        if settings.metrics_port:
            metrics = MetricsObserver(self.name, self.kafka, self.gauge_readers)
            metrics.start_server(settings.host, settings.metrics_port)
            self.observers.append(metrics)
            self.background_tasks.append(metrics.run)
        if settings.traces_url:
            tracing = TracingObserver(self.name, OtlpExporter(settings.traces_url), settings.traces_sample)
            install_tracer(tracing)
            self.observers.append(tracing)
            self.shutdown_hooks.append(tracing.shut_down)

    async def create_outbox(self, linger_seconds: float = 0) -> Outbox:
        outbox = Outbox(self.mongo, self.kafka, self.name, linger_seconds=linger_seconds)
        await outbox.initialize_storage()
        self.background_tasks.append(outbox.run)
        self.shutdown_hooks.append(outbox.flush)
        self.gauge_readers.append(partial(read_outbox_gauges, self.name, outbox))
        return outbox

    def create_consumer[Event](
        self,
        topic: Topic,
        event_adapter: TypeAdapter[Event],
        handle_events: Callable[[list[Event]], Awaitable[None]],
        linger_seconds: float = 0,
    ) -> BatchConsumer[Event]:
        """`linger_seconds` delays each poll to make batches larger, for work that no task waits for."""

        async def handle_observed_events(events: list[Event]) -> None:
            with ExitStack() as observations:
                for observer in self.observers:
                    observations.enter_context(observer.observe_batch(topic, events))
                await handle_events(events)

        parked_records = ParkedRecordStore(self.mongo, self.name, topic)
        consumer = BatchConsumer(
            self.kafka,
            parked_records,
            topic,
            event_adapter,
            handle_observed_events if self.observers else handle_events,
            group_id=self.settings.get_consumer_group(self.name, topic),
            instance_id=self.settings.instance_id,
            linger_seconds=linger_seconds,
        )
        self._consumers.append(consumer)
        self.background_tasks.append(consumer.run)
        self.gauge_readers.append(partial(read_parking_gauges, parked_records))
        return consumer

    def build_internal_route(self, path: str, endpoint: Endpoint, method: str = "GET") -> Route:
        """Return a route under `/internal` that requires the services' signed token."""

        async def authenticate_and_call(request: Request) -> Response:
            if not self.signer.is_internal_token(
                parse_bearer_token(request.headers.get("authorization", ""))
            ):
                raise build_bad_token_error("Only Callup's own services may call this endpoint.")
            return await endpoint(request)

        return Route(f"/internal{path}", authenticate_and_call, methods=[method])

    def build_app(self, *routes: BaseRoute) -> Starlette:
        error_types = (ProblemError, TransientError, HTTPException)
        handlers: dict[Any, Any] = dict.fromkeys(error_types, build_problem_response)
        return Starlette(routes=[*routes, *self.build_health_routes()], exception_handlers=handlers)

    def build_health_routes(self) -> list[Route]:
        async def check_liveness(_request: Request) -> Response:
            # A failed background task ends the process, so any response from the event loop proves liveness.
            return PlainTextResponse("live\n")

        async def check_readiness(_request: Request) -> Response:
            if not self.is_ready or self.stopping.is_set():
                return PlainTextResponse("starting or stopping\n", 503)
            if self.needs_kafka and self.kafka.is_stalled:
                return PlainTextResponse("Kafka is not confirming records\n", 503)
            return PlainTextResponse("ready\n")

        return [Route("/healthz", check_liveness), Route("/readyz", check_readiness)]

    async def connect(self) -> None:
        await asyncio.gather(self.mongo.check_server(), self.kafka.connect())
        await check_format(self.mongo)

    async def close(self) -> None:
        await self.kafka.close()
        self.mongo.close()

    async def serve_app(self, app: ASGIApp) -> None:
        """Serve `app` and run the background tasks until `self.stopping` is set, then shut down."""
        app = AdmissionControlMiddleware(app, self.overload_detector)
        for observer in self.observers:
            app = observer.wrap_app(app)
        server, listener = build_server(app, self.settings), open_listener(self.settings)
        async with asyncio.TaskGroup() as group:
            server_task = group.create_task(server.serve([listener]))
            tasks = [group.create_task(run()) for run in [*self.background_tasks, self._finish_startup]]
            await self.stopping.wait()
            server.should_exit = True
            await asyncio.gather(server_task, *(consumer.stop() for consumer in self._consumers))
            for hook in self.shutdown_hooks:
                await hook()
            for task in tasks:
                task.cancel()

    async def _finish_startup(self) -> None:
        await self.kafka.broker.start()
        for hook in self.startup_hooks:
            await hook()
        # Objects created at startup live until exit, so the garbage collector need not traverse them again.
        gc.collect()
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        self.is_ready = True
        log.info("ready", port=self.settings.port)


def run_service(name: str, build_app: AppBuilder, linger_ms: int = 0) -> None:
    """Run one replica until SIGINT or SIGTERM, and exit the process. `linger_ms` is the producer's."""
    # Motor runs in threads, and each GIL handoff would otherwise wait for up to 5 ms.
    sys.setswitchinterval(0.001)
    raise_open_file_limit()
    exit_status = uvloop.new_event_loop().run_until_complete(
        _run_and_report_errors(name, build_app, linger_ms)
    )
    with suppress(OSError):
        sys.stdout.flush()
    # A normal exit would wait forever for client threads that are blocked on an unreachable server.
    os._exit(exit_status)


async def _run_and_report_errors(name: str, build_app: AppBuilder, linger_ms: int) -> int:
    """Returns the exit status."""
    try:
        await _run_replica(Service(name, load_settings(), linger_ms), build_app)
    except (ConfigurationError, TransientError) as error:
        exhausted_resource = describe_exhausted_resource(error) or ""
        suffix = "" if exhausted_resource in str(error) else f" {exhausted_resource}"
        print_error(f"callup {name}: {error}{suffix}")
        return 2
    except Exception as error:
        exhausted_resource = describe_exhausted_resource(error) or ""
        log.exception("stopped by an unexpected error")
        if exhausted_resource:
            print_error(f"callup {name}: {exhausted_resource}")
        return 1
    log.info("stopped")
    return 0


async def _run_replica(service: Service, build_app: AppBuilder) -> None:
    configure_logging(service.name, service.settings.log_level)
    # A connection failure is reported in one line, which the client libraries' logs would obscure.
    logging.disable()
    await service.connect()
    await service.kafka.check_topics()
    logging.disable(logging.NOTSET)
    # Only warnings: the API must stay up, and a record that Kafka refuses is parked.
    for problem in await service.kafka.topics.list_setting_problems():
        log.warning("topic misconfigured", cause=problem)
    service.enable_observers()
    app = await build_app(service)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, service.stopping.set)
    await service.serve_app(app)
    await service.close()


async def _monitor_host_resources() -> None:
    """At the open-file limit, the event loop closes new connections without raising an error."""
    last_reported = None
    while True:
        await asyncio.sleep(_HOST_PROBE_INTERVAL_SECONDS)
        exhausted_resource = describe_exhausted_resource()
        if exhausted_resource and exhausted_resource != last_reported:
            log.error("host resource exhausted", cause=exhausted_resource)
        last_reported = exhausted_resource
