"""OpenTelemetry spans, exported as OTLP over HTTP. Imported only if CALLUP_TRACES_URL is set.

One batch or transaction serves many traces, so there is no single current span. Parents are looked up by
trace id instead: an outgoing record or event names this process's latest span of its trace, and a consumer's
span is a child of the latest span named by an incoming record. Without such a parent, as after a restart or
for a record with no `traceparent` header, a span is a root in the same trace.
"""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from cachetools import FIFOCache, LRUCache
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision, TraceIdRatioBased
from opentelemetry.trace import Span, SpanKind, StatusCode, format_span_id
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.types import ASGIApp, Receive, Scope, Send

from callup_chassis.observability.logs import log
from callup_chassis.observability.trace_context import TRACEPARENT_HEADER, get_trace_id
from callup_contracts.messaging.results import IssueProgress
from callup_contracts.messaging.tasks import TaskDispatch
from callup_contracts.topics import Topic

_EXPORT_INTERVAL_MS = 2000
_EXPORT_TIMEOUT_SECONDS = 2
_MAX_QUEUED_SPANS = 5000
_MAX_TRACKED_TRACES = 5000
_SPAN_SCOPE_KEY = "callup.span"
_START_TIME_SCOPE_KEY = "callup.started_at_ns"


class OtlpExporter(OTLPSpanExporter):
    """Logs one line for a failed export. The library's own messages can quote a URL that holds a secret."""

    def __init__(self, url: str) -> None:
        logging.getLogger("opentelemetry.exporter").setLevel(logging.CRITICAL)
        super().__init__(endpoint=url, timeout=_EXPORT_TIMEOUT_SECONDS)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        if result is not SpanExportResult.SUCCESS:
            log.warning("spans dropped", count=len(spans))
        return result


class _PresetTraceIdGenerator(RandomIdGenerator):
    """Gives a root span the trace id that its request or event already has."""

    trace_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id


