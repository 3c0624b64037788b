"""Runs, steering, approvals and following, against the real services and a scripted runtime."""

import json

import pytest

from tests.support.cli import Cli


@pytest.fixture
async def key(cli, runtime_client):
    await cli("agent", "create", "Ada")
    return (await cli.run_json("issue", "create", "Fix the upload"))["key"]


@pytest.fixture
async def task(cli, runtime_client, key):
    await cli("comment", "add", key, "@Ada go")
    return await runtime_client.start_next_run()


def build_message_steps(index, text):
    return [{"index": index, "kind": "message", "text": text}]


async def test_steer_is_previewed_and_receipt_changes_to_read(cli, runtime_client, key, task, tmp_path):
    (tmp_path / "log.txt").write_text("x")
    preview = ("comment", "add", key, "@Ada left", "--preview")
    assert "add to current run (the default)" in await cli(*preview)
    assert "steer" not in await cli(*preview, "--attach", tmp_path / "log.txt")
    await runtime_client.send(
        "steps", run_id=task["run_id"], steps=build_message_steps(1, "Going \x1b[2Jright")
    )

    assert "Waiting for Ada to read it" in await cli("comment", "add", key, "@Ada left", "--deliver", "steer")
    steer = await runtime_client.receive_frame("steer")
    await runtime_client.send("steer_read", run_id=task["run_id"], comment_id=steer["comment_id"], step=1)

    await cli.wait_for_output("Read by Ada after step 1", "comment", "show", steer["comment_id"])
    await cli.wait_for_output(
        f"| Going \\x1b[2Jright\nRead the comment {steer['comment_id']}", "run", "logs", key
    )


async def test_after_mode_waits_and_restart_mode_stops_run(cli, runtime_client, key, task):
    assert "still working on this issue" in await cli(
        "comment", "add", key, "@Ada next", "--deliver", "Ada=after"
    )
    assert (await cli.run_json("run", "show", key))["id"] == task["run_id"]

    await cli("comment", "add", key, "@Ada anew", "--deliver", "restart", "--seen-run", task["run_id"])

    assert (await runtime_client.receive_frame("stop"))["run_id"] == task["run_id"]
    await runtime_client.send("finished", run_id=task["run_id"], outcome="cancelled")
    assert [c["body"][-4:] for c in (await runtime_client.receive_frame("task"))["comments"]][-2:] == [
        "next",
        "anew",
    ]


async def test_failed_steer_is_retried_as_new_run(cli, runtime_client, key, task):
    comment = (await cli.run_json("comment", "add", key, "@Ada left"))["id"]
    await runtime_client.receive_frame("steer")
    assert "nothing to retry" in await cli.run_failing(5, "comment", "retry", comment)
    await runtime_client.send("steer_failed", run_id=task["run_id"], comment_id=comment)
    await cli.wait_for_output(f"callup comment retry {comment}", "comment", "show", comment)

    await cli("comment", "retry", comment, "--new-run", "--agent", "ada")
    await runtime_client.send("finished", run_id=task["run_id"], outcome="completed")

    assert [c["id"] for c in (await runtime_client.receive_frame("task"))["comments"]] == [comment]


async def test_run_is_stopped_and_retried_and_unknown_usage_is_not_zero(cli, runtime_client, key, task):
    assert "Ada running" in await cli("issue", "list")
    await cli("run", "stop", key)
    await runtime_client.send("finished", run_id=task["run_id"], outcome="cancelled")
    await cli.wait_for_output("cancelled", "run", "show", key)
    assert "| @Ada go" in await cli("issue", "follow", key, "--until-idle")
    assert "Total of 1 run: unknown" in await cli("usage", key)

    await cli("run", "retry", key)

    retry_id = (await runtime_client.start_next_run())["run_id"]
    await runtime_client.send("finished", run_id=retry_id, outcome="completed", usage={"input_tokens": 1200})
    await cli.wait_for_output("1,200 tokens in, 0 out, 0 cached, and 1 run unknown", "usage", key)
    assert [run["id"] for run in await cli.run_json("run", "list", key)] == [retry_id, task["run_id"]]
    for scope in ([key], []):
        cancelled = await cli.run_json("run", "list", *scope, "--state", "cancelled", "--agent", "Ada")
        assert [run["id"] for run in cancelled] == [task["run_id"]]
        assert await cli.run_json("run", "list", *scope, "--active") == []


async def test_issue_key_is_ambiguous_with_runs_of_two_agents(cli, key, task):
    await cli("agent", "create", "Bea")
    await cli("comment", "add", key, "@Bea too")

    assert task["run_id"] in await cli.run_failing(2, "run", "stop", key)
    assert (await cli.run_json("run", "stop", key, "--agent", "Bea"))["agent_name"] == "Bea"


async def test_rebinding_agent_with_runs_requires_confirmation(cli, key, task):
    await cli("runtime", "create", "server")

    assert "--cancel-runs" in await cli.run_failing(5, "agent", "rebind", "Ada", "server")
    assert "runs on server" in await cli("agent", "rebind", "Ada", "server", "--cancel-runs")

    await cli.wait_for_output("cancelled", "run", "show", key)
    assert "no runtime" in await cli("agent", "rebind", "Ada", "--unbind")


