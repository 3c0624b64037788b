"""User-visible latency, with real Claude Code and a scripted model: `python -m bench.runtime_waits`.

It starts a temporary stack and daemon, and needs what `make test` installs. Times are medians, in ms.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import psutil

from callup_local.data_directory import find_free_port
from callup_runtime.tools.claude import ENABLED_TOOLS, FIXED_VARIABLES
from tests.support.api import Client
from tests.support.cli import CLI_COMMAND
from tests.support.computer import Computer, get_tool_binary
from tests.support.fake_gateway import FakeGateway, RunHandle, build_task
from tests.support.model_server import DelayedReply, ScriptedModelServer, ShellCall, TextReply
from tests.support.repositories import create_repository
from tests.support.waiting import filter_alive, wait_until

THINK_TIME_SECONDS = 1
"""Between a run and the next comment: a lower bound for a person."""


class Installation:
    """The API and the daemon under test."""

    def __init__(self, client, computer):
        self.client, self.computer, self.pid = client, computer, computer.process.pid

    async def add_agent(self):
        runtime_id = await self.computer.wait_until_online()
        body = {
            "name": f"Ada {time.time_ns()}",
            "runtime_id": runtime_id,
            "tool": "claude",
            "allowed_tools": ["Bash"],
        }
        return (await self.client.post("/v1/agents", body))["id"]

    async def add_project(self, path):
        return (await self.client.post("/v1/projects", {"name": path.name, "repository": str(path)}))["id"]

    async def add_issue(self, project_id=None):
        return (await self.client.create_issue("Fix it", project_id=project_id))["id"]

    async def post_comment(self, issue_id, body):
        await self.client.post(f"/v1/issues/{issue_id}/comments", {"body": body})

    async def list_active_run_ids(self, issue_id):
        runs = await self.client.list_all(f"/v1/issues/{issue_id}/runs")
        return [run["id"] for run in runs if run["state"] in ("queued", "dispatched", "running")]

    async def stop_run(self, run_id):
        await self.client.post(f"/v1/runs/{run_id}/stop")


@asynccontextmanager
async def run_installation(root, model):
    command = [*CLI_COMMAND, "start", "--dir", root / "stack", "--port", str(find_free_port())]
    stack = await asyncio.create_subprocess_exec(*command, stdout=subprocess.DEVNULL)
    computer = None
    try:
        await wait_until((root / "stack" / "credentials.json").exists, timeout=600)
        credentials = json.loads((root / "stack" / "credentials.json").read_text())
        computer = Computer(root / "computer", credentials["url"], credentials["token"], model, ["claude"])
        computer.configure(allow=["Bash"])
        await computer.start()
        async with aiohttp.ClientSession() as http:
            yield Installation(Client(http, credentials["url"], credentials["token"]), computer)
    finally:
        if computer:
            await computer.stop()
        stack.terminate()
        await stack.wait()


class LatencyBenchmark:
    def __init__(self, installation, model, source):
        self.installation, self.model, self.source = installation, model, source
        self.results = defaultdict(list)

    async def set_up(self):
        self.agent = await self.installation.add_agent()
        self.project = await self.installation.add_project(self.source)
        for project in (None, self.project):
            await self.measure_first_request(None, await self.installation.add_issue(project), self.agent)

    async def run_round(self):
        add_issue = self.installation.add_issue
        issue = await add_issue()
        first = await self.measure_first_request("Comment to first request, new issue", issue, self.agent)
        self.results["Bytes in the first request"].append(len(first.text.encode()))
        await self.measure_first_request("The same for a follow-up", issue, self.agent)
        await self.measure_first_request(
            "The same in a cloned repository", await add_issue(self.project), self.agent
        )
        await self.measure_stop(await add_issue())
        await self.measure_first_request(
            "The same for an agent's first run", await add_issue(), await self.installation.add_agent()
        )
        # Restore the first agent's prestarted tools, which the new agent's may have evicted.
        for project in (self.project, None):
            await self.measure_first_request(None, await add_issue(project), self.agent)

    async def measure_first_request(self, label, issue, agent):
        await asyncio.sleep(THINK_TIME_SECONDS if label else 0)
        marker, script = self.model.add_script(TextReply("Done."))
        started_at = time.perf_counter()
        await self.installation.post_comment(issue, f"[@Ada](mention://agent/{agent}) {marker}")
        await wait_until(lambda: script.requests)
        if label:
            self.results[label].append((script.requests[0].received_at - started_at) * 1000)

        async def is_idle():
            return not await self.installation.list_active_run_ids(issue)

        await wait_until(is_idle)
        return script.requests[0]

    async def measure_stop(self, issue):
        marker, _ = self.model.add_script(ShellCall("sleep 300"), DelayedReply(TextReply("Never.")))
        await self.installation.post_comment(issue, f"[@Ada](mention://agent/{self.agent}) {marker}")
        await asyncio.sleep(THINK_TIME_SECONDS)
        daemon = psutil.Process(self.installation.pid)
        [command] = await wait_until(
            lambda: [process for process in daemon.children(True) if process.name() == "sleep"]
        )
        tree = [command, *(process for process in command.parents() if process in daemon.children(True))]
        [run_id] = await self.installation.list_active_run_ids(issue)
        started_at, stop_task = time.perf_counter(), asyncio.create_task(self.installation.stop_run(run_id))
        while filter_alive(*tree) and time.perf_counter() < started_at + 30:
            await asyncio.sleep(0.002)
        self.results["Stop to the tool and its command being gone"].append(
            (time.perf_counter() - started_at) * 1000
        )
        await stop_task

    async def measure_idle_daemon(self, seconds=5):
        await asyncio.sleep(THINK_TIME_SECONDS)
        daemon = psutil.Process(self.installation.pid)
        initial_switch_count = daemon.num_ctx_switches().voluntary
        await asyncio.sleep(seconds)
        self.results[f"Idle daemon's wake-ups in {seconds} s"].append(
            daemon.num_ctx_switches().voluntary - initial_switch_count
        )
        self.results["Idle daemon, MB"].append(daemon.memory_info().rss / 2**20)

    def get_medians(self):
        return {name: round(statistics.median(values), 1) for name, values in self.results.items()}


async def measure_tool_alone(root, model):
    """The size of Claude Code's first request: by default, and without the features that Callup disables."""
    computer, sizes = Computer(root / "alone", "", "", model), []
    for options, variables in (([], {}), ([f"--tools={','.join(ENABLED_TOOLS)}"], FIXED_VARIABLES)):
        marker, script = model.add_script(TextReply("Done."))
        command = [get_tool_binary("claude"), "--print", "--permission-mode=acceptEdits", *options]
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=computer.env | variables,
            cwd=computer.home,
        )
        await process.communicate(marker.encode())
        sizes.append(len(script.requests[0].text.encode()))
    return {"Bytes with Claude Code alone": sizes[0], "The same without what Callup turns off": sizes[1]}


