"""Reads the public topics as an external client does: with no consumer group and only the Read permission."""

from collections.abc import AsyncIterator, Sequence

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from callup_chassis.errors import ConfigurationError
from callup_chassis.kafka.client import build_security
from callup_chassis.kafka.faststream_internals import build_security_options
from callup_chassis.settings import KafkaSettings
from callup_contracts.topics import PublicTopic, build_topic_name


async def read_public_topics(
    settings: KafkaSettings, topics: Sequence[PublicTopic], *, from_start: bool, follow: bool
) -> AsyncIterator[bytes | None]:
    """Yield None once the start offsets are resolved, and then the value of each record.

    Without `follow`, iteration stops at the end offsets that the topics had at the start.
    """
    topic_names = [build_topic_name(topic, settings.prefix) for topic in topics]
    consumer = AIOKafkaConsumer(
        *topic_names,
        bootstrap_servers=settings.kafka_servers,
        auto_offset_reset="earliest" if from_start else "latest",
        request_timeout_ms=10_000,
        **build_security_options(build_security(settings)),
    )
    try:
        await consumer.start()
        if missing := [name for name in topic_names if not consumer.partitions_for_topic(name)]:
            raise ConfigurationError(f"The topic {missing[0]} is missing, or this account may not read it.")
        end_offsets = await consumer.end_offsets(list(consumer.assignment()))
        unreached_ends = await _filter_unreached_ends(consumer, end_offsets)
        yield None
        while follow or unreached_ends:
            for records in (await consumer.getmany(timeout_ms=1000)).values():
                for record in records:
                    yield record.value
            unreached_ends = await _filter_unreached_ends(consumer, unreached_ends)
    except KafkaError as error:
        raise ConfigurationError(
            f"Cannot read the public topics ({type(error).__name__}): check the CALLUP_KAFKA_* settings."
        ) from None
    finally:
        await consumer.stop()


async def _filter_unreached_ends(
    consumer: AIOKafkaConsumer, end_offsets: dict[TopicPartition, int]
) -> dict[TopicPartition, int]:
    return {
        partition: end for partition, end in end_offsets.items() if await consumer.position(partition) < end
    }
