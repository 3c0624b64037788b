"""A load of cycles. A cycle is a mention, pushed to a runtime that starts and finishes its run immediately.

No two cycles in flight share an issue and an agent, so none is coalesced. A duplicate or lost task is an
error.
"""

import asyncio
import itertools
import statistics
import time
from collections import deque
from contextlib import asynccontextmanager

from bench.common import gather_in_batches, measure_cpu_seconds
from tests.support.api import ApiError, format_mention
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS

FILLER = "The export stops at the first empty row, and says nothing. Can you find the cause? " * 3
_ISSUES_PER_WRITER = 4
_RECENT_RUN_COUNT = 32
"""Enough for the recent runs to cover every busy partition."""
_serial_numbers = itertools.count()


class CycleLoad:
    def __init__(self, stack, task_group):
        self.children = [*stack.children.values(), *stack.servers.children]
        self.runtime_tasks = []
        self.cycle_count = 0
        self.cpu_ms_per_cycle = {}
        """By process name, for the latest `measure_load`."""
        self._task_group = task_group
        self._arrival_futures = {}
        self._recent_runs = deque(maxlen=_RECENT_RUN_COUNT)

    async def start_runtimes(self, team, runtime_count=16, agents_per_runtime=4, **hello_fields):
        """Returns the runtimes' agents."""
        agents = []
        for _ in range(runtime_count):
            runtime = await team.add_runtime(**hello_fields)
            agents += await _create_agents(team, runtime, agents_per_runtime)
            self.runtime_tasks.append(self._task_group.create_task(self._complete_tasks(runtime)))
        return agents

    async def create_writers(self, team, agents, writer_count):
        """Each writer cycles through `agents` on a few issues that no other writer uses."""
        issues = await gather_in_batches(
            writer_count * _ISSUES_PER_WRITER, lambda _: team.owner.create_issue()
        )

        def generate_targets(writer_index):
            writer_issues = issues[writer_index::writer_count]
            for index in itertools.count(writer_index):
                yield team.owner, writer_issues[index // 5 % len(writer_issues)], agents[index % len(agents)]

        return [generate_targets(index) for index in range(writer_count)]

    async def measure_load(self, writers, seconds, pause_seconds=0.0):
        """A writer is an iterator of `(member, issue, agent)`. It advances when its last task has arrived."""
        latencies = []

        async def run_writer(targets):
            while (sent_at := time.perf_counter()) < started_at + seconds:
                arrival = await self._post_mention(*next(targets))
                latencies.append(await asyncio.wait_for(arrival, DEFAULT_TIMEOUT_SECONDS) - sent_at)
                await asyncio.sleep(pause_seconds)

        started_at = time.perf_counter()
        initial_cpu_seconds = {child.name: measure_cpu_seconds(child) for child in self.children}
        await asyncio.gather(*map(run_writer, writers))
        await self._wait_for_projections()
        self.cycle_count = len(latencies)
        self.cpu_ms_per_cycle = {
            child.name: (measure_cpu_seconds(child) - initial_cpu_seconds[child.name])
            / self.cycle_count
            * 1000
            for child in self.children
        }
        return {
            "cycles/s": self.cycle_count / (time.perf_counter() - started_at),
            "CPU ms/cycle": sum(self.cpu_ms_per_cycle.values()),
            "to task p50 ms": statistics.median(latencies) * 1000,
            "p99 ms": statistics.quantiles(latencies, n=100, method="inclusive")[98] * 1000,
        }

    async def measure_backlog(self, team, run_count):
        """Runs per second, from when the runtime that `run_count` runs are queued for connects."""
        owner, runtime = team.owner, await team.add_runtime(connect=False)
        agents, arrivals = await _create_agents(team, runtime, 20), []
        issues = await gather_in_batches(run_count // len(agents), lambda _: owner.create_issue())
        for agent in agents:
            arrivals += await asyncio.gather(*(self._post_mention(owner, issue, agent) for issue in issues))
        comments = await owner.list_all(f"/v1/issues/{issues[-1]['id']}/comments")
        await owner.wait_for_routing(comments[-1]["id"])
        started_at = time.perf_counter()
        await runtime.connect()
        self.runtime_tasks.append(self._task_group.create_task(self._complete_tasks(runtime)))
        await asyncio.wait_for(asyncio.gather(*arrivals), 5 * DEFAULT_TIMEOUT_SECONDS)
        await self._wait_for_projections()
        return len(arrivals) / (time.perf_counter() - started_at)

    async def _complete_tasks(self, runtime):
        while True:
            task = await runtime.receive_frame("task", timeout=None)
            runtime.frames.clear()
            self._recent_runs.append((runtime.owner, task["run_id"]))
            for comment in task["comments"]:
                self._arrival_futures.pop(comment["body"].rpartition(" ")[2]).set_result(time.perf_counter())
            await runtime.send("started", run_id=task["run_id"])
            await runtime.send("finished", run_id=task["run_id"], outcome="completed")

    async def _post_mention(self, member, issue, agent):
        """Returns a future of the time at which the task arrives."""
        marker = str(next(_serial_numbers))
        arrival = self._arrival_futures[marker] = asyncio.get_running_loop().create_future()
        body = {"body": f"{format_mention(agent)} {FILLER}{marker}", "delivery": {agent["id"]: "after"}}
        while True:
            try:
                await member.post(f"/v1/issues/{issue['id']}/comments", body)
                return arrival
            except ApiError as error:
                # An overloaded service responds 429 with `Retry-After: 1`. The delay counts as latency.
                if error.status != 429:
                    raise
            await asyncio.sleep(1)

    async def _wait_for_projections(self):
        """Run projections lag under load, and writing them is part of a cycle."""
        for member, run_id in list(self._recent_runs):
            await member.wait_for_run(run_id, state="completed")


async def _create_agents(team, runtime, count):
    return [await team.owner.create_agent(f"Worker {next(_serial_numbers)}", runtime) for _ in range(count)]


@asynccontextmanager
async def open_cycle_load(stack):
    async with asyncio.TaskGroup() as task_group:
        load = CycleLoad(stack, task_group)
        yield load
        for task in load.runtime_tasks:
            task.cancel()
