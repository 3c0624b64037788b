"""Reads batches of raw records through a FastStream subscriber.

FastStream's batch subscribers sleep between polls, and its acknowledgement policies can commit past a failed
record. So a subscriber waits for one raw record, and its handler then polls the others that have arrived.
"""

import itertools
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord
from faststream import AckPolicy
from faststream.message import StreamMessage

from callup_chassis.kafka.records import ConsumedRecord
from callup_chassis.observability.trace_context import extract_parent_spans

_MAX_POLL_RECORDS = 1000


async def _wrap_raw_record(record: ConsumerRecord) -> StreamMessage[Any]:
    """FastStream's default parser raises on a binary header, which would skip the record."""
    return StreamMessage(record, b"", message_id="-", correlation_id="-")


async def _unwrap_raw_record(message: StreamMessage[Any]) -> Any:
    return message.raw_message


RAW_SUBSCRIBER_OPTIONS: dict[str, Any] = {
    "parser": _wrap_raw_record,
    "decoder": _unwrap_raw_record,
    "ack_policy": AckPolicy.MANUAL,
    "no_reply": True,
}
"""Options for a subscriber whose handler receives aiokafka's record unchanged, and that commits nothing."""


async def poll_batch(consumer: AIOKafkaConsumer, first_record: ConsumerRecord) -> list[ConsumedRecord]:
    """Return `first_record`, followed by the records that `consumer` has already fetched."""
    records_by_partition = await consumer.getmany(timeout_ms=0, max_records=_MAX_POLL_RECORDS)
    records = list(itertools.chain([first_record], *records_by_partition.values()))
    extract_parent_spans(record.headers for record in records)
    return [
        ConsumedRecord(
            key=(record.key or b"").decode(errors="replace"),
            value=record.value or b"",
            partition=record.partition,
            offset=record.offset,
        )
        for record in records
    ]
