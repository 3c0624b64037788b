"""The limits of one stack: `python -m bench.reach fleet|overload|soak`. docs/reliability.md has the method.

Each benchmark runs a temporary stack on loopback, for a bounded time.
"""

import argparse
import asyncio
import itertools
import json
import random
import statistics
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress

import aiohttp
import uvloop

from bench.common import gather_in_batches, measure_memory_mb, run_temporary_stack
from callup_local.launcher import raise_open_file_limit
from callup_runtime.connection import compute_backoff_seconds
from tests.chaos.checker import check_history, print_violations
from tests.chaos.load import run_load
from tests.support.api import format_mention
from tests.support.team import create_team
from tests.support.waiting import wait_until


class Fleet:
    """Runtimes that finish each task immediately, and reconnect with the real runtime's back-off."""

    def __init__(self, http):
        self.http, self.online_count, self.task_futures, self.tasks = http, 0, {}, []
        self.delivered_count = 0

    def add_runtime(self, record):
        self.tasks.append(asyncio.create_task(self._maintain_connection(record)))

    async def wait_until_online(self):
        def count_offline():
            return len(self.tasks) - self.online_count

        await wait_until(count_offline, lambda count: not count, timeout=180)

    async def _maintain_connection(self, record):
        failure_count, headers = 0, {"Authorization": f"Bearer {record['token']}"}
        while True:
            is_online = False
            with suppress(aiohttp.ClientError, OSError):
                async with self.http.ws_connect(record["connect_url"], headers=headers) as socket:
                    await socket.send_json({"type": "hello", "capacity": 200})
                    async for message in socket:
                        frame = json.loads(message.data) if message.type == aiohttp.WSMsgType.TEXT else {}
                        if frame.get("type") == "welcome" and not is_online:
                            is_online, failure_count = True, 0
                            self.online_count += 1
                        elif frame.get("type") == "task":
                            await self._complete_task(socket, frame)
            self.online_count -= is_online
            await asyncio.sleep(compute_backoff_seconds(failure_count))
            failure_count += 1

    async def _complete_task(self, socket, task):
        self.delivered_count += len(task["comments"])
        if future := self.task_futures.pop(task["issue"]["id"], None):
            future.set_result(None)
        await socket.send_json({"type": "started", "run_id": task["run_id"]})
        await socket.send_json({"type": "finished", "run_id": task["run_id"], "outcome": "completed"})


@asynccontextmanager
async def open_workspace(stack, runtimes, agents=0, issues=0):
    async with create_team(stack) as team:
        team.fleet, owner = Fleet(team.http), team.owner
        records = await gather_in_batches(
            runtimes, lambda index: owner.post("/v1/runtimes", {"name": f"r{index}"}), batch_size=50
        )
        bindings = (
            {"runtime_id": record["id"], "max_concurrent_runs": 50} for record in itertools.cycle(records)
        )
        team.agents = [await owner.create_agent(f"A{index}", **next(bindings)) for index in range(agents)]
        team.issues = await gather_in_batches(issues, lambda _: owner.create_issue())
        try:
            for record in records:
                team.fleet.add_runtime(record)
            await team.fleet.wait_until_online()
            yield team
        finally:
            for task in team.fleet.tasks:
                task.cancel()


async def measure_task_latency(team):
    issue, started_at = team.issues[0], time.monotonic()
    future = team.fleet.task_futures[issue["id"]] = asyncio.Future()
    await team.owner.post(f"/v1/issues/{issue['id']}/comments", {"body": format_mention(team.agents[0])})
    await asyncio.wait_for(future, 120)
    return time.monotonic() - started_at


