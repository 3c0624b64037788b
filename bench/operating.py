"""Time to ready, the cost of metrics and traces, and the latency of public events.

From the repository's root: python -m bench.operating [SECONDS]
"""

import asyncio
import json
import statistics
import sys
import time
from contextlib import AsyncExitStack

from aiokafka import AIOKafkaConsumer

from bench.common import measure_memory_mb, run_temporary_stack
from bench.cycles import open_cycle_load
from callup_contracts.topics import build_topic_name
from callup_local.credentials import build_kafka_arguments
from tests.integration.events.conftest import start_trace_collector
from tests.support.team import create_team

WRITER_COUNT, ROUND_COUNT, EVENT_COUNT = 16, 3, 300


async def restart_services(stack, traces_url):
    """Metrics and traces are enabled if `traces_url` is set. Returns the longest start-up, in seconds."""
    durations = []
    for name, child in stack.children.items():
        port = str(stack.data_directory.allocate_port(f"{name}-metrics")) if traces_url else ""
        child.env = {**child.env, "CALLUP_METRICS_PORT": port, "CALLUP_TRACES_URL": traces_url}
        await child.stop()
        started_at = time.monotonic()
        await child.start()
        durations.append(time.monotonic() - started_at)
    return max(durations)


async def measure_cycle_cost(stack, seconds):
    """Milliseconds of the four services' CPU per cycle, and the largest service's megabytes."""
    async with create_team(stack) as team, open_cycle_load(stack) as cycle_load:
        await cycle_load.measure_load(
            await cycle_load.create_writers(team, await cycle_load.start_runtimes(team), WRITER_COUNT),
            seconds,
        )
    cpu_ms = sum(cycle_load.cpu_ms_per_cycle[name] for name in stack.children)
    return cpu_ms, max(measure_memory_mb(stack.children.values()).values())


async def measure_event_latencies(stack):
    """Milliseconds from sending a comment to reading its public event."""
    topic, latencies = build_topic_name("issues", stack.settings.prefix), []
    async with (
        create_team(stack) as team,
        AIOKafkaConsumer(topic, **build_kafka_arguments(stack.settings)) as consumer,
    ):
        await consumer.seek_to_end()
        issue = await team.owner.create_issue()
        for _ in range(EVENT_COUNT):
            started_at = time.perf_counter()
            comment = await team.owner.post(f"/v1/issues/{issue['id']}/comments", {"body": "/note hello"})
            while json.loads((await consumer.getone()).value)["data"]["id"] != comment["id"]:
                pass
            latencies.append(1000 * (time.perf_counter() - started_at))
    return latencies


async def main(seconds):
    async with run_temporary_stack() as stack, AsyncExitStack() as exit_stack:
        _, traces_url = await start_trace_collector(exit_stack)
        for url in ("", traces_url) * ROUND_COUNT:
            ready_seconds = await restart_services(stack, url)
            cpu_ms, memory_mb = await measure_cycle_cost(stack, seconds)
            label = "on " if url else "off"
            print(f"{label}: ready in {ready_seconds:.1f} s, {cpu_ms:.2f} ms a cycle, {memory_mb:.0f} MB")
        percentiles = statistics.quantiles(await measure_event_latencies(stack), n=100)
        print(f"public event: median {percentiles[49]:.0f} ms, 99th percentile {percentiles[98]:.0f} ms")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10))
