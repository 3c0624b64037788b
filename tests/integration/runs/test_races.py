"""Concurrent comments against runs that continually start and finish.

`FULL_COUNTS=1` selects 1,000 races, 15 bursts of comment kind, and 10,000 comments in one run.
"""

import asyncio
import os
import random
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

import pytest

from tests.integration.runs.scenario import extract_ids
from tests.support.api import format_mention
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until

USE_FULL_COUNTS = os.environ.get("FULL_COUNTS") == "1"
RACE_COUNT, BURST_COUNT, COALESCED_COMMENT_COUNT = (1000, 15, 10_000) if USE_FULL_COUNTS else (200, 3, 2000)


class FakeTool:
    """Executes a fake runtime's tasks. A receipt is a (comment id, run id, delivery state) tuple."""

    def __init__(self, runtime):
        self.runtime, self.random = runtime, random.Random(5)
        self.receipts_by_issue, self.issue_ids_by_run, self.open_run_ids = (
            defaultdict(list),
            {},
            defaultdict(asyncio.Queue),
        )

    @asynccontextmanager
    async def run_in_background(self):
        async with asyncio.TaskGroup() as self.task_group:
            frame_reader = self.task_group.create_task(self._process_frames())
            yield self
            frame_reader.cancel()

    async def finish_run_after(self, run_id, delay_seconds):
        await asyncio.sleep(delay_seconds)
        del self.issue_ids_by_run[run_id]
        await self.runtime.send("finished", run_id=run_id, outcome="completed")

    async def _process_frames(self):
        """Process frames in arrival order, like a real runtime."""
        processed_count = 0
        while True:
            new_frames = self.runtime.frames[processed_count:]
            processed_count += len(new_frames)
            for frame in new_frames:
                if frame["type"] == "task":
                    await self._handle_task(frame)
                elif frame["type"] == "steer":
                    await self._handle_steer(frame)
            await asyncio.sleep(0.002)

    async def _handle_task(self, task):
        run_id, issue_id = task["run_id"], task["issue"]["id"]
        assert issue_id not in self.issue_ids_by_run.values(), (
            f"Issue {issue_id} already has an executing run"
        )
        self.issue_ids_by_run[run_id] = issue_id
        self.receipts_by_issue[issue_id] += [
            (comment["id"], run_id, "delivered") for comment in task["comments"]
        ]
        await self.runtime.send("started", run_id=run_id)
        if any(comment["body"].endswith("stay") for comment in task["comments"]):
            self.open_run_ids[issue_id].put_nowait(run_id)
        else:
            self.task_group.create_task(self.finish_run_after(run_id, self.random.uniform(0, 0.03)))

    async def _handle_steer(self, steer):
        if issue_id := self.issue_ids_by_run.get(steer["run_id"]):
            self.receipts_by_issue[issue_id].append((steer["comment_id"], steer["run_id"], "read"))
            await self.runtime.send("steer_read", run_id=steer["run_id"], comment_id=steer["comment_id"])

    async def wait_for_receipts(self, issue, count):
        def count_receipts():
            return len(self.receipts_by_issue[issue["id"]])

        await wait_until(count_receipts, lambda actual_count: actual_count >= count)


async def post_without_waiting(client, issue, body, **fields):
    return await client.post(f"/v1/issues/{issue['id']}/comments", {"body": body, **fields})


async def wait_for_stored_receipts(scenario, issue):
    """Return the receipts of the issue's stored deliveries, once none is waiting."""

    async def read_receipts():
        comments = await scenario.owner.list_all(f"/v1/issues/{issue['id']}/comments", limit=500)
        unrouted = [{"run_id": None, "state": "waiting"}]
        return [
            (comment["id"], delivery["run_id"], delivery["state"])
            for comment in comments
            for delivery in comment["deliveries"] or unrouted
        ]

    return await wait_until(
        read_receipts, lambda stored_receipts: all(state != "waiting" for _, _, state in stored_receipts)
    )


async def wait_until_idle(scenario):
    await wait_until(lambda: scenario.owner.list_all("/v1/runs", active=True), lambda runs: not runs)
    await scenario.list_received_tasks()


