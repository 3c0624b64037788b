"""A service's connection to Kafka: ordered publishing, and access to the admin client."""

import asyncio
import math
import ssl
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError, KafkaTimeoutError
from aiokafka.partitioner import DefaultPartitioner
from faststream.kafka import KafkaBroker
from faststream.security import BaseSecurity, SASLPlaintext, SASLScram256, SASLScram512

from callup_chassis.errors import ConfigurationError, TransientError
from callup_chassis.kafka.aiokafka_internals import (
    configure_producer,
    parse_bootstrap_servers,
    wait_for_sender_failure,
)
from callup_chassis.kafka.faststream_internals import get_admin_client, get_producer
from callup_chassis.kafka.records import ProducerRecord
from callup_chassis.kafka.topic_admin import TopicAdmin
from callup_chassis.observability.host_resources import describe_exhausted_resource
from callup_chassis.observability.logs import log
from callup_chassis.observability.trace_context import TRACEPARENT_HEADER
from callup_chassis.retry import retry_call
from callup_chassis.settings import KafkaSettings, Settings
from callup_contracts import limits, public
from callup_contracts.topics import TOPICS, Topic, build_topic_name

MAX_VALUE_BYTES = limits.MAX_RECORD_BYTES - 4 * limits.KIB
"""The largest value that the producer accepts, which leaves room for a key and headers."""
STALL_THRESHOLD_SECONDS = 15
"""Longer than a broker failover."""
_SEND_RETRY_INTERVAL_SECONDS = 0.1
_CLOSE_TIMEOUT_SECONDS = 5
_SASL_CLASSES = {"SCRAM-SHA-512": SASLScram512, "SCRAM-SHA-256": SASLScram256, "PLAIN": SASLPlaintext}
_CLOUD_EVENT_HEADERS = [("content-type", public.CONTENT_TYPE.encode())]
_HEADERS_BY_TOPIC = dict.fromkeys(("issues", "runs", "directory"), _CLOUD_EVENT_HEADERS)
_REMEDIES_BY_ERROR_NAME = {
    "MessageSizeTooLargeError": "run `callup ops setup` to raise the topic's max.message.bytes",
    "TopicAuthorizationFailedError": "grant the account the Write permission on the topic",
}


class RecordRefusedError(TransientError):
    """Kafka refused the record, or an earlier record of the same partition. The producer stays usable."""


