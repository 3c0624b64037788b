"""Prometheus metrics, on a separate port that no ingress exposes. Imported only if that port is set."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics, start_http_server
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from callup_chassis.errors import ConfigurationError, TransientError
from callup_chassis.http.admission import HEALTH_CHECK_PATHS
from callup_chassis.kafka.client import Kafka
from callup_chassis.observability.gauges import GaugeReader, GaugeSample
from callup_chassis.observability.logs import log
from callup_chassis.observability.pipeline_metrics import read_kafka_gauges
from callup_contracts.messaging.tasks import TaskDispatch
from callup_contracts.topics import Topic

_COLLECTION_INTERVAL_SECONDS = 15
_BUCKETS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class MetricsObserver:
    def __init__(self, service_name: str, kafka: Kafka, database_readers: Sequence[GaugeReader]) -> None:
        """The caller may add to `database_readers` until `run` starts."""
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._kafka = kafka
        self._database_readers = database_readers
        self._response_count = Counter("callup_http_responses", "HTTP responses, by status.", ["status"])
        self._record_count = Counter("callup_records_handled", "Records handled.", ["topic"])
        self._batch_duration = Histogram(
            "callup_batch_seconds", "Time to handle a batch.", ["topic"], buckets=_BUCKETS_SECONDS
        )
        self._dispatch_latency = Histogram(
            "callup_comment_to_task_seconds",
            "Time from accepting a trigger to sending its task.",
            buckets=_BUCKETS_SECONDS,
        )
        self._kafka_stalled = Gauge("callup_kafka_stalled", "1 while Kafka acknowledges no records.")
        self._last_collected_at = Gauge(
            "callup_survey_timestamp_seconds", "When the server's gauges were last read.", ["server"]
        )
        self._gauges: dict[str, Gauge] = {}
        Gauge("callup_up", "1 for each replica.", ["component"]).labels(service_name).set(1)

    def start_server(self, host: str, port: int) -> None:
        try:
            start_http_server(port, host)
        except OSError as error:
            message = f"Cannot listen on CALLUP_METRICS_PORT {port}: {error.strerror}."
            raise ConfigurationError(message) from None

    def wrap_app(self, app: ASGIApp) -> ASGIApp:
        async def count_responses(scope: Scope, receive: Receive, send: Send) -> None:
            async def send_and_count(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self._response_count.labels(message["status"]).inc()
                await send(message)

            is_counted = scope["type"] == "http" and scope["path"] not in HEALTH_CHECK_PATHS
            await app(scope, receive, send_and_count if is_counted else send)

        return count_responses

    @contextmanager
    def observe_batch(self, topic: Topic, events: Sequence[object]) -> Iterator[None]:
        """A batch whose handler raises is not counted."""
        started_at = time.monotonic()
        yield
        self._record_count.labels(topic).inc(len(events))
        self._batch_duration.labels(topic).observe(time.monotonic() - started_at)

    def record_task_sent(self, task: TaskDispatch, started_at_ns: int) -> None:
        if task.asked_at:
            self._dispatch_latency.observe(max(0, time.time() - task.asked_at.timestamp()))

    async def run(self) -> None:
        while True:
            self._kafka_stalled.set(self._kafka.is_stalled)
            # A service that reads nothing from MongoDB must not report that MongoDB responded.
            if self._database_readers:
                await self._collect_gauges("mongodb", self._database_readers)
            await self._collect_gauges("kafka", [partial(read_kafka_gauges, self._kafka)])
            await asyncio.sleep(_COLLECTION_INTERVAL_SECONDS)

    async def _collect_gauges(self, server: str, readers: Sequence[GaugeReader]) -> None:
        last_collected_at = self._last_collected_at.labels(server)
        try:
            for read_samples in readers:
                for sample in await read_samples():
                    self._set_gauge(sample)
            last_collected_at.set_to_current_time()
        except (TransientError, ConfigurationError) as error:
            log.warning("metrics collection failed", server=server, cause=str(error))
        except Exception:
            # A bug in metrics collection must not stop the service.
            log.exception("metrics collection failed", server=server)

    def _set_gauge(self, sample: GaugeSample) -> None:
        if sample.name not in self._gauges:
            self._gauges[sample.name] = Gauge(sample.name, sample.description, list(sample.labels))
        gauge = self._gauges[sample.name]
        (gauge.labels(**sample.labels) if sample.labels else gauge).set(sample.value)
