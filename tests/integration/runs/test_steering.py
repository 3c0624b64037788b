"""The delivery modes for a comment to a running agent, and their receipts."""

import io
import json

import pytest

from callup_contracts import limits
from tests.integration.runs.scenario import extract_ids
from tests.support.waiting import wait_until


async def test_steer_is_waiting_until_read_and_then_records_its_step(scenario):
    _, task = await scenario.start_run()
    run_id = task["run_id"]
    comment = await scenario.mention_agent(text="use the other clock")

    steer = await scenario.runtime.receive_frame("steer")
    assert steer.keys() == {"type", "run_id", "comment_id", "steer_id", "body", "author"}
    assert (steer["run_id"], steer["comment_id"], steer["body"]) == (run_id, comment["id"], comment["body"])
    await scenario.owner.wait_for_delivery(comment, state="waiting", steer=True)
    await scenario.runtime.send("steer_read", run_id=run_id, comment_id=comment["id"], step=4)

    await scenario.owner.wait_for_delivery(comment, state="read", step=4, run_id=run_id)
    (marker_step,) = await scenario.owner.list_all(f"/v1/runs/{run_id}/steps")
    assert (marker_step["kind"], marker_step["index"], marker_step["comment_id"]) == (
        "steer_read",
        4,
        comment["id"],
    )
    await scenario.runtime.finish_run(task)
    assert await scenario.list_received_tasks() == [task]


async def test_reply_preference_is_default_delivery_mode(scenario):
    await scenario.owner.patch("/v1/me", {"reply_preference": "after"})
    await scenario.start_run()

    await scenario.owner.wait_for_delivery(await scenario.mention_agent(), steer=False, reason="behind_run")
    await scenario.owner.wait_for_delivery(await scenario.mention_agent("steer"), steer=True)


async def test_steer_that_narrows_access_must_be_explicit(scenario):
    bob = await scenario.team.add_member("Bob")
    await scenario.owner.create_agent("Private", scenario.runtime, access="only_me")
    _, task = await scenario.start_run()

    await scenario.owner.wait_for_delivery(await scenario.mention_agent(author=bob), steer=False)
    await scenario.owner.wait_for_delivery(await scenario.mention_agent("steer", author=bob), steer=True)

    await scenario.owner.wait_for_run(task["run_id"], actor_ids=[scenario.owner.id, bob.id])


@pytest.mark.parametrize("choice", ["steer", "after", "restart"])
async def test_delivery_mode_is_ignored_without_executing_run(scenario, choice):
    comment, task = await scenario.start_run(mode=choice)

    assert [(item["id"], item["overrides"]) for item in task["comments"]] == [(comment["id"], False)]


@pytest.mark.parametrize("hello", [{"steering": False}, {"tools": [{"name": "command", "steering": False}]}])
async def test_comment_is_queued_if_steering_is_unsupported(scenario, hello):
    await scenario.runtime.connect(**hello)
    if "tools" in hello:
        await wait_until(
            lambda: scenario.owner.get(f"/v1/runtimes/{scenario.runtime.id}"),
            lambda runtime: runtime["tools"],
        )
    await scenario.start_run()

    await scenario.owner.wait_for_delivery(
        await scenario.mention_agent("steer"), steer=False, reason="behind_run"
    )


async def test_comment_with_attachment_is_queued_instead_of_steering(scenario):
    _, task = await scenario.start_run()
    attachment = await scenario.owner.post(
        f"/v1/issues/{scenario.issue['id']}/attachments", data=b"log", name="a.txt"
    )

    await scenario.mention_agent("steer", attachment_ids=[attachment["id"]])
    await scenario.runtime.finish_run(task)

    assert extract_ids((await scenario.runtime.start_next_run())["comments"][0]["attachments"]) == [
        attachment["id"]
    ]
    assert not scenario.runtime.get_frames("steer")


async def test_body_over_frame_limit_reaches_next_run_untruncated(scenario):
    _, first = await scenario.start_run()
    draft = io.BytesIO(json.dumps({"body": "@Ada " + "\x01" * 200_000}).encode())
    path, headers = f"/v1/issues/{scenario.issue['id']}/comments", {"Content-Type": "application/json"}
    comment = await scenario.owner.post(path, data=draft, headers=headers)
    await scenario.owner.wait_for_delivery(comment, steer=False)
    await scenario.runtime.finish_run(first)

    task = await scenario.runtime.start_next_run()
    remaining_page = await scenario.team.create_run_client(task).get(
        f"/v1/runs/{task['run_id']}/comments", cursor=task["more_comments"]
    )

    assert [item["body"] for item in task["comments"] + remaining_page["items"]] == [comment["body"]]
    assert all(len(json.dumps(frame)) < limits.MAX_FRAME_BYTES for frame in scenario.runtime.frames)


