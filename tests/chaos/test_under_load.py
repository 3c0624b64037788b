"""Faults under the mixed load of `make chaos`, verified by its checker."""

import random

import pytest

from callup_local.processes import run_concurrently
from callup_local.service_modules import SERVICE_MODULES
from tests.chaos.checker import check_history
from tests.chaos.cluster import run_cluster
from tests.chaos.faults import FaultInjector
from tests.chaos.load import run_load
from tests.support.servers import run_servers


async def test_killing_a_single_replica_service_loses_and_duplicates_nothing(private_stack):
    stack = await private_stack()
    async with run_load(stack) as load:
        for name in SERVICE_MODULES:
            await load.wait_for_comments(20)
            await stack.kill(name)
            await stack.start(name)
        await load.finish(timeout=180)

    assert check_history(load.history.entries) == []


@pytest.fixture
async def cluster(tmp_path):
    async with (
        run_servers(tmp_path / "servers") as servers,
        run_cluster(tmp_path, servers, replicas=2) as cluster,
    ):
        yield cluster


async def test_short_chaos_run_keeps_invariants_and_replicas_exit_cleanly(cluster):
    async with run_load(cluster, seed=1, rate=25) as load:
        injector = FaultInjector(cluster, load, random.Random(1), outage_seconds=6)
        for fault in (
            ("rolling_restart", "comments"),
            ("kill_service", "scheduler"),
            ("cut_service",),
            ("cut_clients",),
            ("skew_clock",),
            # After the only broker's graceful stop, partitions have no leader beyond the request timeout.
            ("kafka_shutdown",),
            ("kill_database",),
        ):
            await injector.inject_fault(*fault)
            await load.probe_agents(timeout=180)
        await load.finish(timeout=180)

    assert check_history(load.history.entries) == []
    assert load.history.list_entries("crashed") == []
    exit_statuses = {}

    async def stop_replica(child):
        exit_statuses[child.name] = await child.stop()

    # A replica that exceeds the stop timeout is killed, which gives a non-zero status.
    await run_concurrently(map(stop_replica, cluster.children.values()))
    assert exit_statuses == dict.fromkeys(cluster.children, 0)
