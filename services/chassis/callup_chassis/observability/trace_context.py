"""W3C Trace Context for requests, Kafka records and public events.

This module does not import OpenTelemetry. Until a tracer is installed, it only reads and generates trace ids.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Protocol

from starlette.datastructures import Headers
from starlette.types import Scope

from callup_contracts.ids import generate_trace_id
from callup_contracts.messaging.commands import RequestDelivery
from callup_contracts.messaging.results import IssueProgress
from callup_contracts.messaging.tasks import GatewayEnvelope, TaskDispatch
from callup_contracts.messaging.triggers import BaseTrigger

TRACEPARENT_HEADER = "traceparent"
_TRACEPARENT_PATTERN = re.compile(r"00-(?!0{32})([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}")
_TRACE_ID_SCOPE_KEY = "callup.trace_id"


class Tracer(Protocol):
    def start_request_span(self, scope: Scope, trace_id: str, traceparent: str | None) -> None: ...
    def store_remote_parent(self, trace_id: str, traceparent: str) -> None: ...
    def get_traceparent(self, trace_id: str) -> str | None: ...


_tracer: Tracer | None = None


def install_tracer(tracer: Tracer | None) -> None:
    global _tracer
    _tracer = tracer


def start_request_trace(scope: Scope) -> str:
    """Return the trace id of the request's `traceparent` header, or a new one. Idempotent for one `scope`."""
    if _TRACE_ID_SCOPE_KEY not in scope:
        match = _TRACEPARENT_PATTERN.fullmatch(Headers(scope=scope).get(TRACEPARENT_HEADER, ""))
        scope[_TRACE_ID_SCOPE_KEY] = trace_id = match[1] if match else generate_trace_id()
        if _tracer:
            _tracer.start_request_span(scope, trace_id, match[0] if match else None)
    return str(scope[_TRACE_ID_SCOPE_KEY])


def build_event_traceparent(*, trace_id: str, event_id: str) -> str:
    """Return the `traceparent` of a public event. The sampled flag is set only if its span is recorded."""
    if _tracer and (traceparent := _tracer.get_traceparent(trace_id)):
        return traceparent
    span_id = hashlib.blake2b(event_id.encode(), digest_size=8).hexdigest()
    return f"00-{trace_id}-{span_id}-00"


def get_record_traceparent(event: object) -> str | None:
    """Return the `traceparent` header for the Kafka record of `event`, or None if it is not traced."""
    if _tracer and (trace_id := get_trace_id(event)):
        return _tracer.get_traceparent(trace_id)
    return None


def extract_parent_spans(headers_by_record: Iterable[Sequence[tuple[str, bytes | None]]]) -> None:
    """Pass the valid `traceparent` headers of consumed records to the tracer."""
    if _tracer is None:
        return
    for headers in headers_by_record:
        value = dict(headers).get(TRACEPARENT_HEADER) or b""
        if match := _TRACEPARENT_PATTERN.fullmatch(value.decode(errors="replace")):
            _tracer.store_remote_parent(match[1], match[0])


def get_trace_id(event: object) -> str | None:
    """Return the trace id of an internal event, or None if its type is not traced."""
    match event:
        case BaseTrigger() | IssueProgress():
            return event.trace_id
        case RequestDelivery():
            return event.origin.trace_id
        case GatewayEnvelope(message=TaskDispatch() as task):
            return task.trace_id
    return None
