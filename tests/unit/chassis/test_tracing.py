"""Trace context propagation, with an in-memory exporter."""

import subprocess
import sys

import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from callup_chassis.kafka.records import build_record
from callup_chassis.observability.trace_context import (
    build_event_traceparent,
    extract_parent_spans,
    install_tracer,
    start_request_trace,
)
from callup_chassis.observability.tracing import TracingObserver
from callup_contracts.messaging.results import IssueProgress

TRACE_ID = "a1" * 16
PARENT_SPAN_ID = "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE_ID}-{PARENT_SPAN_ID}-01"
EVENT = IssueProgress(workspace_id="workspace", issue_id="issue", trace_id=TRACE_ID)


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def tracing(exporter):
    observer = TracingObserver("test", exporter, sample_ratio=1)
    install_tracer(observer)
    yield observer
    install_tracer(None)


async def test_consumer_span_links_incoming_and_outgoing_records(tracing, exporter):
    extract_parent_spans([[("traceparent", TRACEPARENT.encode())]])

    with tracing.observe_batch("results", [EVENT, EVENT]):
        record = build_record("results", "issue", EVENT)
    await tracing.shut_down()

    [span] = exporter.get_finished_spans()
    assert f"{span.parent.span_id:016x}" == PARENT_SPAN_ID
    assert record.traceparent == f"00-{TRACE_ID}-{span.context.span_id:016x}-01"


@pytest.mark.parametrize("headers", [[], [("traceparent", None)], [("traceparent", b"\xff")]])
async def test_record_without_valid_header_starts_root_span_in_its_trace(tracing, exporter, headers):
    extract_parent_spans([headers])

    with tracing.observe_batch("results", [EVENT]):
        pass
    await tracing.shut_down()

    [span] = exporter.get_finished_spans()
    assert (f"{span.context.trace_id:032x}", span.parent) == (TRACE_ID, None)


async def test_failed_batch_span_omits_error_message(tracing, exporter):
    with pytest.raises(KeyError), tracing.observe_batch("results", [EVENT]):
        raise KeyError("private text")
    await tracing.shut_down()

    [span] = exporter.get_finished_spans()
    assert span.status.status_code is StatusCode.ERROR
    assert "private text" not in span.to_json()


def test_trace_id_propagates_unsampled_when_tracing_is_disabled():
    trace_id = start_request_trace({"headers": [(b"traceparent", TRACEPARENT.encode())]})

    _, event_trace_id, _, flags = build_event_traceparent(trace_id=trace_id, event_id="event").split("-")

    assert (event_trace_id, flags) == (TRACE_ID, "00")
    assert build_record("results", "issue", EVENT).traceparent is None


def test_importing_service_does_not_import_telemetry_libraries():
    script = "import sys, callup_chassis.service; print(*sys.modules)"

    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert not {"opentelemetry.sdk", "prometheus_client"} & set(result.stdout.split())