async def test_agent_comment_never_steers(scenario):
    await scenario.owner.create_agent("Bea", scenario.runtime)
    await scenario.start_run()
    await scenario.owner.post_comment(scenario.issue, "@Bea go")
    bea = scenario.team.create_run_client(await scenario.runtime.start_next_run())

    comment = await bea.post_comment(scenario.issue, "@Ada look", delivery={scenario.agent["id"]: "steer"})

    await scenario.owner.wait_for_delivery(comment, steer=False, reason="behind_run")


async def test_restart_waits_for_process_exit_and_takes_all_pending_deliveries(scenario):
    _, first = await scenario.start_run()
    waiting, unread, restart = (
        await scenario.mention_agent("after"),
        await scenario.mention_agent("steer"),
        await scenario.mention_agent("restart"),
    )

    assert (await scenario.runtime.receive_frame("stop"))["run_id"] == first["run_id"]
    await scenario.owner.wait_for_run(first["run_id"], state="cancelled", reason="restarted")
    assert await scenario.list_received_tasks() == [first]
    await scenario.runtime.finish_run(first, "cancelled")

    comments = (await scenario.runtime.start_next_run())["comments"]
    assert extract_ids(comments) == extract_ids([waiting, unread, restart])
    assert [comment["overrides"] for comment in comments] == [False, False, True]


async def test_waiting_delivery_can_be_retried_as_restart(scenario):
    _, first = await scenario.start_run()
    comment = await scenario.mention_agent("after")

    await scenario.owner.post(scenario.build_delivery_path(comment, "retry"), {"choice": "restart"})

    await scenario.runtime.finish_run(await scenario.runtime.receive_frame("stop"), "cancelled")
    assert [item["overrides"] for item in (await scenario.runtime.start_next_run())["comments"]] == [True]
    await scenario.owner.wait_for_run(first["run_id"], reason="restarted")


@pytest.mark.parametrize("choice", ["steer", "restart"])
async def test_steer_or_restart_for_finished_run_does_not_affect_successor(scenario, choice):
    _, finished_task = await scenario.start_run()
    await scenario.runtime.finish_run(finished_task)
    _, successor = await scenario.start_run()

    comment = await scenario.mention_agent(choice, seen_runs={scenario.agent["id"]: finished_task["run_id"]})
    await scenario.runtime.finish_run(successor)

    assert extract_ids((await scenario.runtime.start_next_run())["comments"]) == [comment["id"]]
    assert not scenario.runtime.get_frames("steer") + scenario.runtime.get_frames("stop")


@pytest.mark.parametrize("outcome", ["completed", "failed"])
async def test_unread_steer_is_delivered_to_next_run_once(scenario, outcome):
    _, first = await scenario.start_run()
    comment = await scenario.mention_agent("steer")

    await scenario.runtime.finish_run(first, outcome)
    second = await scenario.runtime.start_next_run()
    await scenario.runtime.finish_run(second)

    assert extract_ids(second["comments"]) == [comment["id"]]
    await scenario.owner.wait_for_delivery(comment, state="delivered", steer=False, run_id=second["run_id"])
    assert await scenario.list_received_tasks() == [first, second]


async def test_only_author_can_retry_rejected_steer(scenario):
    bob = await scenario.team.add_member("Bob")
    _, task = await scenario.start_run()
    comment = await scenario.mention_agent("steer")
    first = await scenario.runtime.receive_frame("steer")
    report_fields = {"run_id": task["run_id"], "comment_id": comment["id"]}
    await scenario.runtime.send("steer_failed", **report_fields)
    await scenario.owner.wait_for_delivery(comment, state="failed", reason="steer_rejected")

    assert (await bob.expect_error("POST", scenario.build_delivery_path(comment, "retry"), {}))[
        "status"
    ] == 403
    await scenario.owner.post(scenario.build_delivery_path(comment, "retry"), {})

    assert (await scenario.runtime.receive_frame("steer"))["steer_id"] != first["steer_id"]
    for duplicate_fields in ({}, {"steer_id": first["steer_id"]}):
        assert (await scenario.send_report("steer_failed", **report_fields, **duplicate_fields))[
            "reason"
        ] == "out_of_order"
    await scenario.runtime.send("steer_read", **report_fields)
    await scenario.owner.wait_for_delivery(comment, state="read")
    assert (await scenario.owner.expect_error("POST", scenario.build_delivery_path(comment, "retry"), {}))[
        "code"
    ] == "not_retryable"


async def test_steer_of_stopped_run_fails_and_can_be_retried_as_new_run(scenario):
    first_comment, task = await scenario.start_run()
    comment = await scenario.mention_agent("steer")
    await scenario.stop_run(task)
    await scenario.runtime.finish_run(task, "cancelled")
    await scenario.owner.wait_for_delivery(comment, state="failed", reason="stopped")
    assert await scenario.list_received_tasks() == [task]

    await scenario.owner.post(scenario.build_delivery_path(comment, "retry"), {"choice": "after"})

    assert extract_ids((await scenario.runtime.start_next_run())["comments"]) == [comment["id"]]
    assert extract_ids(await scenario.list_comments()) == extract_ids([first_comment, comment])