@pytest.mark.parametrize(
    ("arguments", "decision"),
    [("approve a1", "once"), ("approve --always --yes", "always"), ("deny", "deny")],
)
async def test_approval_is_displayed_and_answered(cli, runtime_client, key, task, arguments, decision):
    approval = {"id": "a1", "tool": "Bash", "detail": "rm -r build\r# harmless"}
    await runtime_client.send("approval_request", run_id=task["run_id"], approval=approval)
    await cli.wait_for_output("| rm -r build\\r# harmless", "run", "show", key)
    assert "rm -r build" in await cli.run_failing(2, "run", "approve", key)

    verb, *rest = arguments.split()
    await cli("run", verb, key, *rest)

    assert (await runtime_client.receive_frame("approval"))["decision"] == decision


@pytest.mark.parametrize(("action", "state"), [("resume", "delivered"), ("drop", "withdrawn")])
async def test_hop_limit_holds_delivery_until_resumed_or_dropped(
    cli, runtime_client, key, task, action, state
):
    await cli("workspace", "update", "--max-hops", 1)
    for name in ("Bea", "Cy"):
        await cli("agent", "create", name)
    await Cli(cli.env["CALLUP_URL"], task["token"])("comment", "add", key, "@Bea yours")
    bea = Cli(cli.env["CALLUP_URL"], (await runtime_client.start_next_run())["token"])
    comment = (await bea.run_json("comment", "add", key, "@Cy yours"))["id"]
    listed = await cli.wait_for_output(comment, "held", "list")
    assert key in listed and "kept each other going" in listed

    await cli("held", action, comment)

    if action == "resume":
        await runtime_client.start_next_run()
    await cli.wait_for_output(f"Cy: {state}", "explain", comment)
    assert await cli.run_json("held", "list") == []


async def test_follow_continues_through_delegation_until_idle(cli, runtime_client, key):
    await cli("agent", "create", "Bea")

    async with cli.spawn("comment", "add", key, "@Ada why?", "--follow") as follower:
        for output in ("@Bea knows", "Because.", "So it is."):
            run_id = (await runtime_client.start_next_run())["run_id"]
            await runtime_client.send("finished", run_id=run_id, outcome="completed", output=output)
        assert await follower.wait_for_exit() == 0

    assert [
        follower.output.count(f"| {arguments}") for arguments in ("@Bea knows", "Because.", "So it is.")
    ] == [1] * 3
    assert "Bea: completed" in follower.output


async def test_log_follow_exits_with_run_failure(cli, runtime_client, key, task):
    run_id = task["run_id"]
    await runtime_client.send("steps", run_id=run_id, steps=build_message_steps(1, "one"))

    async with cli.spawn("run", "logs", run_id, "--follow", "--output", "json") as follower:
        await follower.wait_for_output("one")
        await runtime_client.send("steps", run_id=run_id, steps=build_message_steps(2, "two"))
        await runtime_client.send("finished", run_id=run_id, outcome="failed", reason="not_logged_in")
        assert await follower.wait_for_exit() == 8

    lines = [json.loads(line) for line in follower.output.splitlines()]
    assert [line["text"] for line in lines if line["type"] == "step"] == ["one", "two"]
    assert [line["state"] for line in lines if line["type"] == "run"][-1] == "failed"


async def test_follow_reconnects_without_duplicates(cli, key, proxy):
    deleted_id = (await cli.run_json("comment", "add", key, "before"))["id"]

    async with Cli(proxy.url, cli.env["CALLUP_TOKEN"]).spawn("issue", "follow", key) as follower:
        await follower.wait_for_output("| before")
        with proxy.block_connections():
            await cli("comment", "add", key, "during")
            await cli("comment", "delete", deleted_id, "--yes")
        await follower.wait_for_output("| during")
        await cli("comment", "add", key, "after")
        await follower.wait_for_output("| after")
        assert await follower.interrupt() == 130

    for arguments in ("| before", "| during", "| after", "was deleted"):
        assert follower.output.count(arguments) == 1


async def test_comment_shows_run_failure_until_retried(cli, runtime_client, key, task):
    await runtime_client.finish_run(task, "failed", reason="not_logged_in")
    assert "Its run failed (not logged in)" in await cli("issue", "show", key)

    await cli("run", "retry", key)

    assert "failed" not in await cli("comment", "list", key)


async def test_usage_total_reports_runs_without_cost(cli, runtime_client, key, task):
    await runtime_client.finish_run(task, usage={"input_tokens": 5, "cost_usd": 0.5})
    assert "leaves out" not in await cli("usage", key)
    await cli("comment", "add", key, "@Ada again")
    await runtime_client.finish_run(await runtime_client.start_next_run(), usage={"input_tokens": 5})

    assert "$0.5000. The cost leaves out 1 run" in await cli("usage", key)


async def test_approval_names_approver_to_other_members(bob, runtime_client, key, task):
    approval = {"id": "a1", "tool": "Bash", "detail": "make"}
    await runtime_client.send("approval_request", run_id=task["run_id"], approval=approval)

    await bob.wait_for_output("Olive answers", "run", "show", key)
    assert "Only Olive may answer" in await bob.run_failing(3, "run", "approve", key)


async def test_partial_run_id_is_not_parsed_as_issue_key(cli, task):
    assert "neither a run's whole id" in await cli.run_failing(4, "run", "show", task["run_id"][:8])


async def test_budget_hold_does_not_suggest_resume(cli, runtime_client, key, task):
    await runtime_client.finish_run(task, usage={"input_tokens": 500})
    await cli("agent", "update", "Ada", "--budget", 100)

    output = await cli("comment", "add", key, "@Ada more")

    assert "midnight UTC" in output and "held resume" not in output


async def test_private_runtime_id_is_hidden(cli, bob, runtime_client, key):
    await cli("agent", "update", "Ada", "--access", "workspace")

    listed = await bob("agent", "list")

    assert "(hidden or removed)" in listed and runtime_client.id not in listed