async def measure_fleet(stack, options):
    async with open_workspace(stack, options.runtimes, agents=1, issues=1) as team:
        await asyncio.sleep(12)
        print(f"{team.fleet.online_count} runtimes online. MB: {measure_memory_mb(stack.children.values())}")
        print(f"A comment reaches one in {await measure_task_latency(team) * 1000:.0f} ms", flush=True)
        await stack.kill("runtime-gateway")
        killed_at = time.monotonic()
        await stack.start("runtime-gateway")
        await team.fleet.wait_until_online()
        print(f"All reconnected {time.monotonic() - killed_at:.1f} s after the gateway was killed.")
        await measure_task_latency(team)
        print(f"MB: {measure_memory_mb(stack.children.values())}")


async def measure_overload(stack, options):
    async with open_workspace(stack, 8, 16, 2000) as noisy, open_workspace(stack, 1, 1, 1) as quiet:
        print(f"Idle, the quiet workspace waits {await measure_task_latency(quiet) * 1000:.0f} ms")
        for writer_count in options.writers:
            status_counts, deadline = Counter(), time.monotonic() + options.seconds
            writer_tasks = asyncio.gather(
                *(post_until(deadline, noisy, status_counts) for _ in range(writer_count))
            )
            await asyncio.sleep(options.seconds / 4)
            started_at = time.monotonic()
            initial_delivered_count = noisy.fleet.delivered_count
            initial_accepted_count = status_counts[201]
            latencies = []
            memory = [measure_memory_mb(stack.children.values())]
            while time.monotonic() < deadline:
                latencies.append(await measure_task_latency(quiet))
                await asyncio.sleep(0.2)
            seconds = time.monotonic() - started_at
            delivered_count = noisy.fleet.delivered_count - initial_delivered_count
            memory.append(measure_memory_mb(stack.children.values()))
            accepted_rate = (status_counts[201] - initial_accepted_count) / seconds
            print(
                f"{writer_count} writers: {accepted_rate:.0f} accepted and {delivered_count / seconds:.0f} "
                f"delivered a second, statuses {dict(status_counts)}; the quiet workspace "
                f"waits {statistics.median(latencies):.2f} s, at most {max(latencies):.2f} s\n"
                f"  MB: {memory[0]} to {memory[1]}",
                flush=True,
            )
            await writer_tasks
            await wait_until(
                lambda: noisy.owner.get("/v1/runs", active=True, limit=1), lambda page: not page["items"], 180
            )


async def post_until(deadline, team, status_counts):
    headers = {"Authorization": f"Bearer {team.owner.token}"}
    while time.monotonic() < deadline:
        url = f"{team.url}/v1/issues/{random.choice(team.issues)['id']}/comments"
        async with team.http.post(
            url, json={"body": format_mention(random.choice(team.agents))}, headers=headers
        ) as response:
            await response.read()
        status_counts[response.status] += 1
        if retry_after := response.headers.get("Retry-After"):
            await asyncio.sleep(float(retry_after) * random.uniform(1, 1.5))


async def measure_soak(stack, options):
    async with run_load(stack, rate=options.rate, writer_count=32, issue_count=64) as load:
        for _ in range(10):
            await asyncio.sleep(options.seconds / 10)
            memory_mb = measure_memory_mb([*stack.children.values(), *stack.servers.children])
            print(
                f"{load.history.elapsed_seconds:5.0f} s, {load.comment_count} comments, MB: {memory_mb}",
                flush=True,
            )
        await load.finish(timeout=120)
    print_violations(check_history(load.history.entries))


async def main(options):
    raise_open_file_limit()
    async with run_temporary_stack() as stack:
        await BENCHMARKS[options.measure](stack, options)


BENCHMARKS = {"fleet": measure_fleet, "overload": measure_overload, "soak": measure_soak}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=BENCHMARKS)
    parser.add_argument("--runtimes", type=int, default=5000)
    parser.add_argument("--writers", type=int, nargs="+", default=[32, 128, 1280])
    parser.add_argument("--seconds", type=float, default=20, help="of each step of overload, or of the soak")
    parser.add_argument("--rate", type=float, default=60, help="actions per second in the soak")
    uvloop.run(main(parser.parse_args()))
