"""The local Kafka and MongoDB, across restarts and node failures."""

import asyncio
import os
from contextlib import AsyncExitStack

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from pymongo import MongoClient

from callup_local import environment
from callup_local.credentials import build_kafka_arguments
from callup_local.data_directory import HOST
from tests.support.servers import run_servers
from tests.support.waiting import wait_until


def build_client_arguments(servers):
    return build_kafka_arguments(environment.parse_settings({**servers.env, "CALLUP_SECRET_KEYS": "k" * 32}))


async def create_topic(servers, name):
    admin = AIOKafkaAdminClient(**build_client_arguments(servers))
    try:
        await admin.start()
        [(_, error, *_)] = (
            await admin.create_topics([NewTopic(name, 1, len(servers.kafka.nodes))])
        ).topic_errors
        assert not error
    finally:
        await admin.close()


async def write_to_both(servers, value):
    async with AIOKafkaProducer(
        **build_client_arguments(servers), enable_idempotence=True, max_request_size=9 << 20
    ) as producer:
        await producer.send_and_wait("notes", value)
    with MongoClient(servers.env["CALLUP_MONGO_URL"]) as mongo, mongo.start_session() as session:
        session.with_transaction(lambda _: mongo.test.notes.insert_one({"value": value}, session=session))


async def assert_both_contain(servers, values):
    async with (
        asyncio.timeout(120),
        AIOKafkaConsumer(
            "notes", **build_client_arguments(servers), auto_offset_reset="earliest"
        ) as consumer,
    ):
        assert [(await consumer.getone()).value for _ in values] == values
    with MongoClient(servers.env["CALLUP_MONGO_URL"]) as mongo:
        assert [note["value"] for note in mongo.test.notes.find()] == values


async def test_8_mib_record_survives_kill_and_port_changes(tmp_path):
    record = os.urandom(8 << 20)
    async with run_servers(tmp_path) as servers:
        await create_topic(servers, "notes")
        await write_to_both(servers, record)

    ports = [*servers.mongo.ports, *servers.kafka.ports, *servers.kafka.controller_ports]
    async with AsyncExitStack() as port_holders:
        for port in ports:
            await port_holders.enter_async_context(
                await asyncio.start_server(lambda _, w: w.close(), HOST, port)
            )
        async with run_servers(tmp_path) as servers:
            await write_to_both(servers, b"after")
            await assert_both_contain(servers, [record, b"after"])


async def test_three_node_clusters_survive_node_loss_and_rejoin(tmp_path):
    async with run_servers(tmp_path, size=3) as servers:
        await create_topic(servers, "notes")
        await write_to_both(servers, b"before")

        stopped_nodes = [await servers.mongo.find_primary(), servers.kafka.nodes[0]]
        for child in stopped_nodes:
            await child.stop()
        assert await wait_until(servers.mongo.find_primary) is not stopped_nodes[0]
        await write_to_both(servers, b"meanwhile")
        for child in stopped_nodes:
            await child.start()

        await assert_both_contain(servers, [b"before", b"meanwhile"])
