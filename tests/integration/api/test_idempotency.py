"""A request that is repeated with its Idempotency-Key returns the stored response and has no effect."""

import asyncio

import pytest

from tests.support.factories import build_actor_ref, build_issue_path

pytestmark = pytest.mark.usefixtures("no_scans")
KEY_HEADER = {"Idempotency-Key": "one"}


async def test_repeated_creation_takes_effect_once(team, ada):
    issue = await team.owner.create_issue(assignee=build_actor_ref(ada), status="backlog")
    creations = {
        "/v1/issues": {"title": "a"},
        build_issue_path(issue, "/comments"): {"body": "@Ada go"},
        build_issue_path(issue, "/start"): None,
        build_issue_path(issue, "/attachments?name=a"): "text",
        "/v1/agents": {"name": "Bea"},
        "/v1/squads": {"name": "Core", "leader_id": ada["id"]},
        "/v1/projects": {"name": "Site"},
        "/v1/statuses": {"name": "QA", "category": "todo"},
        "/v1/runtimes": {"name": "desk"},
        "/v1/tokens": {},
        "/v1/invitations": {},
    }

    for path, body in creations.items():
        key_header = {"Idempotency-Key": path}
        responses = await asyncio.gather(
            *(team.owner.send("POST", path, body, headers=key_header) for _ in range(3))
        )
        assert responses == [(201, await team.owner.post(path, body, headers=key_header))] * 3, path

    assert (
        len(await team.owner.list_all("/v1/issues")),
        len(await team.owner.list_all(build_issue_path(issue, "/timeline"))),
    ) == (
        2,
        3,
    )


async def test_key_is_bound_to_its_request_and_scoped_to_its_caller(team, issue):
    bob, path = await team.add_member("Bob"), build_issue_path(issue, "/comments")
    owner_comment = await team.owner.post(path, {"body": "a"}, headers=KEY_HEADER)

    for request in ((path, {"body": "b"}), ("/v1/issues", {"title": "a"})):
        assert (await team.owner.expect_error("POST", *request, headers=KEY_HEADER))["code"] == "key_reused"
    assert (await bob.post(path, {"body": "a"}, headers=KEY_HEADER))["id"] != owner_comment["id"]
    assert (await bob.expect_error("POST", path, {"body": "a"}, headers={"Idempotency-Key": "k" * 256}))[
        "status"
    ] == 422


async def test_rejected_request_does_not_consume_its_key(team):
    request = ("POST", "/v1/issues/CAL-1/comments", {"body": "a"})
    await team.owner.expect_error(*request, headers=KEY_HEADER)
    await team.owner.create_issue()
    assert (await team.owner.request(*request, headers=KEY_HEADER))["body"] == "a"


async def test_repeated_join_returns_the_same_token(team):
    join_request = {"code": (await team.owner.post("/v1/invitations", {}))["code"], "name": "Bob"}

    first, second = [
        await team.create_client(None).post("/v1/members", join_request, headers=KEY_HEADER) for _ in range(2)
    ]

    assert first == second
    assert (await team.create_client(None).expect_error("POST", "/v1/members", join_request))["status"] == 403
