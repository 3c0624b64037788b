"""Every route, frame, command and screen, in a small workspace and in a large one: `python -m bench.wide`.

`--only` selects benchmarks. It runs on a temporary stack. Times are medians in ms, one request at a time. The
workspaces alternate, so that both see the same machine load. Building the large one takes a minute or two.
"""

import argparse
import asyncio
import itertools
import shlex
import statistics
import time
from collections import defaultdict
from contextlib import AsyncExitStack, contextmanager

import uvloop
from tabulate import tabulate

from bench import commands
from bench.common import gather_in_batches, measure_memory_mb, run_temporary_stack
from bench.cycles import FILLER, open_cycle_load
from bench.workspaces import create_thread, enlarge_workspace
from callup_comments.operator import open_operator
from callup_local.launcher import raise_open_file_limit
from tests.e2e.web.chromium import launch_chromium
from tests.e2e.web.page_object import DESKTOP, sign_in
from tests.integration.access.seeded_workspace import AUTHENTICATED_ROUTES, seed_workspace
from tests.support.api import format_mention
from tests.support.cli import Cli
from tests.support.factories import build_actor_ref, build_issue_path
from tests.support.team import create_team

SMALL = {"issues": 100, "comments": 1000, "agents": 20, "members": 20}
LARGE = {"issues": 100_000, "comments": 1_000_000, "agents": 1000, "members": 5000}
PAUSE_SECONDS, LOAD_SECONDS = 0.02, 8
LIST_PATHS = (
    *("issues?status=todo&assignee_id=none", "issues?status=todo&priority=urgent", "issues?q=zebra"),
    *("issues?q=fails+rare", "issues?q=lobin+paker", "issues?q=lo&status=blocked", "names?q=ag"),
)
SETTINGS = "preferences account tokens agents agents/new squads runtimes quick-actions general members"
SCREENS = [
    *("issues", "board", "issues/CAL-50", "inbox", "chats", "runs"),
    *(f"settings/{name}" for name in [*SETTINGS.split(), "projects", "statuses"]),
]
TRACK_LAST_CHANGE_SCRIPT = """new MutationObserver(() => { window.changedAt = performance.now() })
    .observe(document, { subtree: true, childList: true, characterData: true })"""
_tags = map(str, itertools.count())


class TimedWorkspace:
    """One of the two workspaces, with the durations measured in it."""

    def __init__(self, stack, team, size):
        self.stack, self.team, self.owner, self.size = stack, team, team.owner, size
        self.durations = defaultdict(list)

    @contextmanager
    def record_duration(self, name):
        started_at = time.perf_counter()
        yield
        self.durations[name].append(1000 * (time.perf_counter() - started_at))

    async def measure_step(self, name, *steps):
        """Record the last step's duration, and return its result. The other steps run concurrently."""
        await asyncio.sleep(PAUSE_SECONDS)
        others = asyncio.gather(*steps[:-1])
        with self.record_duration(name):
            value = await steps[-1]
        await others
        return value


async def measure_routes(workspace):
    """Each route of the API, as the contract test calls it."""
    seeded = await seed_workspace(workspace.team, next(_tags))
    for name, route in AUTHENTICATED_ROUTES.items():
        if name != "PUT /v1/me/password":
            status, text = await workspace.measure_step(
                name,
                seeded.send_request(seeded.runtime.token if route.runtime else workspace.owner.token, name),
            )
            assert status < 300 or status == 409, (name, text)
    for path in LIST_PATHS:
        await workspace.measure_step(f"GET /v1/{path}", workspace.owner.get(f"/v1/{path}"))
    await workspace.measure_step(
        "POST /v1/invitations, then /v1/members", workspace.team.add_member(f"Eve{seeded.ids['tag']}")
    )


