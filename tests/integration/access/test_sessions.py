"""Sessions, and the cascade of a token's revocation, through the API."""

import asyncio
import secrets
from datetime import timedelta

import pytest

from callup_chassis.clock import get_current_time
from callup_contracts import limits

pytestmark = pytest.mark.usefixtures("no_scans")
PASSWORD = "a long enough password"


def build_origin_key():
    return f"key_{secrets.token_hex(32)}"


async def send_request(team, method, path, headers, body=None):
    async with team.http.request(method, team.url + path, headers=headers, json=body) as response:
        await response.read()
        return response


async def sign_in(member, team, csrf_value="1", **extra_headers):
    """Returns the headers that authenticate as the new session, and its id."""
    code = (await member.post("/v1/sign-in-links"))["code"]
    headers = {"X-Callup-CSRF": csrf_value, **extra_headers}
    response = await send_request(team, "POST", "/v1/sessions/link", headers, {"code": code})
    [cookie] = response.cookies.values()
    return headers | {"Cookie": f"{cookie.key}={cookie.value}"}, (await response.json())["id"]


async def get_status(team, headers, method="GET", path="/v1/me", body=None):
    return (await send_request(team, method, path, headers, body)).status


async def test_sessions_and_links_expire_and_leave_the_directory_unchanged(stack_operator, team):
    before = await stack_operator.service.directories.get_latest(team.id)
    headers, session_id = await sign_in(team.owner, team)
    await team.owner.post("/v1/sign-in-links")

    assert await stack_operator.service.directories.get_latest(team.id) is before
    assert await get_status(team, headers) == 200
    indexes = await stack_operator.db.sessions.aggregate([{"$indexStats": {}}])
    assert {index["name"]: index["spec"].get("expireAfterSeconds") for index in indexes}["expires_at_1"] == 0
    await stack_operator.db.sessions.update({"_id": session_id}, {"$set": {"expires_at": get_current_time()}})
    assert await get_status(team, headers) == 401


async def test_unbound_session_needs_csrf_header_only_for_writes(team):
    headers, _ = await sign_in(team.owner, team)
    cookie_only = {"Cookie": headers["Cookie"]}

    assert await get_status(team, cookie_only) == 200
    assert await get_status(team, cookie_only, "POST", "/v1/tokens", {}) == 403
    assert await get_status(team, headers, "POST", "/v1/tokens", {}) == 201


async def test_binding_revokes_the_unbound_session(team):
    unbound, _ = await sign_in(team.owner, team)
    key_header = {"X-Callup-CSRF": build_origin_key()}

    response = await send_request(team, "POST", "/v1/sessions/bind", unbound | key_header)

    [cookie] = response.cookies.values()
    bound = key_header | {"Cookie": f"{cookie.key}={cookie.value}"}
    assert [await get_status(team, unbound), await get_status(team, bound)] == [401, 200]
    other_key = bound | {"X-Callup-CSRF": build_origin_key()}
    assert await get_status(team, other_key, "POST", "/v1/sessions/bind") == 401


async def test_link_used_concurrently_opens_one_session(team):
    body = {"code": (await team.owner.post("/v1/sign-in-links"))["code"]}
    attempts = (get_status(team, {"X-Callup-CSRF": "1"}, "POST", "/v1/sessions/link", body) for _ in range(5))

    assert sorted(await asyncio.gather(*attempts)) == [201, 403, 403, 403, 403]


@pytest.mark.parametrize("cause", ["session", "token", "password", "member"])
async def test_revoked_session_is_rejected_immediately_and_its_stream_closes(team, cause):
    bob = await team.add_member("Bob")
    headers, session_id = await sign_in(bob, team, build_origin_key())
    revoke = {
        "session": lambda: bob.delete(f"/v1/sessions/{session_id}"),
        "token": lambda: bob.delete(f"/v1/tokens/{session_id}"),
        "password": lambda: bob.request("PUT", "/v1/me/password", {"password": PASSWORD}),
        "member": lambda: team.owner.delete(f"/v1/members/{bob.id}"),
    }[cause]
    async with team.http.get(f"{team.url}/v1/stream", headers=headers) as stream:
        await stream.content.readuntil(b"ready")

        await revoke()

        assert await get_status(team, headers) == 401
        issue = await team.owner.create_issue()
        assert issue["id"] not in await stream.text()


