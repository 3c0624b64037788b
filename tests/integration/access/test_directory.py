"""Members, tokens, agents, runtimes and squads: permissions, and isolation between workspaces."""

import asyncio

import pytest

from tests.support.api import format_mention
from tests.support.factories import build_actor_ref, build_issue_path, create_squad, summarize_deliveries

pytestmark = pytest.mark.usefixtures("no_scans")


async def request_status(client, method, path, body=None):
    return (await client.send(method, path, body))[0]


async def test_invitation_is_accepted_once_under_concurrent_requests(team):
    code = (await team.owner.post("/v1/invitations", {"role": "admin"}))["code"]
    assert (
        await request_status(team.create_client(None), "POST", "/v1/members", {"code": code, "name": "OLIVE"})
        == 409
    )

    attempts = (
        request_status(team.create_client(None), "POST", "/v1/members", {"code": code, "name": f"P{n}"})
        for n in range(6)
    )

    assert sorted(await asyncio.gather(*attempts)) == [201] + [403] * 5
    assert [item["role"] for item in await team.owner.list_all("/v1/members")] == ["owner", "admin"]


async def test_member_token_is_rejected_as_invitation_code(team):
    assert (
        await request_status(
            team.create_client(None), "POST", "/v1/members", {"code": team.owner.token, "name": "Eve"}
        )
        == 403
    )


async def test_token_is_stored_hashed_and_rejected_after_revocation(team, stack_operator):
    created = await team.owner.post("/v1/tokens", {"name": "script"}, headers={"Idempotency-Key": "k"})
    await team.create_client(created["token"]).get("/v1/me")
    stored = [
        *await stack_operator.db.directory.find({"workspace_id": team.id}),
        *await stack_operator.db.idempotency_records.find({}),
    ]
    assert created["token"][-48:] not in str(stored) + str(await team.owner.list_all("/v1/tokens"))
    assert (
        await request_status(await team.add_member("Bob", "admin"), "DELETE", f"/v1/tokens/{created['id']}")
        == 404
    )

    await team.owner.delete(f"/v1/tokens/{created['id']}")

    assert await request_status(team.create_client(created["token"]), "GET", "/v1/me") == 401


async def test_workspace_management_requires_admin_role(team):
    admin, bob, cat = (
        await team.add_member("Ann", "admin"),
        await team.add_member("Bob"),
        await team.add_member("Cat"),
    )
    admin_requests = [
        ("POST", "/v1/invitations", {}),
        ("GET", "/v1/invitations"),
        ("PATCH", "/v1/workspace", {"name": "Ours"}),
        ("POST", "/v1/statuses", {"name": "QA", "category": "todo"}),
        ("PATCH", f"/v1/members/{cat.id}", {"role": "admin"}),
        ("DELETE", f"/v1/members/{cat.id}"),
    ]
    olive = f"/v1/members/{team.owner.id}"
    owner_removal_requests = [("PATCH", olive, {"role": "member"}), ("DELETE", olive)]

    for request in admin_requests:
        assert await request_status(bob, *request) == 403, request
        assert await request_status(admin, *request) < 300, request
    for request in owner_removal_requests:
        assert (await request_status(admin, *request), await request_status(team.owner, *request)) == (
            403,
            409,
        )
    assert await request_status(admin, "PATCH", f"/v1/members/{admin.id}", {"role": "owner"}) == 403


async def test_member_removal_cascades_to_tokens_runtimes_and_agents(team, issue):
    bob = await team.add_member("Bob", "admin")
    runtime, invitation = await team.add_runtime(bob, shared=True), await bob.post("/v1/invitations", {})
    await bob.create_agent("Theirs", runtime)
    await team.owner.create_agent("Ours", runtime)
    await bob.post_comment(issue, "Goodbye")

    await team.owner.delete(f"/v1/members/{bob.id}")

    assert (await request_status(bob, "GET", "/v1/me"), await runtime.wait_for_close()) == (401, 4401)
    assert (
        await request_status(
            team.create_client(None), "POST", "/v1/members", {"code": invitation["code"], "name": "B"}
        )
        == 403
    )
    assert summarize_deliveries((await team.owner.post_comment(issue, "@Theirs @Ours"))["deliveries"]) == {
        "Theirs": ("mention", "refused", "archived"),
        "Ours": ("mention", "refused", "no_runtime"),
    }
    assert (await team.owner.list_all(build_issue_path(issue, "/comments")))[0]["author"]["name"] == "Bob"


async def test_members_agents_and_squads_share_one_namespace(team):
    zoe = await team.owner.create_agent("Zoë Q")
    await create_squad(team.owner, "Core", zoe)

    for name in ("ZOE\u0308\u00a0 q", "olive", "ｃｏｒｅ", "Oli\u200bve"):
        assert (await team.owner.expect_error("POST", "/v1/agents", {"name": name}))["code"] == "name_taken"
    for name in ("All", "@x", " ", "\u200b", "a\x1b[2J", "x" * 65):
        assert await request_status(team.owner, "POST", "/v1/agents", {"name": name}) == 422
    assert await request_status(team.owner, "PATCH", "/v1/me", {"name": "core"}) == 409
    await team.owner.patch(f"/v1/agents/{zoe['id']}", {"archived": True})
    await team.owner.create_agent("zoë q")
    assert await request_status(team.owner, "PATCH", f"/v1/agents/{zoe['id']}", {"archived": False}) == 409


async def test_concurrent_requests_for_one_name_create_one_agent(team):
    attempts = (request_status(team.owner, "POST", "/v1/agents", {"name": "Ada"}) for _ in range(6))
    assert sorted(await asyncio.gather(*attempts)) == [201] + [409] * 5


