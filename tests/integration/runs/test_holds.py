"""Deliveries that the hop limit or a token budget holds."""

import pytest

from tests.integration.runs.scenario import extract_ids


async def run_mention_chain(scenario, hop_count):
    """Make Ada and Bea mention each other, and return the mention whose hop is `hop_count`."""
    for _ in range(hop_count):
        task = await scenario.runtime.receive_frame("task")
        other = "Bea" if task["agent_id"] == scenario.agent["id"] else "Ada"
        await scenario.runtime.send(
            "finished", run_id=task["run_id"], outcome="completed", output=f"@{other} you"
        )
    await scenario.owner.wait_for_run(task["run_id"], state="completed")
    return (await scenario.list_comments())[-1]


@pytest.fixture
async def bea(scenario):
    return await scenario.owner.create_agent("Bea", scenario.runtime)


async def test_hop_51_is_held_and_resume_resets_hop_count(scenario, bea):
    await scenario.mention_agent()

    last = await run_mention_chain(scenario, 51)

    await scenario.owner.wait_for_delivery(last, state="held", reason="long_chain")
    assert [item["comment_id"] for item in await scenario.wait_for_inbox_items("held")] == [last["id"]]
    assert extract_ids(await scenario.owner.list_all("/v1/held")) == [last["id"]]
    assert len(await scenario.list_received_tasks()) == 51
    await scenario.owner.post(scenario.build_delivery_path(last, "resume", bea))
    await scenario.owner.wait_for_delivery(await run_mention_chain(scenario, 2), state="waiting")
    assert not await scenario.owner.list_all("/v1/held")


async def test_hop_count_spans_issues_and_held_delivery_can_be_dropped(scenario, bea):
    await scenario.owner.patch("/v1/workspace", {"max_hops": 1})
    _, ada_task = await scenario.start_run()
    await scenario.team.create_run_client(ada_task).create_issue(assignee={"type": "agent", "id": bea["id"]})
    bea_client = scenario.team.create_run_client(await scenario.runtime.start_next_run())
    held = await bea_client.post_comment(await scenario.owner.create_issue(), "@Ada and this one")
    await scenario.owner.wait_for_delivery(held, state="held")

    await scenario.owner.post(scenario.build_delivery_path(held, "drop"))

    await scenario.owner.wait_for_delivery(held, state="withdrawn", reason="dropped")
    assert (await scenario.owner.expect_error("POST", scenario.build_delivery_path(held, "resume")))[
        "code"
    ] == "not_held"
    assert len(await scenario.list_received_tasks()) == 2


async def test_member_steer_resets_hop_count(scenario, bea):
    await scenario.owner.patch("/v1/workspace", {"max_hops": 1})
    await scenario.owner.post_comment(scenario.issue, "@Bea go")
    await run_mention_chain(scenario, 1)
    task = await scenario.runtime.start_next_run()
    await scenario.send_report(
        "steer_read", run_id=task["run_id"], comment_id=(await scenario.mention_agent("steer"))["id"]
    )

    await scenario.team.create_run_client(task).post_comment(scenario.issue, "@Bea back to you")

    assert (await scenario.runtime.receive_frame("task"))["agent_id"] == bea["id"]


async def test_null_max_hops_disables_hop_limit(scenario, bea):
    await scenario.owner.patch("/v1/workspace", {"max_hops": 1})
    await scenario.owner.patch("/v1/workspace", {"max_hops": None})
    await scenario.mention_agent()

    await scenario.owner.wait_for_delivery(await run_mention_chain(scenario, 3), state="waiting")


async def test_deleting_issue_with_held_delivery_stops_runs_on_every_runtime(scenario):
    other = await scenario.team.add_runtime()
    await scenario.owner.create_agent("Bea", other)
    await scenario.owner.patch("/v1/workspace", {"max_hops": 1})
    await scenario.team.create_run_client((await scenario.start_run())[1]).post_comment(
        scenario.issue, "@Bea go"
    )
    held = await scenario.team.create_run_client(await other.start_next_run()).post_comment(
        scenario.issue, "@Ada go"
    )
    await scenario.owner.wait_for_delivery(held, state="held")

    await scenario.owner.delete(f"/v1/issues/{scenario.issue['id']}")

    await scenario.runtime.receive_frame("stop")
    await other.receive_frame("stop")
    assert not await scenario.owner.list_all("/v1/held")


async def test_exhausted_budget_stops_executing_runs_and_holds_new_ones_until_raised(scenario):
    await scenario.update_agent(daily_token_budget=100)
    (_, first_task), (_, second_task) = (
        await scenario.start_run(),
        await scenario.start_run(issue=await scenario.owner.create_issue()),
    )
    await scenario.send_report(
        "usage", run_id=first_task["run_id"], usage={"input_tokens": 60, "cached_tokens": 9000}
    )
    assert not scenario.runtime.get_frames("stop")

    await scenario.runtime.send("usage", run_id=second_task["run_id"], usage={"output_tokens": 40})

    for task in (first_task, second_task):
        await scenario.runtime.receive_frame("stop")
        assert (await scenario.runtime.finish_run(task, "cancelled"))["reason"] == "budget"
    assert len(await scenario.wait_for_inbox_items("failed")) == 2
    held, dropped = await scenario.mention_agent(), await scenario.mention_agent()
    await scenario.owner.wait_for_delivery(held, state="held", reason="budget")
    await scenario.owner.wait_for_run(held["run_id"], state="queued", wait_reason="held")
    assert len(await scenario.wait_for_inbox_items("held")) == 1
    assert (await scenario.owner.expect_error("POST", scenario.build_delivery_path(held, "resume")))[
        "code"
    ] == "budget"
    await scenario.owner.post(scenario.build_delivery_path(dropped, "drop"))
    await scenario.owner.wait_for_delivery(dropped, state="withdrawn")
    await scenario.update_agent(daily_token_budget=101)
    assert extract_ids((await scenario.runtime.start_next_run())["comments"]) == [held["id"]]


async def test_lowering_budget_below_usage_stops_executing_run(scenario):
    _, task = await scenario.start_run()
    await scenario.send_report("usage", run_id=task["run_id"], usage={"input_tokens": 500})

    await scenario.update_agent(daily_token_budget=100)

    await scenario.owner.wait_for_run(task["run_id"], state="cancelled", reason="budget")
