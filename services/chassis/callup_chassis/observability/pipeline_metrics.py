"""Gauges of the backlog in Kafka, and in a service's own outbox and parked records."""

import time

from callup_chassis.kafka.client import Kafka
from callup_chassis.kafka.offsets import count_published_records, read_consumer_lag
from callup_chassis.kafka.parking import ParkedRecordStore
from callup_chassis.observability.gauges import GaugeSample
from callup_chassis.outbox.relay import Outbox
from callup_chassis.outbox.rows import summarize_unsent_rows


async def read_kafka_gauges(kafka: Kafka) -> list[GaugeSample]:
    """Every service reports every group's lag, so the lag stays visible while its consumer is down."""
    samples = [
        GaugeSample(
            name="callup_lag_records",
            description="Records that the topic's consumer group has not committed.",
            value=sum(partition_lags),
            labels={"topic": topic},
        )
        for topic, partition_lags in (await read_consumer_lag(kafka)).items()
    ]
    dead_letters = GaugeSample(
        name="callup_dead_letters",
        description="Dead letters published since the topic was created.",
        value=await count_published_records(kafka, "dead-letters"),
    )
    return [*samples, dead_letters]


async def read_outbox_gauges(service_name: str, outbox: Outbox) -> list[GaugeSample]:
    oldest_created_at = (await summarize_unsent_rows(outbox.rows)).oldest_created_at
    return [
        GaugeSample(
            name="callup_outbox_age_seconds",
            description="Age of the oldest unsent outbox row.",
            value=time.time() - oldest_created_at.timestamp() if oldest_created_at else 0,
            labels={"writer": service_name},
        ),
        GaugeSample(
            name="callup_refused_keys",
            description="Keys that are blocked by a record that Kafka refused.",
            value=len(await outbox.refused_records.load_keys()),
        ),
    ]


async def read_parking_gauges(parked_records: ParkedRecordStore) -> list[GaugeSample]:
    return [
        GaugeSample(
            name="callup_parked_keys",
            description="Keys that are parked after a handler failure.",
            value=len(await parked_records.list_keys()),
            labels={"topic": parked_records.topic},
        )
    ]
