"""Kafka records, as they are produced and consumed."""

from typing import NamedTuple

from pydantic import BaseModel

from callup_chassis.observability.trace_context import get_record_traceparent
from callup_chassis.serialization import encode_json
from callup_contracts.topics import Topic


class ProducerRecord(NamedTuple):
    topic: Topic
    key: str
    value: bytes
    partition: int | None = None
    """None selects the partition by the hash of `key`."""
    traceparent: str | None = None
    """Sent as a header. It identifies the parent of the consumer's span."""


class ConsumedRecord(NamedTuple):
    key: str
    value: bytes
    partition: int
    offset: int


def build_record(topic: Topic, key: str, event: BaseModel, *, partition: int | None = None) -> ProducerRecord:
    """Serialize `event`, and attach its trace context if the trace is sampled."""
    return ProducerRecord(
        topic=topic,
        key=key,
        value=encode_json(event),
        partition=partition,
        traceparent=get_record_traceparent(event),
    )
