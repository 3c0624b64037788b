"""Reads partition offsets and consumer lag from Kafka."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaError

from callup_chassis.errors import TransientError
from callup_chassis.kafka.client import Kafka
from callup_contracts.topics import Topic
from callup_contracts.topology import TOPIC_CONSUMERS

KAFKA_TIMEOUT_SECONDS = 20


@dataclass(frozen=True, kw_only=True)
class PartitionOffsets:
    committed: int
    """The offset of the first record that is still in Kafka and that the consumer group has not committed."""
    end: int


@asynccontextmanager
async def open_reader(kafka: Kafka) -> AsyncIterator[AIOKafkaConsumer]:
    """Start a consumer with no group. A KafkaError or TimeoutError in the block becomes a TransientError."""
    await kafka.connect()
    await kafka.check_topics()
    reader = kafka.create_reader()
    try:
        await reader.start()
        yield reader
    except (KafkaError, TimeoutError) as error:
        raise TransientError(f"Kafka did not respond ({type(error).__name__}).") from None
    finally:
        await reader.stop()


async def read_consumer_offsets(kafka: Kafka, topic: Topic) -> list[PartitionOffsets]:
    """Return the offsets of the group that consumes `topic`, indexed by partition."""
    async with open_reader(kafka) as reader, asyncio.timeout(KAFKA_TIMEOUT_SECONDS):
        return await _fetch_offsets(kafka, reader, topic)


async def read_consumer_lag(kafka: Kafka) -> dict[Topic, list[int]]:
    """Return each consumed topic's uncommitted record count by partition. Commits are up to 1 s late."""
    async with open_reader(kafka) as reader, asyncio.timeout(KAFKA_TIMEOUT_SECONDS):
        return {
            topic: [
                max(0, offsets.end - offsets.committed)
                for offsets in await _fetch_offsets(kafka, reader, topic)
            ]
            for topic in TOPIC_CONSUMERS
        }


async def count_published_records(kafka: Kafka, topic: Topic) -> int:
    """Sum the end offsets of `topic`, which includes expired records and reads none."""
    async with open_reader(kafka) as reader, asyncio.timeout(KAFKA_TIMEOUT_SECONDS):
        return sum((await reader.end_offsets(kafka.list_partitions(topic))).values())


async def _fetch_offsets(kafka: Kafka, reader: AIOKafkaConsumer, topic: Topic) -> list[PartitionOffsets]:
    partitions = kafka.list_partitions(topic)
    group_id = kafka.settings.get_consumer_group(TOPIC_CONSUMERS[topic], topic)
    commits = await kafka.admin.list_consumer_group_offsets(group_id, partitions=partitions)
    start_offsets = await reader.beginning_offsets(partitions)
    end_offsets = await reader.end_offsets(partitions)
    return [
        PartitionOffsets(
            committed=max(commits[partition].offset, start_offsets[partition]), end=end_offsets[partition]
        )
        for partition in partitions
    ]
