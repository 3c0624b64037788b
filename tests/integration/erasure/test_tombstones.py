"""Deleting a comment keeps its replies."""

import json

import pytest

from callup_runtime.prompt import rendering
from callup_runtime.prompt.context import ThreadComment

pytestmark = pytest.mark.usefixtures("no_scans")


async def list_comments(client, issue, **query):
    comments = await client.list_all(f"/v1/issues/{issue['id']}/comments", **query)
    return [(comment["body"], comment["deleted"]) for comment in comments]


async def test_replies_stay_under_a_tombstone_until_the_last_is_deleted(team, issue):
    owner, bob = team.owner, await team.add_member("Bob")
    root = await owner.post_comment(issue, "Root")
    middle = await owner.post_comment(issue, "Middle", parent_id=root["id"])
    reply = await bob.post_comment(issue, "Reply", parent_id=middle["id"])

    for comment in (root, middle):
        await owner.delete(f"/v1/comments/{comment['id']}")

    expected = [("", True), ("", True), ("Reply", False)]
    assert (
        await list_comments(bob, issue) == await list_comments(bob, issue, thread_id=root["id"]) == expected
    )
    assert len(await bob.list_all(f"/v1/issues/{issue['id']}/timeline")) == 4
    path = f"/v1/comments/{root['id']}"
    assert (await bob.get(path))["deleted"] and (await bob.get(f"/v1/triggers/{root['id']}"))["deleted"]
    assert (await owner.expect_error("PATCH", path, {"body": "Again"}))["status"] == 404

    await bob.delete(f"/v1/comments/{reply['id']}")

    assert await list_comments(bob, issue) == []
    assert (await bob.expect_error("GET", path))["status"] == 404


async def test_thread_under_a_tombstone_keeps_its_agent(team, runtime, ada, issue):
    owner, bob = team.owner, await team.add_member("Bob")
    root = await owner.post_comment(issue, "@Ada look")
    await runtime.finish_run(await runtime.start_next_run(), output="Looked.")
    reply = await bob.post_comment(issue, "/note Thanks", parent_id=root["id"])
    await owner.delete(f"/v1/comments/{root['id']}")

    later = await owner.post_comment(issue, "And the tests?", parent_id=reply["id"])

    assert (later["thread_id"], later["deliveries"][0]["agent_id"]) == (root["id"], ada["id"])
    run_client = team.create_run_client(await runtime.start_next_run())
    request = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "read_comments", "arguments": {"issue": issue["key"]}},
    }
    response = await run_client.post(
        "/mcp", request, headers={"Accept": "application/json, text/event-stream"}
    )
    assert json.loads(response["result"]["content"][0]["text"])["comments"][-1] == {
        "id": root["id"],
        "deleted": True,
    }
    tombstone = ThreadComment.model_validate(await run_client.get(f"/v1/comments/{root['id']}"))
    assert rendering.render_comment(tombstone, {}) == f"Comment {root['id']} was deleted.\n"
