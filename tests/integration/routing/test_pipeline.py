"""A mention passes through all four services, and the run's output becomes its reply."""

import json

from tests.support.waiting import wait_until


async def test_mention_reaches_the_runtime_and_its_output_is_the_reply(team):
    runtime = await team.add_runtime()
    ada = await team.owner.create_agent("Ada", runtime, instructions="Be brief.")
    issue = await team.owner.create_issue(description="It fails on Tuesdays.")

    comment = await team.owner.post_comment(issue, "@Ada why does this test fail?")
    task = await runtime.start_next_run()
    await runtime.finish_run(task, output="The clock is off by one.")

    assert [trigger["body"] for trigger in task["comments"]] == [
        f"[@Ada](mention://agent/{ada['id']}) why does this test fail?"
    ]
    assert (task["agent"]["instructions"], task["issue"]["description"]) == (
        "Be brief.",
        "It fails on Tuesdays.",
    )
    await team.owner.wait_for_delivery(comment, state="delivered", run_id=task["run_id"])
    _, reply = await team.owner.list_all(f"/v1/issues/{issue['key']}/comments")
    assert (reply["body"], reply["parent_id"]) == ("The clock is off by one.", comment["id"])
    assert reply["author"] == {"type": "agent", "id": ada["id"], "name": "Ada"}


async def test_one_trace_id_appears_in_every_service_log(team, stack):
    runtime = await team.add_runtime()
    await team.owner.create_agent("Ada", runtime)
    trace_id = team.id.replace("-", "")
    issue, parent = await team.owner.create_issue(), {"traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"}

    await team.owner.post(f"/v1/issues/{issue['id']}/comments", {"body": "@Ada go"}, headers=parent)
    await runtime.finish_run(await runtime.start_next_run())

    def list_traced_events():
        lines = (
            line for name in stack.children for line in stack.read_log(name).splitlines() if trace_id in line
        )
        return {(entry["service"], entry["event"]) for entry in map(json.loads, lines)}

    expected = {
        ("comments", "comment accepted"),
        ("router", "trigger routed"),
        ("scheduler", "run changed"),
        ("runtime-gateway", "task sent"),
        ("comments", "run ended"),
    }
    await wait_until(list_traced_events, expected.__eq__)