class TracingObserver:
    """Samples by trace id alone, so services with the same `sample_ratio` record the same traces."""

    def __init__(self, service_name: str, exporter: SpanExporter, sample_ratio: float) -> None:
        self._sampler = TraceIdRatioBased(sample_ratio)
        self._id_generator = _PresetTraceIdGenerator()
        self._provider = TracerProvider(
            sampler=self._sampler,
            resource=Resource.create({SERVICE_NAME: f"callup-{service_name}"}),
            id_generator=self._id_generator,
            shutdown_on_exit=False,
        )
        self._provider.add_span_processor(
            BatchSpanProcessor(
                exporter, max_queue_size=_MAX_QUEUED_SPANS, schedule_delay_millis=_EXPORT_INTERVAL_MS
            )
        )
        self._tracer = self._provider.get_tracer("callup")
        self._propagator = TraceContextTextMapPropagator()
        self._local_traceparents: LRUCache[str, str] = LRUCache(_MAX_TRACKED_TRACES)
        self._remote_traceparents: LRUCache[str, str] = LRUCache(_MAX_TRACKED_TRACES)
        self._recorded_run_ids: FIFOCache[str, bool] = FIFOCache(2000)

    def get_traceparent(self, trace_id: str) -> str | None:
        return self._local_traceparents.get(trace_id)

    def store_remote_parent(self, trace_id: str, traceparent: str) -> None:
        self._remote_traceparents[trace_id] = traceparent

    def wrap_app(self, app: ASGIApp) -> ASGIApp:
        """Ends the span that `start_request_span` starts once the request is authenticated."""

        async def trace_request(scope: Scope, receive: Receive, send: Send) -> None:
            scope[_START_TIME_SCOPE_KEY] = time.time_ns()
            try:
                await app(scope, receive, send)
            finally:
                if span := scope.get(_SPAN_SCOPE_KEY):
                    span.end()

        return trace_request

    def start_request_span(self, scope: Scope, trace_id: str, traceparent: str | None) -> None:
        method, path = scope["method"], scope["path"]
        is_read_only = method == "GET" or path.endswith("/preview")
        if self._is_sampled(trace_id) and not is_read_only:
            scope[_SPAN_SCOPE_KEY] = span = self._start_span(
                method,
                trace_id=trace_id,
                parent=traceparent,
                kind=SpanKind.SERVER,
                attributes={"http.request.method": method, "url.path": path[:200]},
                started_at_ns=scope[_START_TIME_SCOPE_KEY],
            )
            self._set_local_parent(trace_id, span)

    @contextmanager
    def observe_batch(self, topic: Topic, events: Sequence[Any]) -> Iterator[None]:
        """Record one span for each sampled trace in `events`."""
        spans: dict[str, Span] = {}
        for event in events:
            trace_id = get_trace_id(event)
            if trace_id and trace_id not in spans and self._is_sampled(trace_id):
                spans[trace_id] = span = self._start_span(
                    f"process {topic}",
                    trace_id=trace_id,
                    parent=self._remote_traceparents.get(trace_id),
                    kind=SpanKind.CONSUMER,
                    attributes={"callup.issue": event.issue_id},
                )
                self._set_local_parent(trace_id, span)
        try:
            yield
        except Exception as error:
            # Only the type is recorded, because a message can quote private text.
            for span in spans.values():
                span.set_status(StatusCode.ERROR, type(error).__name__)
            raise
        finally:
            for span in spans.values():
                span.end()
        for event in events:
            if isinstance(event, IssueProgress):
                self._record_finished_run(event)

    def record_task_sent(self, task: TaskDispatch, started_at_ns: int) -> None:
        if self._is_sampled(task.trace_id):
            self._start_span(
                "send task",
                trace_id=task.trace_id,
                parent=self._remote_traceparents.get(task.trace_id),
                kind=SpanKind.CONSUMER,
                attributes={"callup.run": task.run_id},
                started_at_ns=started_at_ns,
            ).end()

    async def shut_down(self) -> None:
        """Export the queued spans."""
        await asyncio.to_thread(self._provider.shutdown)

    def _record_finished_run(self, progress: IssueProgress) -> None:
        run = progress.run
        if not (run and run.finished_at and self._is_sampled(run.trace_id)):
            return
        if run.id in self._recorded_run_ids:
            return
        self._recorded_run_ids[run.id] = True
        span = self._start_span(
            "run",
            trace_id=run.trace_id,
            parent=self._remote_traceparents.get(run.trace_id),
            kind=SpanKind.INTERNAL,
            attributes={"callup.run": run.id, "callup.agent": run.agent_id, "callup.state": run.state},
            started_at_ns=_convert_to_nanoseconds(run.created_at),
        )
        if run.state == "failed":
            span.set_status(StatusCode.ERROR)
        span.end(_convert_to_nanoseconds(run.finished_at))

    def _is_sampled(self, trace_id: str) -> bool:
        try:
            number = int(trace_id, 16)
        except ValueError:
            return False
        is_valid = len(trace_id) == 32 and number > 0
        return (
            is_valid and self._sampler.should_sample(None, number, "").decision is Decision.RECORD_AND_SAMPLE
        )

    def _start_span(
        self,
        name: str,
        *,
        trace_id: str,
        parent: str | None,
        kind: SpanKind,
        attributes: dict[str, str],
        started_at_ns: int | None = None,
    ) -> Span:
        """`parent` is a `traceparent` value of the same trace."""
        self._id_generator.trace_id = int(trace_id, 16)
        context = self._propagator.extract({TRACEPARENT_HEADER: parent}) if parent else Context()
        return self._tracer.start_span(name, context, kind, attributes, start_time=started_at_ns)

    def _set_local_parent(self, trace_id: str, span: Span) -> None:
        span_id = format_span_id(span.get_span_context().span_id)
        self._local_traceparents[trace_id] = f"00-{trace_id}-{span_id}-01"


def _convert_to_nanoseconds(timestamp: datetime) -> int:
    return int(timestamp.timestamp() * 1e9)
