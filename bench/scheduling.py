"""The scheduler's speed and memory: `python -m bench.scheduling [MEASURE...]`.

It runs on a temporary stack, and needs what `make test` installs. Runtimes are fakes that do no work.
"""

import argparse
import asyncio
import itertools
import statistics
import sys
import time
from collections import defaultdict

import psutil

from bench.common import gather_in_batches, measure_cpu_seconds, run_temporary_stack
from callup_chassis.clock import get_current_time
from callup_chassis.kafka.client import Kafka
from callup_chassis.kafka.records import ProducerRecord
from callup_chassis.serialization import encode_json
from callup_contracts.directory import Author
from callup_contracts.ids import generate_id
from callup_contracts.messaging.commands import AgentBinding, RequestDelivery, TriggerOrigin
from tests.support.api import format_mention
from tests.support.team import create_team
from tests.support.waiting import wait_until

ROUND_COUNT = 100
PAUSE_SECONDS = 0.05
AGENT_COUNT = 20
LONG_RUN_COMMENT_COUNT = 10_000
TEXT = "The second request is dropped when the cache is cold. Please find out why. " * 3


async def measure_duration_ms(*steps):
    """Returns the last step's duration and result. The other steps run concurrently."""
    started_at, others = time.perf_counter(), asyncio.gather(*steps[:-1])
    value = await steps[-1]
    duration = (time.perf_counter() - started_at) * 1000
    await others
    await asyncio.sleep(PAUSE_SECONDS)
    return duration, value


def summarize_latencies(latencies):
    table = {}
    for name, values in latencies.items():
        table[f"{name}, median ms"] = statistics.median(values)
        table[f"{name}, p95 ms"] = statistics.quantiles(values, n=20)[-1]
    return table


def post_mention(team, issue, agent):
    return team.owner.post(f"/v1/issues/{issue['id']}/comments", {"body": f"{format_mention(agent)} {TEXT}"})


async def measure_steer_and_stop(team, _stack):
    """From the request to the frame at the runtime."""
    runtime, issue, latencies = await team.add_runtime(), await team.owner.create_issue(), defaultdict(list)
    ada = await team.owner.create_agent("Ada", runtime)
    for _ in range(ROUND_COUNT):
        duration, task = await measure_duration_ms(
            post_mention(team, issue, ada), runtime.receive_frame("task")
        )
        latencies["task"].append(duration)
        await runtime.send("started", run_id=task["run_id"])
        await asyncio.sleep(PAUSE_SECONDS)
        latencies["steer"].append(
            (await measure_duration_ms(post_mention(team, issue, ada), runtime.receive_frame("steer")))[0]
        )
        stop = team.owner.post(f"/v1/runs/{task['run_id']}/stop")
        latencies["stop"].append((await measure_duration_ms(stop, runtime.receive_frame("stop")))[0])
        await runtime.send("finished", run_id=task["run_id"], outcome="cancelled")
        await asyncio.sleep(PAUSE_SECONDS)
    return summarize_latencies(latencies)


async def measure_merging(team, stack):
    """From the request to the stored delivery, for long and short runs in turn."""
    ada = await team.owner.create_agent("Ada", await team.add_runtime(connect=False))
    long_issue, *short_issues = await gather_in_batches(1 + ROUND_COUNT, lambda _: team.owner.create_issue())
    for issue, count in (
        *((short_issue, 8) for short_issue in short_issues),
        (long_issue, LONG_RUN_COMMENT_COUNT - 2),
    ):
        await gather_in_batches(count, lambda _, issue=issue: post_mention(team, issue, ada))
        await team.owner.post_comment(issue, format_mention(ada))
    scheduler = stack.get_child("scheduler")
    latencies = defaultdict(list)
    cpu = defaultdict(float)
    for short_issue in short_issues:
        for name, issue in (
            ("10th comment", short_issue),
            (f"{LONG_RUN_COMMENT_COUNT:,}th comment", long_issue),
        ):
            initial_cpu_seconds = measure_cpu_seconds(scheduler)
            body = f"{format_mention(ada)} {TEXT}"
            duration, _ = await measure_duration_ms(team.owner.post_comment(issue, body))
            latencies[name].append(duration)
            cpu[f"{name}, scheduler's CPU ms"] += (
                (measure_cpu_seconds(scheduler) - initial_cpu_seconds) * 1000 / ROUND_COUNT
            )
    return summarize_latencies(latencies) | cpu


