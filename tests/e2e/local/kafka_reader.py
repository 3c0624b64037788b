"""Assertions on the Kafka account in `credentials.json`."""

import asyncio

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import GroupAuthorizationFailedError, TopicAuthorizationFailedError

from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS

PUBLIC_TOPICS = {"callup.issues.v1", "callup.runs.v1", "callup.directory.v1"}


async def assert_reads_public_topics_only(kafka, expected_text):
    """`expected_text` must be in an event on `callup.issues.v1`."""
    consumer = AIOKafkaConsumer(
        *PUBLIC_TOPICS, group_id="reports.cost", auto_offset_reset="earliest", **kafka
    )
    async with asyncio.timeout(DEFAULT_TIMEOUT_SECONDS), consumer:
        while expected_text.encode() not in (await consumer.getone()).value:
            pass
        await consumer.commit()
        assert await consumer.topics() == PUBLIC_TOPICS

    private_consumer = AIOKafkaConsumer("callup.triggers.v1", **kafka)
    with pytest.raises(TopicAuthorizationFailedError):
        await private_consumer.start()
    await private_consumer.stop()

    async with AIOKafkaProducer(**kafka) as producer:
        with pytest.raises(TopicAuthorizationFailedError):
            await producer.send_and_wait("callup.issues.v1", b"{}")

    admin = AIOKafkaAdminClient(**kafka)
    try:
        await admin.start()
        for group_id in ("callup.router.triggers", "callup.runtime-gateway.tasks"):
            with pytest.raises(GroupAuthorizationFailedError):
                await admin.find_coordinator(group_id)
    finally:
        await admin.close()
