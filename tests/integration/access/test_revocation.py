"""Access is checked again at dispatch, so a revocation also stops waiting deliveries."""

import pytest

from tests.support.api import format_mention
from tests.support.factories import build_issue_path, start_latest_run, summarize_deliveries
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("no_scans")


@pytest.fixture
async def bob(team):
    return await team.add_member("Bob")


async def update_agent(client, agent, **fields):
    return await client.patch(f"/v1/agents/{agent['id']}", fields)


@pytest.mark.parametrize("cause", ["access", "removal"])
async def test_waiting_delivery_is_refused_after_its_actor_loses_access(
    team, runtime, ada, issue, bob, cause
):
    bob_comment, owner_comment = (
        await bob.post_comment(issue, "@Ada theirs"),
        await team.owner.post_comment(issue, "@Ada ours"),
    )

    if cause == "access":
        await update_agent(team.owner, ada, access="only_me")
    else:
        await team.owner.delete(f"/v1/members/{bob.id}")

    await team.owner.wait_for_delivery(bob_comment, state="refused", reason="not_allowed")
    task = await (await runtime.connect()).start_next_run()
    assert [item["id"] for item in task["comments"]] == [owner_comment["id"]]
    assert (await team.owner.wait_for_run(task["run_id"]))["actor_ids"] == [team.owner.id]


async def test_acknowledged_access_change_applies_to_the_next_request(team, ada, issue, bob):
    for access in ("only_me", "workspace") * 3:
        await update_agent(team.owner, ada, access=access)
        [delivery] = (await bob.post_comment(issue, format_mention(ada)))["deliveries"]
        assert (delivery["state"] == "refused") == (access == "only_me")


async def test_edit_that_restores_a_mention_requires_access(team, ada, issue, bob):
    comment = await bob.post_comment(issue, format_mention(ada))
    await bob.patch(f"/v1/comments/{comment['id']}", {"body": "never mind"})
    await bob.wait_for_delivery(comment, state="withdrawn")
    await update_agent(team.owner, ada, access="only_me")

    await bob.patch(f"/v1/comments/{comment['id']}", {"body": format_mention(ada)})

    await bob.wait_for_delivery(comment, state="refused", reason="not_allowed")


async def test_delivery_retry_requires_its_author_and_access(team, ada, issue, bob):
    comment = await bob.post_comment(issue, "@Ada go")
    await team.owner.post(f"/v1/runs/{comment['deliveries'][0]['run_id']}/stop")
    await bob.wait_for_delivery(comment, state="withdrawn")
    path = f"/v1/triggers/{comment['id']}/deliveries/{ada['id']}/retry"
    assert (await team.owner.expect_error("POST", path, {}))["status"] == 403

    await update_agent(team.owner, ada, access="only_me")
    assert (await bob.expect_error("POST", path, {}))["status"] == 403

    await update_agent(team.owner, ada, access="workspace")
    await bob.post(path, {})
    await bob.wait_for_delivery(comment, state="waiting")


async def test_resuming_a_held_chain_requires_access(team, runtime, ada, issue, bob):
    hidden_agent = await team.owner.create_agent("Secret", runtime, access="only_me")
    await team.owner.create_agent("Bea", runtime)
    await team.owner.patch("/v1/workspace", {"max_hops": 1})
    await team.owner.post_comment(issue, "@Ada go")
    await team.create_run_client(await (await runtime.connect()).start_next_run()).post_comment(
        issue, "@Bea go"
    )
    held = await team.create_run_client(await runtime.start_next_run()).post_comment(issue, "@Secret go")
    path = f"/v1/triggers/{held['id']}/deliveries/{hidden_agent['id']}"

    for action in ("resume", "drop"):
        assert (await bob.expect_error("POST", f"{path}/{action}"))["status"] == 403

    await wait_until(lambda: team.owner.list_all("/v1/held"))
    await team.owner.post(f"{path}/resume")
    await start_latest_run(runtime, issue, hidden_agent)


async def test_run_with_two_actors_has_the_intersection_of_their_permissions(team, runtime, ada, issue, bob):
    hidden_agent = await team.owner.create_agent("Secret", runtime, access="only_me")
    await team.owner.post_comment(issue, "@Ada go")
    run = team.create_run_client(await (await runtime.connect()).start_next_run())
    assert (await run.preview_comment(issue, format_mention(hidden_agent)))["targets"][0]["will_start"]

    await bob.post_comment(issue, "@Ada wake Secret", delivery={ada["id"]: "steer"})
    await runtime.receive_frame("steer")

    assert summarize_deliveries(
        (await run.post_comment(issue, format_mention(hidden_agent)))["deliveries"]
    ) == {None: ("mention", "refused", "not_allowed")}
    assert "Secret" not in [item["name"] for item in await run.list_all("/v1/names")]


@pytest.mark.parametrize("cause", ["finish", "stop", "archive", "removal", "unbind"])
async def test_run_token_is_rejected_after_its_run_ends_or_its_actor_is_removed(
    team, runtime, ada, issue, bob, cause
):
    await bob.post_comment(issue, "@Ada go")
    task = await (await runtime.connect()).start_next_run()
    await team.create_run_client(task).get(build_issue_path(issue))

    if cause == "finish":
        await runtime.finish_run(task)
    elif cause == "stop":
        await bob.post(f"/v1/runs/{task['run_id']}/stop")
        await bob.wait_for_run(task["run_id"], state="cancelled")
    elif cause == "removal":
        await team.owner.delete(f"/v1/members/{bob.id}")
    else:
        await update_agent(
            team.owner,
            ada,
            **{"archived": True} if cause == "archive" else {"runtime_id": None},
            cancel_runs=True,
        )

    assert (await team.create_run_client(task).expect_error("GET", build_issue_path(issue)))["status"] == 401


async def test_run_can_update_only_status_and_assignee(team, runtime, ada, issue):
    await team.owner.post_comment(issue, "@Ada go")
    run = team.create_run_client(await (await runtime.connect()).start_next_run())

    for fields in ({"title": "a"}, {"description": "a"}, {"priority": "low"}, {"project_id": None}):
        assert (await run.expect_error("PATCH", build_issue_path(issue), fields | {"status": "done"}))[
            "status"
        ] == 403

    assert (await run.get(build_issue_path(issue)))["status"] == "todo"
    assert (await run.create_issue(description="Found on the way."))["creator"]["name"] == "Ada"