async def measure_flood(team, _stack):
    """One runtime's tasks, before and while another sends steps at its maximum rate."""
    quiet_runtime = await team.add_runtime()
    flooding_runtime = await team.add_runtime()
    issue = await team.owner.create_issue()
    ada, latencies = await team.owner.create_agent("Ada", quiet_runtime), defaultdict(list)
    await post_mention(team, issue, await team.owner.create_agent("Bea", flooding_runtime))
    run_id = (await flooding_runtime.start_next_run())["run_id"]

    async def send_steps_forever():
        for start in itertools.count(1, 1000):
            steps = [{"index": start + offset, "kind": "message", "text": TEXT} for offset in range(1000)]
            await flooding_runtime.send("steps", run_id=run_id, steps=steps, ref=str(start))
            await flooding_runtime.receive_frame("ack")

    async def measure_tasks(name):
        for _ in range(2 * ROUND_COUNT):
            duration, task = await measure_duration_ms(
                post_mention(team, issue, ada), quiet_runtime.receive_frame("task")
            )
            latencies[name].append(duration)
            await quiet_runtime.finish_run(task)

    await measure_tasks("task with no flood")
    started_at, flood_task = time.perf_counter(), asyncio.create_task(send_steps_forever())
    await measure_tasks("task beside a flood")
    flood_task.cancel()
    (last,) = (await team.owner.get(f"/v1/runs/{run_id}/steps", order="newest", limit=1))["items"]
    return summarize_latencies(latencies) | {
        "steps stored a second": last["index"] / (time.perf_counter() - started_at)
    }


async def seed_backlog(team, stack, runtime, size):
    """Publishes what the router would, so these triggers have no comments and no delivery projections."""
    agents = [await team.owner.create_agent(f"Agent {number}", runtime) for number in range(AGENT_COUNT)]
    issues = await gather_in_batches(size // AGENT_COUNT, lambda _: team.owner.create_issue())
    author = Author(type="member", id=team.owner.id, name="Olive")
    kafka = Kafka(stack.settings, "bench")
    await kafka.connect()
    for number, agent in enumerate(agents, 1):
        origin = TriggerOrigin(
            kind="comment", order=number, author=author, trace_id=generate_id().replace("-", "")
        )
        commands = (
            RequestDelivery(
                workspace_id=team.id,
                issue_id=issue["id"],
                runtime_id=runtime.id,
                agent_id=agent["id"],
                trigger_id=generate_id(),
                number=number,
                at=get_current_time(),
                source="mention",
                origin=origin,
                actor_ids=[author.id],
                binding=AgentBinding(number=0, archivings=0),
                priority="none",
                body=TEXT,
            )
            for issue in issues
        )
        await kafka.publish(
            ProducerRecord("commands", runtime.id, encode_json(command)) for command in commands
        )
    await kafka.close()
    for issue in issues[-20:]:
        path = f"/v1/issues/{issue['id']}/runs"
        await wait_until(
            lambda path=path: team.owner.list_all(path), lambda runs: len(runs) == AGENT_COUNT, timeout=900
        )


async def measure_backlog(team, stack, size):
    """From connecting, with a capacity of 20, until the API lists no active run."""
    runtime = await team.add_runtime(connect=False)
    scheduler = psutil.Process(stack.get_child("scheduler").pid)
    sizes, run_ids = [], set()

    async def watch_memory():
        while True:
            sizes.append(scheduler.memory_info().rss)
            await asyncio.sleep(0.1)

    memory_task = asyncio.create_task(watch_memory())
    await seed_backlog(team, stack, runtime, size)
    print(f"{size:,} runs wait", file=sys.stderr, flush=True)
    await asyncio.sleep(2)
    started_at = time.perf_counter()
    await runtime.connect()
    for _ in range(size):
        run_ids.add(run_id := (await runtime.receive_frame("task"))["run_id"])
        runtime.frames.clear()
        await runtime.send("started", run_id=run_id)
        await runtime.send("finished", run_id=run_id, outcome="completed")
    await wait_until(
        lambda: team.owner.get("/v1/runs", active=True, limit=1), lambda page: not page["items"], 900
    )
    duration = time.perf_counter() - started_at
    memory_task.cancel()
    assert len(run_ids) == size, "a task was received twice"
    return {"runs a second": size / duration, "scheduler's peak MB": max(sizes) / 1e6}


BENCHMARKS = {
    "steer-and-stop": measure_steer_and_stop,
    "flood": measure_flood,
    "merging": measure_merging,
    "backlog": lambda team, stack: measure_backlog(team, stack, 2000),
    "long-backlog": lambda team, stack: measure_backlog(team, stack, 100_000),
}


async def main(names):
    async with run_temporary_stack() as stack:
        for name in names:
            async with create_team(stack) as team:
                for label, value in (await BENCHMARKS[name](team, stack)).items():
                    print(f"{name:16}{label:44}{value:>10,.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "measures", nargs="*", metavar="MEASURE", help=f"of {', '.join(BENCHMARKS)}; default all"
    )
    names = parser.parse_args().measures or list(BENCHMARKS)
    if unknown := set(names) - BENCHMARKS.keys():
        parser.error(f"there is no measure {unknown.pop()!r}")
    asyncio.run(main(names))