async def test_password_change_revokes_other_sessions_and_links(team):
    (current, current_id), (other, _) = await sign_in(team.owner, team), await sign_in(team.owner, team)
    link = {"code": (await team.owner.post("/v1/sign-in-links"))["code"]}

    assert await get_status(team, current, "PUT", "/v1/me/password", {"password": PASSWORD}) == 204

    assert [await get_status(team, current), await get_status(team, other)] == [200, 401]
    assert await get_status(team, {"X-Callup-CSRF": "1"}, "POST", "/v1/sessions/link", link) == 403
    assert [session["id"] for session in (await team.owner.get("/v1/sessions"))["items"]] == [current_id]


async def test_tokens_and_sessions_are_paginated_together_and_private(team):
    bob, expected_ids = await team.add_member("Bob"), []
    for _ in range(3):
        expected_ids += [
            (await sign_in(team.owner, team))[1],
            (await team.owner.post("/v1/tokens", {}))["id"],
        ]

    listed_ids, cursor = [], ""
    while cursor is not None:
        page = await team.owner.get("/v1/tokens", limit=2, cursor=cursor)
        listed_ids, cursor = listed_ids + [token["id"] for token in page["items"]], page["next"]

    assert listed_ids[1:] == expected_ids
    assert (await bob.get("/v1/sessions"))["items"] == []
    assert (await bob.expect_error("DELETE", f"/v1/sessions/{expected_ids[0]}"))["status"] == 404


async def test_creating_an_invitation_purges_expired_invitations(stack_operator, team):
    expired = await team.owner.post("/v1/invitations", {})
    revision = (await stack_operator.service.directories.get_latest(team.id)).revision
    changes = {"expires_at": get_current_time() - timedelta(days=1), "revision": revision + 1}
    await stack_operator.db.directory.update({"_id": expired["id"]}, {"$set": changes})
    await team.owner.patch("/v1/workspace", {"name": "Reloaded"})

    await team.owner.post("/v1/invitations", {})

    assert expired["id"] not in (await stack_operator.service.directories.get_latest(team.id)).records


async def test_quota_error_names_the_member_and_clears_when_usage_drops(stack_operator, team):
    agent = await team.owner.post("/v1/agents", {"name": "Ada"})
    revision = (await stack_operator.service.directories.get_latest(team.id)).revision
    # A non-ASCII character counts as 4 bytes.
    changes = {"instructions": "é" + "x" * (limits.DIRECTORY_QUOTA_BYTES // 4), "revision": revision + 1}
    await stack_operator.db.directory.update({"_id": agent["id"]}, {"$set": changes})
    await team.owner.patch("/v1/workspace", {"name": "Reloaded"})

    problem = await team.owner.expect_error("POST", "/v1/tokens", {})

    assert (problem["code"], "Olive" in problem["detail"]) == ("quota_exceeded", True)
    await team.owner.patch(f"/v1/agents/{agent['id']}", {"instructions": "Be brief."})
    await team.owner.post("/v1/tokens", {})


async def register_runtime_with_new_token(team):
    token = await team.owner.post("/v1/tokens", {"name": "My computer"})
    return token, await team.add_runtime(team.create_client(token["token"]))


async def test_revoking_a_token_disconnects_only_the_runtime_that_it_registered(team, runtime):
    token, registered = await register_runtime_with_new_token(team)
    listed = {item["id"]: item["runtime_ids"] for item in (await team.owner.get("/v1/tokens"))["items"]}
    assert listed[token["id"]] == [registered.id]

    await team.owner.delete(f"/v1/tokens/{token['id']}")

    assert [item["id"] for item in (await team.owner.get("/v1/runtimes"))["items"]] == [runtime.id]
    assert (await team.create_client(registered.token).expect_error("GET", "/v1/runtimes/self"))[
        "status"
    ] == 401
    await registered.wait_for_close()


async def test_kept_runtime_is_removed_with_its_next_registration_token(team):
    first, registered = await register_runtime_with_new_token(team)
    await team.owner.request("DELETE", f"/v1/tokens/{first['id']}", keep_runtimes="true")
    await team.create_client(registered.token).get("/v1/runtimes/self")

    second = await team.owner.post("/v1/tokens", {})
    await team.create_client(second["token"]).request("PUT", f"/v1/runtimes/{registered.id}/registration")
    await team.owner.delete(f"/v1/tokens/{second['id']}")

    assert (await team.owner.get("/v1/runtimes"))["items"] == []
