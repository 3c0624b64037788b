"""Stopping a run, and the changes that end runs: rebinding, archiving, removal and lost Access."""

from tests.integration.runs.scenario import extract_ids


async def test_stop_cancels_immediately_and_releases_slot_on_confirmation(scenario):
    _, task = await scenario.start_run()
    follow_up = await scenario.mention_agent("after")

    assert (await scenario.stop_run(task))["reason"] == "stopped"
    assert (await scenario.runtime.receive_frame("stop"))["run_id"] == task["run_id"]
    assert (await scenario.team.create_run_client(task).expect_error("GET", "/v1/issues"))["status"] == 401
    assert await scenario.list_received_tasks() == [task]
    await scenario.runtime.send("finished", run_id=task["run_id"], outcome="completed")

    assert (await scenario.runtime.start_next_run())["run_id"] == follow_up["run_id"]
    await scenario.owner.wait_for_run(task["run_id"], state="cancelled")


async def test_run_stopped_while_offline_exits_before_successor_starts(scenario):
    _, task = await scenario.start_run()
    await scenario.disconnect_runtime()
    await scenario.stop_run(task)
    follow_up = await scenario.mention_agent()

    await scenario.runtime.connect(active_run_ids=[task["run_id"]])

    assert (await scenario.runtime.receive_frame("stop"))["run_id"] == task["run_id"]
    assert await scenario.list_received_tasks() == [task]
    await scenario.runtime.finish_run(task, "cancelled")
    assert (await scenario.runtime.start_next_run())["run_id"] == follow_up["run_id"]


async def test_stop_requires_access_admin_role_or_runtime_ownership(scenario):
    bob, cy, dee = [
        await scenario.team.add_member(*arguments) for arguments in (["Bob"], ["Cy"], ["Dee", "admin"])
    ]
    bob_runtime = await scenario.team.add_runtime(bob, shared=True)
    await scenario.update_agent(runtime_id=bob_runtime.id, access="only_me")

    for member in (bob, dee, scenario.owner):
        comment = await scenario.mention_agent(issue=await scenario.owner.create_issue())
        path = f"/v1/runs/{comment['run_id']}/stop"
        assert (await cy.expect_error("POST", path))["status"] == 403
        await member.post(path)
        await bob_runtime.receive_frame("stop")


async def test_completed_run_cannot_be_stopped(scenario):
    _, task = await scenario.start_run()
    await scenario.runtime.finish_run(task)

    assert (await scenario.owner.expect_error("POST", f"/v1/runs/{task['run_id']}/stop"))[
        "code"
    ] == "finished"


async def test_rebinding_requires_confirmation_cancels_runs_and_redirects_retries(scenario):
    other = await scenario.team.add_runtime()
    first_comment, task = await scenario.start_run()
    follow_up = await scenario.mention_agent("after")
    unconfirmed = await scenario.owner.expect_error(
        "PATCH", f"/v1/agents/{scenario.agent['id']}", {"runtime_id": other.id}
    )
    assert unconfirmed["code"] == "unfinished_runs"

    await scenario.update_agent(runtime_id=other.id, cancel_runs=True)

    await scenario.runtime.receive_frame("stop")
    await scenario.owner.wait_for_run(task["run_id"], state="cancelled", reason="rebound")
    await scenario.owner.wait_for_delivery(follow_up, state="failed", reason="rebound")
    await scenario.retry_run(task)
    retry_task = await other.start_next_run()
    assert extract_ids(retry_task["comments"]) == [first_comment["id"]]
    await scenario.owner.post(scenario.build_delivery_path(follow_up, "retry"), {"choice": "steer"})
    assert (await other.receive_frame("steer"))["comment_id"] == follow_up["id"]


async def test_comment_deleted_after_rebinding_is_not_dispatched(scenario):
    other = await scenario.team.add_runtime(connect=False)
    await scenario.disconnect_runtime()
    kept, deleted = await scenario.mention_agent(), await scenario.mention_agent()
    await scenario.update_agent(runtime_id=other.id, cancel_runs=True)
    await scenario.owner.wait_for_run(kept["run_id"], state="cancelled")
    await scenario.retry_run(kept)

    await scenario.owner.delete(f"/v1/comments/{deleted['id']}")
    await scenario.owner.create_agent("Bea", scenario.runtime)
    await scenario.owner.post_comment(scenario.issue, "@Bea this follows the deletion into the old queue")
    await other.connect()

    assert extract_ids((await other.start_next_run())["comments"]) == [kept["id"]]


async def test_archiving_agent_cancels_its_unfinished_runs(scenario):
    _, task = await scenario.start_run()
    follow_up = await scenario.mention_agent("after")

    await scenario.update_agent(archived=True)

    assert (await scenario.runtime.receive_frame("stop"))["run_id"] == task["run_id"]
    for run in (task, follow_up):
        await scenario.owner.wait_for_run(run["run_id"], state="cancelled", reason="archived")
    await scenario.owner.wait_for_delivery(follow_up, state="refused", reason="archived")


async def test_deleting_issue_stops_its_run_and_starts_no_successor(scenario):
    _, task = await scenario.start_run()
    await scenario.mention_agent("after")

    await scenario.owner.delete(f"/v1/issues/{scenario.issue['id']}")

    await scenario.send_report(
        "finished", run_id=(await scenario.runtime.receive_frame("stop"))["run_id"], outcome="cancelled"
    )
    assert await scenario.list_received_tasks() == [task]


async def test_removing_runtime_closes_its_socket_and_releases_its_slots(scenario):
    _, task = await scenario.start_run()

    await scenario.owner.delete(f"/v1/runtimes/{scenario.runtime.id}")

    assert await scenario.runtime.wait_for_close() == 4401
    await scenario.owner.wait_for_run(task["run_id"], state="cancelled", reason="no_runtime")
    other = await scenario.team.add_runtime()
    await scenario.update_agent(runtime_id=other.id)
    await scenario.mention_agent()
    await other.start_next_run()


async def test_access_loss_removes_member_comment_from_queued_run(scenario):
    bob = await scenario.team.add_member("Bob")
    await scenario.disconnect_runtime()
    bob_comment, owner_comment = await scenario.mention_agent(author=bob), await scenario.mention_agent()

    await scenario.update_agent(access="only_me")

    await scenario.owner.wait_for_delivery(bob_comment, state="refused", reason="not_allowed")
    assert await scenario.wait_for_inbox_items("refused", bob)
    await scenario.runtime.connect()
    task = await scenario.runtime.start_next_run()
    assert extract_ids(task["comments"]) == [owner_comment["id"]]
    await scenario.owner.wait_for_run(task["run_id"], actor_ids=[scenario.owner.id])


async def test_removed_member_steer_and_unstarted_task_are_not_resent(scenario):
    bob = await scenario.team.add_member("Bob")
    _, running = await scenario.start_run()
    unstarted = await scenario.mention_agent(author=bob, issue=await scenario.owner.create_issue())
    await scenario.runtime.receive_frame("task")
    await scenario.disconnect_runtime()
    steer = await scenario.mention_agent("steer", author=bob)

    await scenario.owner.delete(f"/v1/members/{bob.id}")
    await scenario.runtime.connect(active_run_ids=[running["run_id"]])

    for comment in (unstarted, steer):
        await scenario.owner.wait_for_delivery(comment, state="refused", reason="not_allowed")
    assert len(await scenario.list_received_tasks()) == 2
    assert not scenario.runtime.get_frames("steer")
