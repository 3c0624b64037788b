"""Automatic and manual retries, and failure notifications."""

from datetime import UTC, datetime, timedelta

from tests.integration.runs.scenario import extract_ids


def build_near_reset_time():
    return (datetime.now(UTC) + timedelta(seconds=0.3)).isoformat()


async def test_transient_failure_is_retried_automatically_with_same_comment(scenario):
    comment, first = await scenario.start_run()

    failed = await scenario.runtime.finish_run(first, "failed", reason="network")

    second = await scenario.runtime.start_next_run()
    assert (second["run_id"], second["attempt"]) == (failed["retried_as"], 2)
    assert extract_ids(second["comments"]) == [comment["id"]]
    await scenario.owner.wait_for_delivery(
        comment, state="delivered", run_id=first["run_id"], retry_run_id=second["run_id"]
    )
    assert not await scenario.owner.list_all("/v1/inbox")


async def test_retry_coalesces_with_queued_run(scenario):
    first_comment, first = await scenario.start_run()
    waiting = await scenario.mention_agent("after")

    await scenario.runtime.finish_run(first, "failed", reason="overloaded")
    merged = await scenario.runtime.start_next_run()
    await scenario.runtime.finish_run(merged)

    assert (merged["run_id"], extract_ids(merged["comments"])) == (
        waiting["run_id"],
        extract_ids([first_comment, waiting]),
    )
    assert await scenario.list_received_tasks() == [first, merged]


async def test_provider_reset_time_is_exposed_and_delays_new_comments(scenario):
    _, task = await scenario.start_run()
    reset = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=3)

    failed = await scenario.runtime.finish_run(task, "failed", reason="quota", retry_at=reset.isoformat())
    comment = await scenario.mention_agent()

    retry = await scenario.owner.wait_for_run(failed["retried_as"], state="queued", wait_reason="retry_at")
    assert datetime.fromisoformat(retry["retry_at"]) == reset
    await scenario.owner.wait_for_delivery(comment, reason="retry_at", run_id=retry["id"])


async def test_third_failure_notifies_requesting_agent_and_member_once(scenario):
    bea = await scenario.owner.create_agent("Bea", scenario.runtime)
    _, ada_task = await scenario.start_run()
    await scenario.team.create_run_client(ada_task).post_comment(scenario.issue, "@Bea run the tests")
    for _ in range(3):
        last = await scenario.runtime.start_next_run()
        await scenario.runtime.finish_run(
            last, "failed", reason="quota", retry_at=build_near_reset_time(), message="Secret detail"
        )
    await scenario.send_report("finished", run_id=last["run_id"], outcome="failed")

    report = (await scenario.list_comments())[-1]
    await scenario.owner.wait_for_delivery(report, scenario.agent, state="waiting")
    await scenario.runtime.finish_run(ada_task)
    report_task = await scenario.runtime.start_next_run()
    await scenario.runtime.finish_run(report_task, "failed", reason="auth")

    assert (extract_ids(report_task["comments"]), report["author"]["id"]) == ([report["id"]], bea["id"])
    assert "quota" in report["body"] and "Secret" not in report["body"]
    assert {item["run_id"] for item in await scenario.wait_for_inbox_items("failed")} == {
        last["run_id"],
        report_task["run_id"],
    }
    assert len(await scenario.list_comments()) == 3, (
        "The failure of a run that a report triggered must not be reported"
    )


async def test_permanent_failure_needs_manual_retry_which_targets_original_agent(scenario):
    bea = await scenario.owner.create_agent("Bea", scenario.runtime)
    path = f"/v1/issues/{scenario.issue['id']}"
    await scenario.owner.patch(path, {"assignee": {"type": "agent", "id": scenario.agent["id"]}})
    first = await scenario.runtime.receive_frame("task")
    change = await scenario.owner.patch(
        path, {"assignee": {"type": "agent", "id": bea["id"]}, "start": False}
    )
    await scenario.owner.wait_for_routing(change["change_id"])
    await scenario.runtime.send("started", run_id=first["run_id"])
    failed = await scenario.runtime.finish_run(first, "failed", reason="auth", message="Sign in again.")
    assert (failed["reason"], failed["message"], failed["retried_as"]) == ("auth", "Sign in again.", None)

    run_id = await scenario.retry_run(first)

    second = await scenario.runtime.start_next_run()
    assert (second["run_id"], second["agent_id"], second["focus"]) == (run_id, scenario.agent["id"], "issue")
    for run in (first, second):
        assert (await scenario.owner.expect_error("POST", f"/v1/runs/{run['run_id']}/retry"))[
            "code"
        ] == "not_retryable"


async def test_retry_requires_access_and_excludes_members_without_it(scenario):
    bob = await scenario.team.add_member("Bob")
    await scenario.disconnect_runtime()
    bob_comment, owner_comment = await scenario.mention_agent(author=bob), await scenario.mention_agent()
    await scenario.stop_run(owner_comment)
    await scenario.update_agent(access="only_me")

    assert (await bob.expect_error("POST", f"/v1/runs/{bob_comment['run_id']}/retry"))["status"] == 403
    await scenario.retry_run(owner_comment)

    await scenario.owner.wait_for_delivery(bob_comment, state="refused")
    await scenario.runtime.connect()
    assert extract_ids((await scenario.runtime.start_next_run())["comments"]) == [owner_comment["id"]]


async def test_failure_before_start_leaves_delivery_failed_and_retryable(scenario):
    comment = await scenario.mention_agent()

    failed = await scenario.runtime.finish_run(
        await scenario.runtime.receive_frame("task"), "failed", reason="No disk in /home/o"
    )

    assert (failed["reason"], failed["message"]) == ("tool_failed", "No disk in /home/o")
    await scenario.owner.wait_for_delivery(comment, state="failed", reason="run_failed")
    await scenario.owner.post(scenario.build_delivery_path(comment, "retry"), {})
    await scenario.runtime.start_next_run()
    await scenario.owner.wait_for_delivery(comment, state="delivered")
