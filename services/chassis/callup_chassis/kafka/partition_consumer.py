"""At-most-once consumption of one partition, for records whose producer resends what was lost."""

from collections.abc import Awaitable, Callable
from typing import Any

from aiokafka import ConsumerRecord
from faststream.kafka import TopicPartition

from callup_chassis.kafka.client import Kafka
from callup_chassis.kafka.polling import RAW_SUBSCRIBER_OPTIONS, poll_batch
from callup_chassis.kafka.records import ConsumedRecord
from callup_chassis.observability.logs import log
from callup_contracts.topics import Topic


class PartitionConsumer:
    """Starts at the end of `partition`, with no consumer group. A batch whose handler raises is dropped."""

    def __init__(
        self,
        kafka: Kafka,
        topic: Topic,
        partition: int,
        handle_records: Callable[[list[ConsumedRecord]], Awaitable[None]],
    ) -> None:
        self._topic = topic
        self._handle_records = handle_records
        self._subscriber = kafka.broker.subscriber(
            partitions=[TopicPartition(kafka.topic_names[topic], partition)],
            auto_offset_reset="latest",
            **RAW_SUBSCRIBER_OPTIONS,
        )
        self._subscriber(self._consume_batch)

    async def wait_for_position(self) -> None:
        """Wait until the start offset is resolved. Records that are published earlier can be missed."""
        consumer: Any = self._subscriber.consumer
        for partition in consumer.assignment():
            await consumer.position(partition)

    async def _consume_batch(self, first_record: ConsumerRecord) -> None:
        try:
            await self._handle_records(await poll_batch(self._subscriber.consumer, first_record))
        except Exception:
            log.exception("batch dropped", topic=self._topic)
