"""A runtime disconnects and reconnects."""

from tests.integration.runs.scenario import extract_ids
from tests.support.api import FakeRuntime


async def test_reconnect_preserves_run_and_resends_unread_steers(scenario):
    _, task = await scenario.start_run()
    read, unread = await scenario.mention_agent("steer"), await scenario.mention_agent("steer")
    await scenario.send_report("steer_read", run_id=task["run_id"], comment_id=read["id"])
    await scenario.disconnect_runtime()
    await scenario.owner.wait_for_run(task["run_id"], state="running", wait_reason="runtime_offline")
    offline_steer = await scenario.mention_agent("steer")
    scenario.runtime.frames.clear()

    await scenario.runtime.connect(active_run_ids=[task["run_id"]])

    assert not await scenario.list_received_tasks()
    assert [steer["comment_id"] for steer in scenario.runtime.get_frames("steer")] == extract_ids(
        [unread, offline_steer]
    )
    await scenario.owner.wait_for_run(task["run_id"], state="running", wait_reason=None)


async def test_reconnect_retries_missing_run_and_resends_unstarted_task(scenario):
    _, started = await scenario.start_run()
    await scenario.mention_agent(issue=await scenario.owner.create_issue())
    unstarted = await scenario.runtime.receive_frame("task")

    await scenario.runtime.connect()

    resent_task = await scenario.runtime.receive_frame("task")
    assert (resent_task["run_id"], resent_task["comments"]) == (unstarted["run_id"], unstarted["comments"])
    failed = await scenario.owner.wait_for_run(started["run_id"], state="failed", reason="runtime_restarted")
    await scenario.owner.wait_for_run(failed["retried_as"], attempt=2)


async def test_run_finished_while_offline_is_reported_after_reconnect(scenario):
    _, task = await scenario.start_run()

    await scenario.runtime.connect(active_run_ids=[task["run_id"]])
    await scenario.runtime.finish_run(task, output="Done on the train.")

    assert (await scenario.list_comments())[-1]["body"] == "Done on the train."


async def test_newer_connection_replaces_older_connection(scenario):
    old_runtime = scenario.runtime
    new_runtime = FakeRuntime(
        scenario.owner,
        {"id": old_runtime.id, "token": old_runtime.token, "connect_url": old_runtime.connect_url},
    )
    scenario.team.runtimes.append(new_runtime)

    await new_runtime.connect()

    assert await old_runtime.wait_for_close() == 4409
    await scenario.mention_agent()
    await new_runtime.start_next_run()
    await new_runtime.wait_for_presence(online=True)


async def test_run_survives_gateway_and_scheduler_restart(scenario, stack):
    _, task = await scenario.start_run()
    follow_up = await scenario.mention_agent("after")

    for name in ("runtime-gateway", "scheduler"):
        await stack.kill(name)
        await stack.start(name)
    await scenario.runtime.connect(active_run_ids=[task["run_id"]])
    await scenario.runtime.finish_run(task)

    assert extract_ids((await scenario.runtime.start_next_run())["comments"]) == [follow_up["id"]]
    assert len(await scenario.list_received_tasks()) == 2
