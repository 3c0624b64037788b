"""Reads, writes and truncates a service's topics directly."""

import asyncio
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer
from aiokafka.admin import RecordsToDelete

from callup_local.credentials import build_kafka_arguments
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS


async def read_records(service, topic, key=None):
    """Return all current records of `topic`, or only those with `key`."""
    partitions = service.kafka.list_partitions(topic)
    records = []
    async with asyncio.timeout(DEFAULT_TIMEOUT_SECONDS), service.kafka.create_reader() as reader:
        reader.assign(partitions)
        for partition, end_offset in (await reader.end_offsets(partitions)).items():
            while await reader.position(partition) < end_offset:
                records.append(await reader.getone(partition))
    return [record for record in records if key is None or record.key == key.encode()]


async def read_values(service, topic, key=None):
    return [record.value for record in await read_records(service, topic, key)]


@asynccontextmanager
async def open_external_producer(settings):
    """A plain producer, which can send records that Callup's own never would."""
    async with AIOKafkaProducer(**build_kafka_arguments(settings), max_request_size=8 * 2**20) as producer:
        yield producer


async def truncate_topics(service, *topics):
    partitions = [partition for topic in topics for partition in service.kafka.list_partitions(topic)]
    await service.kafka.admin.delete_records(dict.fromkeys(partitions, RecordsToDelete(-1)))
