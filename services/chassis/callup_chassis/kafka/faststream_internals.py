"""All access to FastStream's undocumented API. Its version is pinned because of this module."""

from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from faststream.kafka import KafkaBroker
from faststream.kafka.security import parse_security
from faststream.security import BaseSecurity


def get_producer(broker: KafkaBroker) -> AIOKafkaProducer:
    """Return the producer of a connected `broker`.

    `KafkaBroker.publish` cannot replace it: that adds headers to every record, including public events, and
    offers no way to disable batch expiry or to observe a refused batch.
    """
    config: Any = broker.config
    return config.producer._producer.producer


def get_admin_client(broker: KafkaBroker) -> AIOKafkaAdminClient:
    """Return the admin client of a connected `broker`. FastStream's own API can only create topics."""
    config: Any = broker.config
    return config.admin_client


def build_security_options(security: BaseSecurity) -> dict[str, Any]:
    """Convert `security` to keyword arguments for an aiokafka client."""
    return parse_security(security)
