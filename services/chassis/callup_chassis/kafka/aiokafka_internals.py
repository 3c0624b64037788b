"""All access to aiokafka's private API. Its version is pinned because of this module.

Importing it patches the places where aiokafka deviates from the Kafka protocol's rules for clients.
"""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.conn import AIOKafkaConnection, CloseReason, collect_hosts
from aiokafka.errors import OutOfOrderSequenceNumber, UnknownProducerId, for_code
from aiokafka.producer.sender import SendProduceReqHandler
from aiokafka.protocol.admin import AlterConfigsResponse_v0
from aiokafka.protocol.api import Request, RequestStruct
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.types import Array, Boolean, Int8, Schema, String

_RETRIABLE_ERROR_CODES = (9, 13)
"""REPLICA_NOT_AVAILABLE and NETWORK_EXCEPTION. They are retriable, but aiokafka treats them as fatal."""
_MIN_METADATA_INTERVAL_SECONDS = 0.2
_original_update_metadata = AIOKafkaClient._metadata_update
_original_build_metadata_request = MetadataRequest.build
_original_handle_produce_response = SendProduceReqHandler.handle_response
_TOPIC_RESOURCE, _SET_OPERATION = 2, 0
_last_incomplete_update_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()


async def _update_metadata_with_rate_limit(client: Any, *arguments: Any) -> Any:
    """While a partition has no leader, a producer requests metadata in a busy loop."""
    await asyncio.sleep(
        max(
            0,
            _last_incomplete_update_at.get(client, -math.inf)
            + _MIN_METADATA_INTERVAL_SECONDS
            - time.monotonic(),
        )
    )
    is_updated = await _original_update_metadata(client, *arguments)
    leaders = map(client.cluster.leader_for_partition, _list_partitions(client.cluster))
    if not is_updated or any(leader in (None, -1) for leader in leaders):
        _last_incomplete_update_at[client] = time.monotonic()
    return is_updated


def _list_partitions(cluster: Any) -> list[TopicPartition]:
    return [
        TopicPartition(topic, partition)
        for topic in cluster.topics()
        for partition in cluster.partitions_for_topic(topic)
    ]


def _add_closed_socket_check(send: Callable[..., Any]) -> Callable[..., Any]:
    """On uvloop, a write to a socket that has just closed is a RuntimeError, which would stop the client."""

    def send_if_open(connection: Any, *arguments: Any, **options: Any) -> Any:
        if connection._writer and connection._writer.is_closing():
            connection.close(CloseReason.CONNECTION_BROKEN)
        return send(connection, *arguments, **options)

    return send_if_open


def _build_without_auto_creation(request: Any, request_class: Any) -> Any:
    """aiokafka has no option for this, and by default each metadata request creates the topics it names."""
    request._allow_auto_topic_creation = False
    return _original_build_metadata_request(request, request_class)


def _handle_response_with_refusals(handler: Any, response: Any) -> None:
    """Keep an idempotent producer usable after a refused batch, and let no later batch overtake it."""
    _original_handle_produce_response(handler, response)
    sender = handler._sender
    on_refusal = getattr(sender, "on_refusal", None)
    for partition, batch in handler._batches.items():
        if on_refusal and batch.future.done() and (error := batch.future.exception()):
            _reset_sequence(sender._txn_manager, batch, error)
            for queued_batch in sender._message_accumulator._batches.pop(partition, ()):
                queued_batch.failure(error)
            on_refusal(partition.topic, error)


def _reset_sequence(manager: Any, batch: Any, error: BaseException) -> None:
    if batch.retry_count == 1 and not isinstance(error, OutOfOrderSequenceNumber | UnknownProducerId):
        # The batch was not appended, and a partition has only one batch in flight.
        manager._sequence_numbers[batch.tp] = (manager.sequence_number(batch.tp) - batch.record_count) % 2**31
    else:
        # An earlier attempt may have been appended. A new epoch restarts all sequences at 0 (KIP-360).
        manager._pid_and_epoch = manager._pid_and_epoch._replace(epoch=manager.producer_epoch + 1)
        manager._sequence_numbers.clear()


MetadataRequest.build = _build_without_auto_creation
SendProduceReqHandler.handle_response = _handle_response_with_refusals
AIOKafkaClient._metadata_update = _update_metadata_with_rate_limit
AIOKafkaConnection.send = _add_closed_socket_check(AIOKafkaConnection.send)
AIOKafkaConnection._send_sasl_token = _add_closed_socket_check(AIOKafkaConnection._send_sasl_token)
for _code in _RETRIABLE_ERROR_CODES:
    for_code(_code).retriable = True


def parse_bootstrap_servers(servers: list[str]) -> list[tuple[str, int]]:
    """Return the host and port of each of `servers`, as aiokafka's clients parse them."""
    return [(host, port) for host, port, _address_family in collect_hosts(servers)]


def configure_producer(producer: Any, *, on_refusal: Callable[[str, BaseException], object]) -> None:
    """Disable batch expiry, and call `on_refusal` with the topic name and error of each refused batch.

    An expired batch consumes its sequence numbers, after which its partition rejects the producer.
    """
    producer._message_accumulator._batch_ttl = math.inf
    producer._sender.on_refusal = on_refusal


async def wait_for_sender_failure(producer: Any) -> None:
    await asyncio.shield(producer._sender.sender_task)


def raise_if_consumer_failed(consumer: Any) -> None:
    """A consumer whose background task has failed is unusable, but FastStream would keep polling it."""
    coordinator, fetcher = consumer._coordinator, consumer._fetcher
    if coordinator and fetcher:
        for task in (coordinator._coordination_task, coordinator._heartbeat_task, fetcher._fetch_task):
            if task and task.done() and not task.cancelled():
                task.result()


def clear_static_membership(consumer: Any) -> None:
    """Make `consumer.stop` leave the group. A static member keeps its partitions until its session ends."""
    if consumer._coordinator:
        consumer._coordinator._group_instance_id = None


class _IncrementalAlterConfigsResponse(AlterConfigsResponse_v0):  # type: ignore[misc]
    API_KEY = 44


class _IncrementalAlterConfigsStruct(RequestStruct):  # type: ignore[misc]
    API_KEY = 44
    API_VERSION = 0
    RESPONSE_TYPE = _IncrementalAlterConfigsResponse
    SCHEMA = Schema(
        (
            "resources",
            Array(
                ("resource_type", Int8),
                ("resource_name", String("utf-8")),
                (
                    "configs",
                    Array(("name", String("utf-8")), ("operation", Int8), ("value", String("utf-8"))),
                ),
            ),
        ),
        ("validate_only", Boolean),
    )


class _IncrementalAlterConfigsRequest(Request[_IncrementalAlterConfigsStruct]):  # type: ignore[misc]
    API_KEY = 44

    def __init__(self, topic_name: str, setting: str, value: str) -> None:
        self._resources = [(_TOPIC_RESOURCE, topic_name, [(setting, _SET_OPERATION, value)])]

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(self._resources, False)


async def set_topic_setting(admin: Any, topic_name: str, setting: str, value: str) -> tuple[int, str | None]:
    """Returns Kafka's error code and message. aiokafka's `alter_configs` would reset all other settings."""
    response = await admin._send_request(_IncrementalAlterConfigsRequest(topic_name, setting, value))
    [(code, message, *_)] = response.resources
    return code, message
