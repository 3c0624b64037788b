"""A run's log, usage, approvals and output."""

from callup_contracts import limits


def build_steps(*indexes):
    return [{"index": index, "kind": "message", "text": f"Step {index}"} for index in indexes]


async def test_steps_are_streamed_in_order_and_deduplicated(scenario):
    _, task = await scenario.start_run()
    run_id, path = task["run_id"], f"/v1/runs/{task['run_id']}/steps"
    await scenario.runtime.send("steps", run_id=run_id, steps=build_steps(2, 1))
    await scenario.wait_for_steps(task, 2)
    last = (await scenario.owner.get(path))["last"]

    assert (await scenario.send_report("steps", run_id=run_id, steps=build_steps(*range(2, 251))))[
        "type"
    ] == "ack"

    assert [step["index"] for step in await scenario.wait_for_steps(task, 250)] == list(range(1, 251))
    assert (await scenario.owner.get(path, cursor=last))["items"][0]["text"] == "Step 3"
    assert (await scenario.owner.get(path, order="newest", limit=1))["items"][0]["index"] == 250
    assert (await scenario.owner.expect_error("GET", path, cursor="elsewhere"))["status"] == 422


async def test_step_with_out_of_range_timestamp_gets_server_time(scenario):
    _, task = await scenario.start_run()

    await scenario.runtime.send(
        "steps", run_id=task["run_id"], steps=[build_steps(1)[0] | {"at": "0001-01-01T00:00:00+14:00"}]
    )

    assert (await scenario.wait_for_steps(task, 1))[0]["at"] > "2020"


async def test_usage_updates_during_run_and_unknown_usage_is_null(scenario):
    path = f"/v1/issues/{scenario.issue['id']}/usage"
    assert (await scenario.runtime.finish_run((await scenario.start_run())[1]))["usage"] is None
    unknown_usage_counts = {"runs_without_usage": 1, "runs_without_cost": 0}
    assert await scenario.owner.get(path) == {"usage": None, "runs": 1, **unknown_usage_counts}
    usage = {"input_tokens": 10, "output_tokens": 5, "cached_tokens": 100, "cost_usd": 0.25}

    for _ in range(2):
        _, task = await scenario.start_run()
        await scenario.runtime.send("usage", run_id=task["run_id"], usage=usage)
        await scenario.owner.wait_for_run(task["run_id"], state="running", usage=usage)
        await scenario.runtime.finish_run(task, usage=usage)

    doubled_usage = {name: 2 * value for name, value in usage.items()}
    assert await scenario.owner.get(path) == {"usage": doubled_usage, "runs": 3, **unknown_usage_counts}


async def test_only_runtime_owner_decides_approval_and_decision_survives_reconnect(scenario):
    admin = await scenario.team.add_member("Dee", "admin")
    _, task = await scenario.start_run(author=admin)
    run_id, path = task["run_id"], f"/v1/runs/{task['run_id']}/approvals/a1"
    approval = {"id": "a1", "tool": "Bash", "detail": "make deploy", "decision": "always"}
    await scenario.runtime.send("approval_request", run_id=run_id, approval=approval)
    await scenario.owner.wait_for_run(run_id, needs_approval=True, approvals=[approval | {"decision": None}])
    assert [item["run_id"] for item in await scenario.wait_for_inbox_items("approval")] == [run_id]
    assert (await admin.expect_error("POST", path, {"decision": "once"}))["status"] == 403
    await scenario.disconnect_runtime()

    await scenario.owner.post(path, {"decision": "deny"})
    await scenario.runtime.connect(active_run_ids=[run_id])

    assert (await scenario.runtime.receive_frame("approval"))["decision"] == "deny"
    await scenario.owner.wait_for_run(run_id, needs_approval=False)
    assert (await scenario.owner.expect_error("POST", path, {"decision": "once"}))["code"] == "answered"
    assert (await scenario.owner.expect_error("POST", path + "x", {"decision": "once"}))["status"] == 404


async def test_output_is_posted_as_reply_to_last_trigger_and_routed(scenario):
    bea = await scenario.owner.create_agent("Bea", scenario.runtime)
    await scenario.disconnect_runtime()
    _, last = await scenario.mention_agent(), await scenario.mention_agent()
    await scenario.runtime.connect()

    await scenario.runtime.finish_run(await scenario.runtime.start_next_run(), output="@Bea please review")

    assert (await scenario.list_comments())[-1]["parent_id"] == last["id"]
    assert (await scenario.runtime.receive_frame("task"))["agent_id"] == bea["id"]


async def test_output_is_not_posted_if_blank_or_run_has_commented(scenario):
    await scenario.runtime.finish_run((await scenario.start_run())[1], output="\ufeff \r\n")
    _, task = await scenario.start_run()
    await scenario.team.create_run_client(task).post_comment(scenario.issue, "Said already.")

    await scenario.runtime.finish_run(task, output="And again.")

    assert [comment["body"] for comment in await scenario.list_comments() if comment["run_id"]] == [
        "Said already."
    ]


async def test_oversized_output_is_truncated_with_notice(scenario):
    await scenario.runtime.finish_run((await scenario.start_run())[1], output="é" * 150_000)

    body = (await scenario.list_comments())[-1]["body"]
    assert len(body.encode()) <= limits.MAX_TEXT_BYTES
    assert body.startswith("é" * 100_000) and "The whole output is attached" in body
