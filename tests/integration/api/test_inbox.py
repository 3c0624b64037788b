"""Which events create inbox items, and for which members."""

import pytest

from tests.support.factories import build_actor_ref, build_issue_path, create_squad
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("no_scans")


async def list_inbox_kinds(client, **filters):
    return [item["kind"] for item in await client.list_all("/v1/inbox", **filters)]


async def test_mention_notifies_each_member_once_and_never_the_author(team, ada, issue):
    bob, cat = await team.add_member("Bob"), await team.add_member("Cat")
    await create_squad(
        team.owner, "Core", ada, *({"type": "member", "id": member.id} for member in (cat, team.owner))
    )

    note = await team.owner.post_comment(issue, "/note @Bob @Bob @Olive")
    await team.owner.post_comment(issue, "@Core @Cat `@Bob`")

    [item] = await bob.list_all("/v1/inbox")
    assert (item["comment_id"], item["issue_key"], item["author"]["name"]) == (note["id"], "CAL-1", "Olive")
    assert (await list_inbox_kinds(cat), await list_inbox_kinds(team.owner)) == (["mentioned"], [])


async def test_all_mention_notifies_existing_members_and_triggers_no_agent(team, ada):
    bob, cat = await team.add_member("Bob"), await team.add_member("Cat")
    issue = await team.owner.create_issue(assignee=build_actor_ref(ada), start=False)

    comment = await bob.post_comment(issue, "@all @Cat look")

    members = (team.owner, cat, bob, await team.add_member("Newcomer"))
    assert [await list_inbox_kinds(member) for member in members] == [["mentioned"], ["mentioned"], [], []]
    assert comment["deliveries"] == []


async def test_edit_notifies_only_newly_mentioned_members(team, issue):
    bob, cat = await team.add_member("Bob"), await team.add_member("Cat")
    comment = await team.owner.post_comment(issue, "@Bob")

    for body in ("@Bob @Cat", "@Cat", "@Cat @Bob"):
        await team.owner.patch(f"/v1/comments/{comment['id']}", {"body": body})

    assert await list_inbox_kinds(bob) == await list_inbox_kinds(cat) == ["mentioned"]


async def test_requester_is_notified_of_each_outcome(team, runtime, ada, issue):
    bob = await team.add_member("Bob")
    await bob.post_comment(issue, "@Ada go")
    task = await (await runtime.connect()).start_next_run()

    for _ in range(2):
        await team.create_run_client(task).post_comment(issue, "Working on it.")
    await team.create_run_client(task).patch(build_issue_path(issue), {"status": "in_review"})
    await bob.post_comment(issue, "@Ada more", delivery={ada["id"]: "after"})
    await team.owner.patch(f"/v1/agents/{ada['id']}", {"access": "only_me"})
    await wait_until(lambda: list_inbox_kinds(bob), lambda kinds: "refused" in kinds)
    await runtime.finish_run(task, "failed", reason="crashed")

    assert await list_inbox_kinds(bob) == ["failed", "refused", "in_review", "answered"]
    assert await list_inbox_kinds(team.owner) == []


async def test_held_chain_notifies_the_member_who_started_it(team, runtime, ada, issue):
    await team.owner.create_agent("Bea", runtime)
    await team.owner.patch("/v1/workspace", {"max_hops": 1})
    await team.owner.post_comment(issue, "@Ada go")
    await runtime.connect()

    for output in ("@Bea", "@Ada"):
        await runtime.finish_run(await runtime.start_next_run(), output=output)

    await wait_until(lambda: list_inbox_kinds(team.owner), lambda kinds: "held" in kinds)


async def test_read_state_is_per_member_and_a_replay_marks_no_newer_item(team, issue):
    bob, cat, key = await team.add_member("Bob"), await team.add_member("Cat"), {"Idempotency-Key": "k"}
    await team.owner.post_comment(issue, "@all")

    await bob.post("/v1/inbox/mark", {}, headers=key)
    await team.owner.patch(build_issue_path(issue), {"assignee": {"type": "member", "id": bob.id}})
    await bob.post("/v1/inbox/mark", {}, headers=key)

    assert (await list_inbox_kinds(bob, unread=True), await list_inbox_kinds(cat, unread=True)) == (
        ["assigned"],
        ["mentioned"],
    )
    newer, older = await bob.list_all("/v1/inbox", limit=1)
    assert (newer["read"], older["read"]) == (False, True)
    await bob.post("/v1/inbox/mark", {"ids": [older["id"]], "read": False})
    assert len(await list_inbox_kinds(bob, unread=True)) == 2
    await team.owner.delete(build_issue_path(issue))
    assert await list_inbox_kinds(bob) == []
