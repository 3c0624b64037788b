"""The migration runner: order, resumption, locking, and refusal under running replicas."""

import asyncio
from datetime import UTC, datetime

import pytest

from callup_chassis.errors import ConfigurationError, TransientError
from callup_chassis.mongo.client import Mongo
from callup_chassis.mongo.data_format import FORMAT_DOCUMENT_FILTER, FORMAT_VERSION, check_format
from callup_chassis.service import Service
from callup_local import environment
from callup_ops import migration_lock, replicas
from callup_ops.migration_runner import Migration, run_migrations
from tests.support.servers import drop_topics_and_databases
from tests.support.stack import generate_prefix


@pytest.fixture
async def service(servers):
    """Connected to databases that are marked as format 1."""
    settings = environment.parse_settings(
        servers.env | {"CALLUP_PREFIX": generate_prefix(), "CALLUP_SECRET_KEYS": "k" * 32}
    )
    service = Service("operator", settings)
    await get_states(service).upsert(dict(FORMAT_DOCUMENT_FILTER), {"$set": {"version": 1}})
    yield service
    await service.close()
    await drop_topics_and_databases(settings)


def get_states(service):
    return service.mongo.get_collection("operator", "format")


def build_migration(name, calls, error=None):
    async def migrate(service):
        calls.append(name)
        await service.mongo.check_server()
        if error:
            raise error

    return Migration(name=name, migrate=migrate)


async def test_unmigrated_data_is_refused_with_the_command_to_run(service):
    with pytest.raises(ConfigurationError, match=r"has format 1.*`callup ops install`"):
        await check_format(service.mongo)


async def test_interrupted_run_blocks_services_and_resumes_at_the_failed_migration(service):
    calls = []
    first, last = build_migration("m001", calls), build_migration("m003", calls)
    with pytest.raises(TransientError):
        await run_migrations(service, [first, build_migration("m002", calls, TransientError("outage")), last])

    # The release refuses any version above 1.
    assert (await get_states(service).find_one(dict(FORMAT_DOCUMENT_FILTER)))["version"] == FORMAT_VERSION
    with pytest.raises(ConfigurationError, match="migration has not finished"):
        await check_format(service.mongo)
    assert await run_migrations(service, [first, build_migration("m002", calls), last]) == ["m002", "m003"]
    assert calls == ["m001", "m002", "m002", "m003"]
    await check_format(service.mongo)


async def test_concurrent_runners_run_each_migration_once(service):
    calls = []
    migrations = [build_migration(name, calls) for name in ("m001", "m002")]

    results = await asyncio.gather(*(run_migrations(service, migrations) for _ in range(3)))

    assert calls == ["m001", "m002"]
    assert sorted(results) == [[], [], calls]


async def test_expired_lock_of_a_crashed_runner_is_taken_over(service):
    lock = {"holder_id": "crashed", "expires_at": datetime(2020, 1, 1, tzinfo=UTC)}
    await get_states(service).upsert({"_id": migration_lock.LOCK_ID}, {"$set": lock})

    assert await run_migrations(service, [build_migration("m001", [])]) == ["m001"]


async def test_runner_that_loses_its_lock_stops(service, monkeypatch):
    monkeypatch.setattr(migration_lock, "_RENEWAL_INTERVAL_SECONDS", 0.01)

    async def lose_lock(service):
        await get_states(service).update({"_id": migration_lock.LOCK_ID}, {"$set": {"holder_id": "other"}})
        await asyncio.Event().wait()

    with pytest.raises(TransientError, match="another runner took it"):
        await run_migrations(service, [Migration(name="m001", migrate=lose_lock)])


async def test_running_replica_blocks_only_a_pending_migration(service, monkeypatch):
    monkeypatch.setattr(replicas, "EXIT_TIMEOUT_SECONDS", 0)
    calls = []
    applied = build_migration("m001", calls)
    await run_migrations(service, [applied])
    gateway = Mongo(service.settings, "runtime-gateway")
    try:
        await gateway.check_server()

        assert await run_migrations(service, [applied]) == []
        with pytest.raises(ConfigurationError, match="Stop every replica of runtime-gateway, then"):
            await run_migrations(service, [applied, build_migration("m002", calls)])
    finally:
        gateway.close()

    assert calls == ["m001"]
    await check_format(service.mongo)