async def measure_concurrent_runs(root, model, count=20):
    """The daemon's response time while `count` tools start, run and exit. The heartbeat timeout is 20 s."""
    async with FakeGateway() as gateway:
        computer = Computer(root / "many", gateway.url, "token", model, ["claude"])
        await computer.start()
        try:
            await computer.wait_until_online()
            release_event = asyncio.Event()
            scripts = [
                model.add_script(DelayedReply(TextReply("Done. " * 1000), release_event))
                for _ in range(count)
            ]
            runs, delays = [await gateway.start_run("claude", marker) for marker, _ in scripts], []
            while not all(run.get_frames("finished") for run in runs):
                if all(script.requests for _, script in scripts):
                    release_event.set()
                started_at = time.perf_counter()
                await RunHandle(gateway, build_task("none")).stop()
                delays.append((time.perf_counter() - started_at) * 1000)
            assert all([await run.wait_for_output() for run in runs]) and len(gateway.hellos) == 1
        finally:
            await computer.stop()
    return {f"Slowest response on the socket with {count} tools at once": round(max(delays), 1)}


async def main(rounds):
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        async with ScriptedModelServer() as model:
            async with run_installation(root, model) as installation:
                benchmark = LatencyBenchmark(installation, model, create_repository(root / "shop"))
                await benchmark.set_up()
                for _ in range(rounds):
                    await benchmark.run_round()
                await benchmark.measure_idle_daemon()
            results = (
                benchmark.get_medians()
                | await measure_tool_alone(root, model)
                | await measure_concurrent_runs(root, model)
            )
    for name, value in results.items():
        print(f"{name:58}{value:>10,}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8)
    asyncio.run(main(parser.parse_args().rounds))