class Kafka:
    def __init__(self, settings: Settings, service_name: str, linger_ms: int = 0) -> None:
        self.settings = settings
        self.topic_names = {topic: build_topic_name(topic, settings.prefix) for topic in TOPICS}
        self.broker = KafkaBroker(
            settings.kafka_servers,
            security=build_security(settings),
            client_id=f"{settings.prefix}-{service_name}",
            enable_idempotence=True,
            linger_ms=linger_ms,
            partitioner=lambda key, partitions, _available: _compute_partition(key, len(partitions)),
            request_timeout_ms=5000,
            max_batch_size=512 * limits.KIB,
            max_request_size=limits.MAX_RECORD_BYTES - limits.KIB,
            allow_auto_create_topics=False,
            graceful_timeout=3,
            apply_types=False,
            logger=None,
        )
        self.refusal_count = 0
        """Incremented before any record that was sent after a refused one can reach the broker."""
        self._last_refusal_message = ""
        self._enqueue_lock = asyncio.Lock()
        self._unacknowledged_since: dict[object, float] = {}
        """The start time of each `enqueue_records` call that Kafka has not acknowledged, oldest first."""

    async def connect(self) -> None:
        """Idempotent."""
        try:
            self._create_consumer = await self.broker.connect()
        except (KafkaError, OSError) as error:
            raise ConfigurationError(await self._explain_connection_error(error)) from None
        self.admin = get_admin_client(self.broker)
        self.topics = TopicAdmin(self.admin, self.settings)
        self._producer = get_producer(self.broker)
        configure_producer(self._producer, on_refusal=self._record_refusal)

    async def close(self) -> None:
        """`broker.stop` blocks for as long as no broker is reachable, so it has a timeout."""
        await asyncio.wait([asyncio.ensure_future(self.broker.stop())], timeout=_CLOSE_TIMEOUT_SECONDS)

    @property
    def is_stalled(self) -> bool:
        """Whether a record is unacknowledged after STALL_THRESHOLD_SECONDS. It may still be delivered."""
        oldest_started_at = next(iter(self._unacknowledged_since.values()), math.inf)
        return time.monotonic() - oldest_started_at > STALL_THRESHOLD_SECONDS

    def create_reader(self) -> AIOKafkaConsumer:
        """Return a consumer with no group. The caller starts it, assigns its partitions and stops it."""
        return self._create_consumer(group_id=None, enable_auto_commit=False, auto_offset_reset="earliest")

    def get_partition(self, key: str) -> int:
        return _compute_partition(key.encode(), self.settings.partitions)

    def list_partitions(self, topic: Topic) -> list[TopicPartition]:
        return [TopicPartition(self.topic_names[topic], index) for index in range(self.settings.partitions)]

    async def enqueue_records(
        self, records: Iterable[ProducerRecord], refusal_count: int | None = None
    ) -> asyncio.Future[Any]:
        """Queue `records` after all earlier ones. The returned future completes when Kafka acknowledges them.

        The future raises RecordRefusedError if any was refused. Once `self.refusal_count` differs from
        `refusal_count`, no more records are queued, so that none overtakes a refused one.
        """
        call_id = object()
        self._unacknowledged_since[call_id] = time.monotonic()
        futures = []
        try:
            async with self._enqueue_lock:
                for record in records:
                    future = await retry_call(
                        partial(self._enqueue_record, record, refusal_count),
                        retry_on=KafkaError,
                        interval_seconds=_SEND_RETRY_INTERVAL_SECONDS,
                    )
                    futures.append(future)
        except BaseException:
            del self._unacknowledged_since[call_id]
            raise
        acknowledgement = asyncio.get_running_loop().create_future()
        asyncio.gather(*futures).add_done_callback(partial(self._complete_send, call_id, acknowledgement))
        return acknowledgement

    async def publish(self, records: Iterable[ProducerRecord]) -> None:
        """Send `records` in order, and wait until Kafka acknowledges them."""
        await (await self.enqueue_records(records))

    async def monitor_producer(self) -> None:
        """Raise if the producer's sender task fails: only a restart creates a new producer."""
        await wait_for_sender_failure(self._producer)

    async def create_topics(self) -> list[str]:
        """Create the missing topics and correct the settings of the others. Returns warnings."""
        try:
            return await self.topics.set_up_topics()
        except KafkaError as error:
            raise TransientError(f"Kafka did not respond during topic setup: {error}") from None

    async def check_topics(self) -> None:
        await self.topics.check_partitions()

    async def _explain_connection_error(self, error: Exception) -> str:
        """aiokafka raises the same error for every cause. Suggest credentials only if a broker is up."""
        if exhausted_resource := describe_exhausted_resource(error):
            return f"Cannot connect to Kafka. {exhausted_resource}"
        for host, port in parse_bootstrap_servers(self.settings.kafka_servers):
            with suppress(OSError):
                _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), 2)
                writer.close()
                return (
                    f"Kafka accepted the connection but not the handshake ({type(error).__name__}): if the "
                    "broker has finished starting, check CALLUP_KAFKA_SERVERS, the user name and password, "
                    "and the TLS settings."
                )
        return "Kafka cannot be reached: check that it is running, and CALLUP_KAFKA_SERVERS."

    async def _enqueue_record(self, record: ProducerRecord, refusal_count: int | None) -> asyncio.Future[Any]:
        """Raises KafkaError only if it is retriable. A refusal is reported through the returned future."""
        future: asyncio.Future[Any]
        if refusal_count in (None, self.refusal_count):
            topic_name, headers = self.topic_names[record.topic], _HEADERS_BY_TOPIC.get(record.topic)
            if record.traceparent:
                headers = [*(headers or ()), (TRACEPARENT_HEADER, record.traceparent.encode())]
            try:
                future = await self._producer.send(
                    topic_name, record.value, record.key.encode(), record.partition, headers=headers
                )
            except KafkaError as error:
                if error.retriable or isinstance(error, KafkaTimeoutError):
                    raise
                self._record_refusal(topic_name, error)
            else:
                return future
        future = asyncio.get_running_loop().create_future()
        future.set_exception(RecordRefusedError(self._last_refusal_message))
        return future

    def _record_refusal(self, topic_name: str, error: BaseException) -> None:
        self.refusal_count += 1
        error_name = type(error).__name__
        remedy = _REMEDIES_BY_ERROR_NAME.get(error_name, "see the broker's log")
        self._last_refusal_message = f"Kafka refused a record for {topic_name} ({error_name}): {remedy}."
        log.error("record refused", cause=self._last_refusal_message)

    def _complete_send(
        self, call_id: object, acknowledgement: asyncio.Future[Any], deliveries: asyncio.Future[Any]
    ) -> None:
        del self._unacknowledged_since[call_id]
        error = deliveries.exception()
        if acknowledgement.done():
            return
        if error is None:
            acknowledgement.set_result(None)
        else:
            message = self._last_refusal_message or type(error).__name__
            acknowledgement.set_exception(RecordRefusedError(message))
            # The refusal is already logged, so a caller need not await the future.
            acknowledgement.exception()


@lru_cache(20_000)
def _compute_partition(key: bytes, partition_count: int) -> int:
    """The Java client's partitioner. It is cached because aiokafka computes murmur2 in pure Python."""
    partitions = list(range(partition_count))
    return int(DefaultPartitioner()(key, partitions, partitions))


def build_security(settings: KafkaSettings) -> BaseSecurity:
    ssl_context = None
    if settings.kafka_tls:
        try:
            ssl_context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        except OSError as error:
            raise ConfigurationError(f"CALLUP_KAFKA_CA_FILE is not usable: {error}") from None
    if settings.kafka_username is None:
        return BaseSecurity(ssl_context, settings.kafka_tls)
    if settings.kafka_password is None:
        raise ConfigurationError("CALLUP_KAFKA_USERNAME is set, but CALLUP_KAFKA_PASSWORD is not.")
    password = settings.kafka_password.get_secret_value()
    return _SASL_CLASSES[settings.kafka_mechanism](
        settings.kafka_username, password, ssl_context, settings.kafka_tls
    )