async def test_steer_racing_run_completion_is_delivered_exactly_once(scenario):
    await scenario.update_agent(max_concurrent_runs=20)
    issues, target_run_ids = [await scenario.owner.create_issue() for _ in range(20)], {}
    loop, agent_id = asyncio.get_running_loop(), scenario.agent["id"]

    async def race_steers(issue):
        for round_number in range(1, RACE_COUNT // len(issues) + 1):
            started_at = loop.time()
            await post_without_waiting(scenario.owner, issue, "@Ada stay", delivery={agent_id: "after"})
            run_id = await asyncio.wait_for(tool.open_run_ids[issue["id"]].get(), DEFAULT_TIMEOUT_SECONDS)
            # A steer takes about as long as that task did, at any machine load.
            finish_call = tool.finish_run_after(
                run_id, tool.random.uniform(0, 1.6) * min(loop.time() - started_at, 1)
            )
            steer_call = post_without_waiting(
                scenario.owner, issue, "@Ada turn", delivery={agent_id: "steer"}, seen_runs={agent_id: run_id}
            )
            target_run_ids[(await asyncio.gather(steer_call, finish_call))[0]["id"]] = run_id
            await tool.wait_for_receipts(issue, 2 * round_number)

    async with FakeTool(scenario.runtime).run_in_background() as tool:
        await asyncio.gather(*map(race_steers, issues))
        stored_receipts = [await wait_for_stored_receipts(scenario, issue) for issue in issues]
        await wait_until_idle(scenario)

    assert stored_receipts == [tool.receipts_by_issue[issue["id"]] for issue in issues]
    outcomes = Counter(
        (state, run_id == target_run_ids[comment_id])
        for receipts in stored_receipts
        for comment_id, run_id, state in receipts
        if comment_id in target_run_ids
    )
    assert outcomes.total() == RACE_COUNT
    assert outcomes.keys() <= {("read", True), ("delivered", False)}
    sent_steer_ids = {steer["comment_id"] for steer in scenario.runtime.get_frames("steer")}
    assert len(scenario.runtime.get_frames("steer")) == len(sent_steer_ids)
    if USE_FULL_COUNTS:
        assert 0 < outcomes["read", True] < len(sent_steer_ids), "Expected both read and unread steers"


@pytest.mark.parametrize("kind", ["mentions", "plain comments"])
async def test_concurrent_comment_bursts_are_delivered_exactly_once_in_order(scenario, kind):
    writers = [await scenario.team.add_member(f"Writer {number}") for number in range(8)]
    assignment_fields = {"assignee": {"type": "agent", "id": scenario.agent["id"]}, "start": False}
    body = f"{format_mention(scenario.agent)} and this" if kind == "mentions" else "And this"

    async def write_comments(writer, issue):
        for _ in range(25):
            await post_without_waiting(writer, issue, body)

    async def run_burst():
        issue = await scenario.owner.create_issue(**(assignment_fields if kind == "plain comments" else {}))
        await post_without_waiting(scenario.owner, issue, "@Ada stay")
        run_id = await asyncio.wait_for(tool.open_run_ids[issue["id"]].get(), DEFAULT_TIMEOUT_SECONDS)
        await asyncio.gather(
            tool.finish_run_after(run_id, 0.1), *(write_comments(writer, issue) for writer in writers)
        )
        await tool.wait_for_receipts(issue, 201)
        return issue, await wait_for_stored_receipts(scenario, issue)

    bursts = []
    async with FakeTool(scenario.runtime).run_in_background() as tool:
        for preference in ("steer", "after", "steer"):
            for writer in writers:
                await writer.patch("/v1/me", {"reply_preference": preference})
            bursts += await asyncio.gather(*(run_burst() for _ in range(BURST_COUNT // 3)))
        await wait_until_idle(scenario)

    assert [len(stored_receipts) for _, stored_receipts in bursts] == [201] * BURST_COUNT
    assert [tool.receipts_by_issue[issue["id"]] == stored_receipts for issue, stored_receipts in bursts] == [
        True
    ] * BURST_COUNT


async def test_thousands_of_comments_coalesce_into_one_run_with_pagination(scenario):
    _, first = await scenario.start_run()
    await scenario.owner.patch("/v1/me", {"reply_preference": "after"})
    body, posted = f"{format_mention(scenario.agent)} one more", []

    remaining_indexes = iter(range(COALESCED_COMMENT_COUNT - 1))

    async def write_comments():
        for _ in remaining_indexes:
            posted.append(await post_without_waiting(scenario.owner, scenario.issue, body))

    await asyncio.gather(*(write_comments() for _ in range(99)))
    posted.append(await scenario.mention_agent("restart"))
    await scenario.runtime.finish_run(await scenario.runtime.receive_frame("stop"), "cancelled")

    task = await scenario.runtime.receive_frame("task")
    comments, cursor, run = task["comments"], task["more_comments"], scenario.team.create_run_client(task)
    assert cursor is not None
    while cursor:
        page = await run.get(f"/v1/runs/{task['run_id']}/comments", cursor=cursor, limit=500)
        comments, cursor = comments + page["items"], page["next"]
    assert extract_ids(comments) == extract_ids(sorted(posted, key=lambda comment: comment["number"]))
    assert [comment["overrides"] for comment in comments] == [False] * (COALESCED_COMMENT_COUNT - 1) + [True]
    assert (await run.expect_error("GET", f"/v1/runs/{first['run_id']}/comments"))["status"] == 403
    await scenario.runtime.finish_run(task)
    await scenario.owner.wait_for_delivery(posted[-1], state="delivered", run_id=task["run_id"])