async def measure_threads(workspace):
    """In the large workspace, the thread has 10,000 comments."""
    owner = workspace.owner
    if not workspace.durations:
        workspace.thread = await create_thread(workspace.team, workspace.size["comments"] // 100)
        await owner.create_agent("Offline", await workspace.team.add_runtime(connect=False))
    issue, root = workspace.thread
    drafts = {"a mention": {"body": "@Offline go"}, "a reply": {"body": "And", "parent_id": root["id"]}}
    for _ in range(5):
        for name, draft in (drafts | {"@all": {"body": "@all look"}}).items():
            await workspace.measure_step(
                f"preview {name}", owner.post(build_issue_path(issue, "/comments/preview"), draft)
            )
            await workspace.measure_step(
                f"post {name}", owner.post(build_issue_path(issue, "/comments"), draft)
            )
        newest = owner.get(
            build_issue_path(issue, "/comments"), thread_id=root["id"], order="newest", limit=10
        )
        await workspace.measure_step("the thread's newest", newest)


async def measure_frames(workspace):
    """From each kind of request to its frame at the runtime, and from each report to its acknowledgement."""
    owner, tag, runtime = workspace.owner, next(_tags), await workspace.team.add_runtime(capacity=100)
    ada, *others = await gather_in_batches(
        51, lambda index: owner.create_agent(f"Ada {tag} {index}", runtime)
    )
    issue = await owner.create_issue()

    def post_comment(body, **fields):
        return owner.post(build_issue_path(issue, "/comments"), {"body": body, **fields})

    async def measure_report(kind, task, **fields):
        request = runtime.send(kind, run_id=task["run_id"], ref=kind, **fields)
        await workspace.measure_step(f"{kind} to ack", request, runtime.receive_frame("ack"))

    async def receive_tasks(count):
        return [await runtime.receive_frame("task") for _ in range(count)]

    await workspace.measure_step(
        "hello to welcome", runtime.send("hello", capacity=100), runtime.receive_frame("welcome")
    )
    await runtime.connect(capacity=100)
    task = await workspace.measure_step(
        "mention to task", post_comment(f"{format_mention(ada)} {FILLER}"), runtime.receive_frame("task")
    )
    await measure_report("started", task)
    await measure_report("steps", task, steps=[{"index": 1, "kind": "message", "text": FILLER}])
    await measure_report("usage", task, usage={"input_tokens": 10, "output_tokens": 10})
    await measure_report("approval_request", task, approval={"id": "a", "tool": "Bash", "detail": "ls"})
    steer = await workspace.measure_step(
        "mention to steer", post_comment(format_mention(ada)), runtime.receive_frame("steer")
    )
    await measure_report("steer_read", task, comment_id=steer["comment_id"], step=1)
    await measure_report("finished", task, outcome="completed", output="Done.")
    await owner.wait_for_run(task["run_id"], state="completed")
    reply = (await owner.list_all(build_issue_path(issue, "/comments")))[-1]
    for name, count, send_trigger in (
        ("reply to task", 1, lambda: post_comment(FILLER, parent_id=reply["id"])),
        (
            "assignment to task",
            1,
            lambda: owner.patch(build_issue_path(issue), {"assignee": build_actor_ref(ada)}),
        ),
        ("250 KB to task", 1, lambda: post_comment(f"{format_mention(ada)} {FILLER * 1000}")),
        ("50 targets to their tasks", 50, lambda: post_comment(" ".join(map(format_mention, others)))),
    ):
        await asyncio.sleep(0.3)
        for task in await workspace.measure_step(name, send_trigger(), receive_tasks(count)):
            await runtime.send("finished", run_id=task["run_id"], outcome="completed")
        await owner.wait_for_run(task["run_id"], state="completed")


async def measure_cli(workspace):
    """Excludes Python's start-up and imports, except for the last three commands."""
    seeded = await seed_workspace(workspace.team, next(_tags))
    command = Cli(workspace.team.url, workspace.owner.token)
    for line in commands.COMMAND_LINES:
        await workspace.measure_step(line, command(*shlex.split(line.format_map(seeded.ids))))
    for line in ("--help", "issue list", "comment add CAL-1 hello"):
        with workspace.record_duration(f"as a process: {line}"):
            async with command.spawn(*line.split()) as process:
                assert await process.wait_for_exit() == 0


async def measure_screens(workspace):
    """From the start of navigation to the page's last change, with the script in the browser's cache."""
    async with launch_chromium() as browser, await browser.new_context(viewport=DESKTOP) as context:
        await sign_in(context, workspace.owner)
        await context.add_init_script(TRACK_LAST_CHANGE_SCRIPT)
        page = await context.new_page()
        for screen in SCREENS:
            await page.goto(f"{workspace.team.url}/{screen}")
            is_stable_script = "() => document.querySelector('.shell') && performance.now() - changedAt > 350"
            await page.wait_for_function(is_stable_script, polling=50)
            workspace.durations[screen].append(await page.evaluate("changedAt"))


async def measure_loads(stack, small, large):
    async with AsyncExitStack() as exit_stack:
        cycle_load, rows = await exit_stack.enter_async_context(open_cycle_load(stack)), []

        async def add_load_row(name, writers, pause_seconds=0):
            await cycle_load.measure_load(writers, 2, pause_seconds)
            rows.append({"load": name} | await cycle_load.measure_load(writers, LOAD_SECONDS, pause_seconds))

        async def read_stream(response):
            async for _ in response.content.iter_any():
                pass

        team, owner = large.team, large.owner
        small_agents = await cycle_load.start_runtimes(small.team)
        agents = await cycle_load.start_runtimes(team)
        await add_load_row(
            "small, 128 writers", await cycle_load.create_writers(small.team, small_agents, 128)
        )
        await add_load_row(
            "large, 128 writers", writers := await cycle_load.create_writers(team, agents, 128)
        )
        issue = await owner.create_issue()
        await add_load_row(
            "one issue, 64 writers", [itertools.repeat((owner, issue, agent)) for agent in agents]
        )
        single_runtime_agents = await cycle_load.start_runtimes(team, 1, 64, capacity=200)
        await add_load_row(
            "one runtime, 128 writers", await cycle_load.create_writers(team, single_runtime_agents, 128)
        )
        async with AsyncExitStack() as pages:
            headers = {"Authorization": f"Bearer {owner.token}"}
            stream_requests = (team.http.get(f"{team.url}/v1/stream", headers=headers) for _ in range(500))
            for response in [await pages.enter_async_context(request) for request in stream_requests]:
                pages.callback(asyncio.create_task(read_stream(response)).cancel)
            await add_load_row("500 open streams, quiet", writers[:1], pause_seconds=0.2)
            await add_load_row("500 open streams, 16 writers", writers[:16])
        stack_operator = await exit_stack.enter_async_context(open_operator(stack.settings))

        async def create_small_workspace(_):
            small_team = await exit_stack.enter_async_context(create_team(stack, stack_operator))
            return (
                small_team.owner,
                await small_team.owner.create_issue(),
                (await cycle_load.start_runtimes(small_team, 1, 1))[0],
            )

        pairs = await gather_in_batches(1000, create_small_workspace, batch_size=25)
        await add_load_row(
            "1,000 workspaces, 128 writers", [itertools.cycle(pairs[index::128]) for index in range(128)]
        )
        print(
            "",
            tabulate(rows, "keys", floatfmt=".1f"),
            f"MB: {measure_memory_mb(cycle_load.children)}",
            sep="\n",
        )


ROUNDS = {measure_routes: 5, measure_threads: 5, measure_frames: 5, measure_cli: 3, measure_screens: 1}


def get_benchmark_name(benchmark):
    return benchmark.__name__.removeprefix("measure_")


async def compare_workspaces(benchmark, *workspaces):
    for _ in range(ROUNDS[benchmark]):
        for workspace in workspaces:
            await benchmark(workspace)
    medians = [
        {name: statistics.median(values) for name, values in workspace.durations.items()}
        for workspace in workspaces
    ]
    rows = [
        (name, small_ms, medians[1][name], medians[1][name] / small_ms)
        for name, small_ms in medians[0].items()
    ]
    print(
        "",
        tabulate(rows, [get_benchmark_name(benchmark), "small", "large", "ratio"], floatfmt=".1f"),
        sep="\n",
    )
    for workspace in workspaces:
        workspace.durations.clear()


async def main(names):
    raise_open_file_limit()
    async with (
        run_temporary_stack() as stack,
        create_team(stack) as small_team,
        create_team(stack) as large_team,
    ):
        workspaces = TimedWorkspace(stack, small_team, SMALL), TimedWorkspace(stack, large_team, LARGE)
        for workspace in workspaces:
            await enlarge_workspace(stack, workspace.team, **workspace.size)
        for benchmark in ROUNDS:
            if get_benchmark_name(benchmark) in names:
                await compare_workspaces(benchmark, *workspaces)
        if "loads" in names:
            await measure_loads(stack, *workspaces)


if __name__ == "__main__":
    benchmark_names = [*(get_benchmark_name(benchmark) for benchmark in ROUNDS), "loads"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmark_names, default=benchmark_names)
    uvloop.run(main(parser.parse_args().only))
