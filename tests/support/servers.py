"""The real Kafka and MongoDB that tests run on."""

import asyncio
import os
from contextlib import asynccontextmanager

from aiokafka.admin import AIOKafkaAdminClient
from pymongo import MongoClient

from callup_local import environment
from callup_local.credentials import build_kafka_arguments
from callup_local.data_directory import lock_data_directory
from callup_local.processes import run_concurrently
from callup_local.servers import Servers


def get_external_server_env():
    """Maps `CALLUP_TEST_MONGO_URL` in the environment to `CALLUP_MONGO_URL`, and so on."""
    variables = {
        name.replace("_TEST_", "_", 1): value
        for name, value in os.environ.items()
        if name.startswith("CALLUP_TEST_")
    }
    return environment.filter_variables(variables)


@asynccontextmanager
async def run_servers(directory, external_env=None, size=1):
    """Run `size` nodes of each server that `external_env` does not name, as `callup start` does.

    A node that exits is not restarted. At the end all are killed, which is faster than a graceful stop.
    """
    with lock_data_directory(directory) as data_directory:
        servers = await asyncio.to_thread(Servers, data_directory, external_env or {}, size)
        async with servers.run_processes():
            try:
                yield servers
            finally:
                await run_concurrently(child.kill() for child in servers.children)


def connect_mongo(settings, **options):
    return MongoClient(settings.mongo_url.get_secret_value(), **options)


def list_database_names(mongo, settings):
    """The databases under `settings.prefix`. Other stacks share the server."""
    return [name for name in mongo.list_database_names() if name.startswith(f"{settings.prefix}_")]


async def drop_topics_and_databases(settings):
    """Drop those under `settings.prefix`."""
    admin = AIOKafkaAdminClient(**build_kafka_arguments(settings))
    try:
        await admin.start()
        topics = [topic for topic in await admin.list_topics() if topic.startswith(f"{settings.prefix}.")]
        if topics:
            await admin.delete_topics(topics)
    finally:
        await admin.close()
    with connect_mongo(settings) as mongo:
        for name in list_database_names(mongo, settings):
            mongo.drop_database(name)
