"""Coalescing, dispatch order, capacity and wait reasons."""

import pytest

from tests.integration.runs.scenario import extract_ids


async def test_triggers_coalesce_in_order_into_one_queued_run(scenario):
    _, first = await scenario.start_run()
    comments = [await scenario.mention_agent("after") for _ in range(3)]

    await scenario.owner.wait_for_delivery(comments[0], state="waiting", reason="behind_run")
    await scenario.runtime.finish_run(first)

    second = await scenario.runtime.start_next_run()
    assert extract_ids(second["comments"]) == extract_ids(comments)
    assert {comment["run_id"] for comment in comments} == {second["run_id"]}


@pytest.mark.parametrize("ending", ["fails", "is stopped"])
async def test_comment_queued_behind_failed_or_stopped_run_is_delivered(scenario, ending):
    _, first = await scenario.start_run()
    comment = await scenario.mention_agent("after")

    if ending == "fails":
        await scenario.runtime.finish_run(first, "failed", reason="auth")
    else:
        await scenario.stop_run(first)
        await scenario.runtime.finish_run(first, "cancelled")

    assert extract_ids((await scenario.runtime.start_next_run())["comments"]) == [comment["id"]]
    await scenario.owner.wait_for_delivery(comment, state="delivered")


async def test_skipped_agent_is_not_triggered_when_its_run_finishes(scenario):
    _, task = await scenario.start_run()
    comment = await scenario.mention_agent("skip")

    await scenario.runtime.finish_run(task)

    assert await scenario.list_received_tasks() == [task]
    assert not scenario.runtime.get_frames("steer")
    await scenario.owner.wait_for_delivery(comment, state="skipped", reason="unticked")


async def test_cancelled_queued_run_stays_cancelled(scenario):
    _, task = await scenario.start_run()
    follow_up = await scenario.mention_agent("after")
    await scenario.stop_run(follow_up)

    await scenario.runtime.finish_run(task)
    await scenario.owner.patch(f"/v1/comments/{follow_up['id']}", {"body": "@Ada reworded"}, wait=True)
    await scenario.runtime.connect()
    later, successor = await scenario.start_run()

    assert extract_ids(successor["comments"]) == [later["id"]]
    await scenario.owner.wait_for_delivery(follow_up, state="withdrawn", reason="stopped")
    await scenario.owner.wait_for_run(follow_up["run_id"], state="cancelled")


async def test_queued_run_reflects_edits_and_deletions(scenario):
    await scenario.disconnect_runtime()
    edited, deleted = await scenario.mention_agent(), await scenario.mention_agent()

    await scenario.owner.patch(f"/v1/comments/{edited['id']}", {"body": "@Ada the other test"})
    await scenario.owner.delete(f"/v1/comments/{deleted['id']}")
    last = await scenario.mention_agent()
    await scenario.runtime.connect()

    comments = (await scenario.runtime.start_next_run())["comments"]
    assert extract_ids(comments) == extract_ids([edited, last])
    assert comments[0]["body"].endswith("the other test")


async def test_empty_queued_run_is_cancelled_and_not_retryable(scenario):
    await scenario.disconnect_runtime()
    comment = await scenario.mention_agent()

    await scenario.owner.delete(f"/v1/comments/{comment['id']}")

    await scenario.owner.wait_for_run(comment["run_id"], state="cancelled", reason="deleted")
    assert (await scenario.owner.expect_error("POST", f"/v1/runs/{comment['run_id']}/retry"))[
        "code"
    ] == "not_retryable"


async def test_runs_are_dispatched_by_priority_then_age(scenario):
    await scenario.disconnect_runtime()
    issues = [
        await scenario.owner.create_issue(priority=priority)
        for priority in ("none", "low", "urgent", "low", "none")
    ]
    for issue in issues:
        await scenario.mention_agent(issue=issue)
    await scenario.owner.patch(f"/v1/issues/{issues[4]['id']}", {"priority": "high"})
    await scenario.mention_agent(issue=issues[4])

    await scenario.runtime.connect(capacity=1)

    for index in (2, 4, 1, 3, 0):
        task = await scenario.runtime.receive_frame("task")
        assert task["issue"]["id"] == issues[index]["id"]
        await scenario.runtime.finish_run(task)


async def test_wait_reason_tracks_runtime_and_agent_state(scenario):
    await scenario.update_agent(max_concurrent_runs=1)
    _, first = await scenario.start_run()
    run_id = (await scenario.mention_agent(issue=await scenario.owner.create_issue()))["run_id"]
    await scenario.owner.wait_for_run(run_id, state="queued", wait_reason="agent_busy")

    await scenario.disconnect_runtime()
    await scenario.owner.wait_for_run(run_id, wait_reason="runtime_offline")
    await scenario.update_agent(max_concurrent_runs=2)
    await scenario.runtime.connect(capacity=1, active_run_ids=[first["run_id"]])
    await scenario.owner.wait_for_run(run_id, state="queued", wait_reason="runtime_full")

    await scenario.runtime.finish_run(first)
    await scenario.owner.wait_for_run(run_id, state="dispatched", wait_reason=None)


async def test_agent_concurrency_limit_leaves_slots_for_other_agents(scenario):
    await scenario.owner.create_agent("Bea", scenario.runtime)
    for _ in range(8):
        await scenario.mention_agent(issue=await scenario.owner.create_issue())
    await scenario.owner.post_comment(scenario.issue, "@Bea go")

    assert [task["agent"]["name"] for task in await scenario.list_received_tasks()] == ["Ada"] * 6 + ["Bea"]

    await scenario.update_agent(max_concurrent_runs=8)
    for _ in range(9):
        await scenario.runtime.receive_frame("task")


async def test_runtime_with_zero_capacity_gets_no_task(scenario):
    await scenario.runtime.connect(capacity=0)

    await scenario.owner.wait_for_delivery(
        await scenario.mention_agent(), state="waiting", reason="runtime_full"
    )

    assert not await scenario.list_received_tasks()
