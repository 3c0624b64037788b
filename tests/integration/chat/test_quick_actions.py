"""A quick action is a saved request that is posted as a comment."""

from tests.support.api import format_mention
from tests.support.cli import Cli


async def create_quick_action(member, agent, **fields):
    action = {"name": "Review", "body": "Review this.", "target": {"type": "agent", "id": agent["id"]}}
    return await member.post("/v1/quick-actions", action | fields)


async def test_quick_action_has_same_preview_and_delivery_as_comment(team, runtime):
    ada, issue = await team.owner.create_agent("Ada", runtime), await team.owner.create_issue()
    path = f"/v1/issues/{issue['id']}/quick-actions/{(await create_quick_action(team.owner, ada))['id']}"
    body = f"{format_mention(ada)} Review this."

    assert await team.owner.post(f"{path}/preview") == await team.owner.preview_comment(issue, body)
    await team.owner.post(path)

    assert [item["body"] for item in (await runtime.receive_frame("task"))["comments"]] == [body]


async def test_private_action_is_hidden_and_shared_action_grants_no_access(team, runtime):
    bob, admin, issue = (
        await team.add_member("Bob"),
        await team.add_member("Ann", "admin"),
        await team.owner.create_issue(),
    )
    hidden = await team.owner.create_agent("Hidden", runtime, access="only_me")
    private, shared = (
        await create_quick_action(team.owner, hidden),
        await create_quick_action(team.owner, hidden, shared=True),
    )

    posted = await bob.post(f"/v1/issues/{issue['id']}/quick-actions/{shared['id']}", wait=True)

    assert (await bob.wait_for_delivery(posted))["reason"] == "not_allowed"
    assert "Hidden" not in f"{posted}{await bob.list_all('/v1/quick-actions')}"
    assert [item["id"] for item in await admin.list_all("/v1/quick-actions")] == [shared["id"]]
    assert (await admin.expect_error("DELETE", f"/v1/quick-actions/{private['id']}"))["status"] == 404
    assert (await bob.expect_error("DELETE", f"/v1/quick-actions/{shared['id']}"))["status"] == 403


async def test_action_with_archived_target_is_rejected_until_retargeted(team, runtime):
    cli, issue = Cli(team.url, team.owner.token), await team.owner.create_issue()
    ada, grace = (
        await team.owner.create_agent("Ada", runtime),
        await team.owner.create_agent("Grace", runtime),
    )
    await cli("action", "create", "Review", "Review this.", "--to", "ada")
    await team.owner.patch(f"/v1/agents/{ada['id']}", {"archived": True})
    [action] = await cli.run_json("action", "list")

    problem = await team.owner.expect_error("POST", f"/v1/issues/{issue['id']}/quick-actions/{action['id']}")
    await cli("action", "update", "review", "--to", "Grace")
    await cli("action", "use", "review", issue["key"])

    assert (action["target_gone"], problem["code"]) == (True, "target_gone")
    posted = await team.owner.list_all(f"/v1/issues/{issue['id']}/comments")
    assert [item["body"] for item in posted] == [f"{format_mention(grace)} Review this."]
