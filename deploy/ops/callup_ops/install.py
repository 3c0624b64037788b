"""Prepares Kafka and MongoDB for this version: topics, migrations, indexes and retention."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from callup_chassis.auth.keyring import open_keyring
from callup_chassis.mongo.data_format import load_format_state
from callup_chassis.service import Service
from callup_chassis.settings import Settings, load_settings
from callup_comments.core.database import Database
from callup_comments.indexes import create_indexes, set_log_retention
from callup_comments.operator import Operator
from callup_ops.migration_runner import run_migrations
from callup_ops.retention import resolve_log_days
from callup_router.repository import RouterRepository as RouterStore
from callup_scheduler.repository import SchedulerRepository as SchedulerStore


async def set_up_servers(service: Service) -> None:
    """Idempotent. It also finishes an interrupted migration, and fails if no key opens the stored secrets."""
    await set_up_storage(service)
    await open_keyring(service.mongo, service.settings.secret_keys)


async def set_up_storage(service: Service) -> None:
    await load_format_state(service.mongo)
    await service.kafka.connect()
    for warning in await service.kafka.create_topics():
        print(f"Warning: {warning}", file=sys.stderr)
    await service.kafka.check_topics()
    await run_migrations(service)
    database = Database(service.mongo)
    await create_indexes(database)
    await set_log_retention(database, await asyncio.to_thread(resolve_log_days, service.settings))
    await RouterStore(service.mongo).create_indexes()
    await SchedulerStore(service.mongo, service.directories).create_indexes()


@asynccontextmanager
async def connect_and_set_up(settings: Settings | None = None) -> AsyncIterator[Operator]:
    """Like `callup_comments.operator.open_operator`, but it migrates older data instead of refusing it."""
    service = Service("operator", settings or load_settings())
    try:
        await service.mongo.check_server()
        await set_up_servers(service)
        yield Operator(service)
    finally:
        await service.close()