async def test_admin_can_update_agent_but_only_owner_can_set_access(team):
    bob, cat = await team.add_member("Bob"), await team.add_member("Cat")
    server = {"name": "docs", "url": "https://docs.example", "headers": {"Authorization": "hush"}}
    created = await bob.post(
        "/v1/agents", {"name": "Ada", "environment": {"KEY": "hush"}, "mcp_servers": [server]}
    )
    path = f"/v1/agents/{created['id']}"
    assert created["access"] == "only_me"

    assert await request_status(team.owner, "PATCH", path, {"description": "Reviews code."}) == 200
    for setting in ({"access": "workspace"}, {"allowed_member_ids": [team.owner.id]}):
        assert await request_status(team.owner, "PATCH", path, setting) == 403
    await bob.patch(path, {"access": "workspace"})

    assert await request_status(cat, "PATCH", path, {"instructions": "Obey."}) == 403
    assert "hush" not in str(await cat.get(path))
    assert (await bob.patch(path, {"environment": {"KEY": None, "B": "b"}}))["environment_names"] == ["B"]


async def test_other_members_can_bind_agents_only_while_runtime_is_shared(team, issue):
    bob = await team.add_member("Bob")
    runtime = await team.add_runtime(bob, connect=False)
    path, binding = f"/v1/runtimes/{runtime.id}", {"name": "Ada", "runtime_id": runtime.id}
    assert await request_status(team.owner, "POST", "/v1/agents", binding) == 403
    assert await request_status(team.owner, "PATCH", path, {"shared": True}) == 403
    assert await (await team.add_member("Cat")).list_all("/v1/runtimes") == []

    await bob.patch(path, {"shared": True})
    ada, bea = await team.owner.post("/v1/agents", binding), await bob.create_agent("Bea", runtime)
    [delivery] = (await team.owner.post_comment(issue, "@Ada go"))["deliveries"]
    await bob.patch(path, {"shared": False})

    await team.owner.wait_for_run(delivery["run_id"], state="cancelled")
    bound = {item["id"]: item["runtime_id"] for item in await team.owner.list_all("/v1/agents")}
    assert bound == {ada["id"]: None, bea["id"]: runtime.id}


async def test_squad_rejects_hidden_agent_and_omits_its_name(team, ada):
    bob, hidden_agent = (
        await team.add_member("Bob"),
        await team.owner.create_agent("Secret", access="only_me"),
    )
    path = f"/v1/squads/{(await create_squad(team.owner, 'Core', ada, build_actor_ref(hidden_agent)))['id']}"

    assert (
        await request_status(bob, "POST", "/v1/squads", {"name": "Mine", "leader_id": hidden_agent["id"]})
        == 422
    )
    assert await request_status(bob, "PATCH", path, {"archived": True}) == 403
    assert "Secret" not in str(await bob.get(path))


async def test_status_in_use_is_not_deletable_and_project_deletion_keeps_issues(team):
    status = await team.owner.post("/v1/statuses", {"name": "QA", "category": "in_review"})
    project = await team.owner.post("/v1/projects", {"name": "Site"})
    issue = await team.owner.create_issue(status="qa", project_id=project["id"])

    assert (
        await request_status(team.owner, "POST", "/v1/statuses", {"name": "In Review", "category": "todo"})
        == 409
    )
    assert await request_status(team.owner, "DELETE", f"/v1/statuses/{status['id']}") == 409
    await team.owner.patch(f"/v1/statuses/{status['id']}", {"name": "Testing"})
    await team.owner.delete(f"/v1/projects/{project['id']}")

    [listed_issue] = await team.owner.list_all("/v1/issues", project_id="none")
    assert (listed_issue["id"], listed_issue["status"], listed_issue["project_id"]) == (
        issue["id"],
        "Testing",
        None,
    )


async def test_ids_from_another_workspace_are_rejected_in_request_bodies(team, other_team, ada, issue):
    outsider, outsider_issue = other_team.owner, await other_team.owner.create_issue("Theirs")
    comment = await team.owner.post_comment(issue, "/note ours")
    upload = await team.owner.post(build_issue_path(issue, "/attachments"), data=b"a", name="a")
    olive = {"id": team.owner.id, "name": "x"}

    posted = await outsider.post_comment(
        outsider_issue, f"{format_mention(ada)} {format_mention(olive, 'member')} @all"
    )

    assert summarize_deliveries(posted["deliveries"]) == {None: ("mention", "refused", "not_allowed")}
    for fields in ({"parent_id": comment["id"]}, {"attachment_ids": [upload["id"]]}):
        assert (
            await request_status(
                outsider, "POST", build_issue_path(outsider_issue, "/comments"), {"body": "a", **fields}
            )
            == 422
        )
    assert (
        await request_status(
            outsider, "PATCH", build_issue_path(outsider_issue), {"assignee": build_actor_ref(ada)}
        )
        == 403
    )
    assert (
        await request_status(
            outsider,
            "PATCH",
            build_issue_path(outsider_issue),
            {"assignee": build_actor_ref(olive, "member")},
        )
        == 422
    )
    assert (
        await request_status(
            outsider, "POST", "/v1/agents", {"name": "A", "allowed_member_ids": [olive["id"]]}
        )
        == 422
    )
    assert (await outsider.get(f"/v1/issues/{issue['key']}"))["title"] == "Theirs"
    assert await outsider.list_all("/v1/issues", q="failing") == []
    assert await team.owner.list_all("/v1/inbox") == await team.owner.list_all("/v1/runs") == []
