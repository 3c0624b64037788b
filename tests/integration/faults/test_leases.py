"""A gateway that crashes, or whose lease another gateway reaps."""

import asyncio
from datetime import UTC, datetime

from callup_gateway.leases import LeaseManager
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS


async def test_expired_lease_marks_runtimes_offline_and_keeps_runs_active(stack, stack_operator, team):
    runtime, service = await team.add_runtime(), stack_operator.service
    await team.owner.create_agent("Ada", runtime)
    await team.owner.post_comment(await team.owner.create_issue(), "@Ada go")
    task = await runtime.start_next_run()
    await stack.kill("runtime-gateway")
    try:
        # Expire the lease now, instead of waiting 20 s.
        expire_lease = {"$set": {"until": datetime(2020, 1, 1, tzinfo=UTC)}}
        await service.mongo.get_collection("runtime-gateway", "gateways").update({}, expire_lease)
        other_gateway = LeaseManager(service.mongo, service.kafka, None)
        await other_gateway.acquire_lease(stack.settings.partitions)
        renewal_task = asyncio.create_task(other_gateway.run_renewal_loop(list))
        try:
            await runtime.wait_for_presence(online=False)
        finally:
            renewal_task.cancel()
            await other_gateway.release_lease()
        await team.owner.wait_for_run(task["run_id"], state="running", wait_reason="runtime_offline")
    finally:
        await stack.start("runtime-gateway")

    await runtime.connect(active_run_ids=[task["run_id"]])
    await runtime.finish_run(task)


async def test_gateway_with_reaped_lease_closes_its_sockets(stack_operator, team):
    runtime = await team.add_runtime()
    gateways = stack_operator.service.mongo.get_collection("runtime-gateway", "gateways")

    await gateways.update({}, {"$set": {"dead": True}})

    assert await asyncio.wait_for(runtime.wait_for_close(), DEFAULT_TIMEOUT_SECONDS) == 1013
    await runtime.wait_for_presence(online=False)
    await runtime.connect()
    await team.owner.create_agent("Ada", runtime)
    await team.owner.post_comment(await team.owner.create_issue(), "@Ada go")
    await runtime.finish_run(await runtime.start_next_run())


async def test_concurrent_gateways_acquire_different_partitions(create_service):
    service = await create_service("runtime-gateway")
    leases = [LeaseManager(service.mongo, service.kafka, f"gateway-{index}") for index in range(5)]

    await asyncio.gather(*(lease.acquire_lease(4) for lease in leases))

    assert sorted(lease.partition for lease in leases) == [0, 0, 1, 2, 3]
