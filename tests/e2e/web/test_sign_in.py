"""Invitations, sign-in, login throttling and account recovery."""

import asyncio
import json
import secrets
import sys
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from playwright.async_api import expect

from callup_comments.auth.login_throttle import MAX_ATTEMPTS_PER_ADDRESS, MAX_ATTEMPTS_PER_NAME
from callup_contracts.ids import derive_id
from tests.e2e.web.page_object import CSRF_HEADERS
from tests.support.waiting import wait_until

PASSWORD = "crème brûlée for two"


@pytest.fixture
async def owner_name(team):
    """Give the owner a password and a unique name, because login attempts count by name across workspaces."""
    name = f"Zoë {secrets.token_hex(4)}"
    await team.owner.patch("/v1/me", {"name": name})
    await team.owner.request("PUT", "/v1/me/password", {"password": PASSWORD})
    return name


async def try_login(team, name, password=PASSWORD, headers=CSRF_HEADERS, **extra_fields):
    body = {"name": name, "password": password, **extra_fields}
    status, response = await team.create_client(None).send("POST", "/v1/sessions", body, headers=headers)
    return response.get("code", status)


async def run_cli(*arguments, **env):
    command = [sys.executable, "-m", "callup_cli", *arguments, "--output", "json"]
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=asyncio.subprocess.PIPE)
    return json.loads((await process.communicate())[0])


async def test_invited_member_joins_signs_out_and_signs_in(open_page):
    name = f"Bob {secrets.token_hex(4)}"
    owner_screen = await open_page("/settings/members")
    await owner_screen.get_button("Invite someone").click()
    await owner_screen.get_button("Make a link").click()
    bob_screen = await open_page(await owner_screen.dialog.locator("code").inner_text(), member=None)
    await bob_screen.fill_fields(Name=name, Password="short")
    await bob_screen.get_button("Join").click()
    await bob_screen.expect_text("at least 10 characters", bob_screen.page.get_by_role("alert"))
    await bob_screen.fill_fields(Password=PASSWORD)
    await bob_screen.get_button("Join").click()
    await owner_screen.expect_text(name)

    await bob_screen.page.get_by_role("link", name=name).click()
    await bob_screen.get_button("Sign out").click()
    await bob_screen.expect_text("Sign in to Callup")
    await bob_screen.fill_fields(Name=name.upper(), Password="not the password")
    await bob_screen.get_button("Sign in").click()
    await bob_screen.expect_text("The name or the password is wrong")
    await bob_screen.fill_fields(Password=PASSWORD)
    await bob_screen.get_button("Sign in").click()
    await bob_screen.expect_text("Three steps")


async def test_sign_in_link_is_single_use_and_its_session_is_revocable(open_page):
    first_device = await open_page("/settings/account")
    await first_device.get_button("Sign in on another device").click()
    link = await first_device.page.locator(".copyable code").inner_text()
    second_device = await open_page(link, member=None)
    await second_device.expect_text("Three steps")
    await (await open_page(link, member=None)).expect_text("has been used")

    await first_device.get_button("Revoke").click()
    await second_device.expect_text("Sign in to Callup")


async def test_cookie_is_http_only_and_insufficient_without_csrf_header(team, owner_name, open_page):
    page = (await open_page("/")).page
    [cookie] = await page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert (await page.request.post("/v1/issues", data={"title": "Forged"})).status == 403
    assert (await team.create_client(cookie["value"]).expect_error("GET", "/v1/me"))["status"] == 401
    assert await try_login(team, owner_name, headers={}) == "not_allowed"


async def test_code_is_rejected_by_other_endpoints(team):
    link, invitation = [
        (await team.owner.post(path))["code"] for path in ("/v1/sign-in-links", "/v1/invitations")
    ]
    anonymous = team.create_client(None)
    for code in (invitation, team.owner.token, "nonsense"):
        problem = await anonymous.expect_error(
            "POST", "/v1/sessions/link", {"code": code}, headers=CSRF_HEADERS
        )
        assert problem["code"] == "bad_link"
    join_request = {"code": link, "name": "Eve", "password": PASSWORD}
    problem = await anonymous.expect_error("POST", "/v1/sessions/join", join_request, headers=CSRF_HEADERS)
    assert problem["code"] == "bad_invitation"
    assert (await team.create_client(link).expect_error("GET", "/v1/me"))["status"] == 401


async def test_password_change_requires_current_password_and_revokes_other_sessions(
    team, owner_name, open_page
):
    current_device, other_device = await open_page("/settings/account"), await open_page("/")
    await current_device.fill_fields(Current_password="a wrong guess", New_password="a whole new password")
    await current_device.get_button("Change password").click()
    await current_device.expect_text("The current password is wrong")
    await current_device.fill_fields(Current_password=PASSWORD)
    await current_device.get_button("Change password").click()

    await current_device.expect_text("Saved")
    await other_device.expect_text("Sign in to Callup")
    assert [
        await try_login(team, owner_name),
        await try_login(team, owner_name, "a whole new password"),
    ] == [
        "wrong_password",
        201,
    ]


async def test_password_is_unicode_normalized(team, owner_name):
    assert await try_login(team, f" {owner_name.lower()} ", "cre\u0300me bru\u0302le\u0301e for two ") == 201


async def test_removed_member_cannot_sign_in(team, owner_name):
    new_owner = await team.add_member("Heir")
    await team.owner.patch(f"/v1/members/{new_owner.id}", {"role": "owner"})
    await new_owner.delete(f"/v1/members/{team.owner.id}")
    assert await try_login(team, owner_name) == "wrong_password"


async def test_ambiguous_credentials_prompt_for_workspace(team, other_team, owner_name, open_page):
    await other_team.owner.patch("/v1/me", {"name": owner_name})
    await other_team.owner.patch("/v1/workspace", {"name": "Other"})
    await other_team.owner.request("PUT", "/v1/me/password", {"password": PASSWORD})
    screen = await open_page("/", member=None)
    await screen.fill_fields(Name=owner_name, Password=PASSWORD)
    await screen.get_button("Sign in").click()
    await screen.fill_fields(Workspace="other")
    await screen.get_button("Sign in").click()
    await expect(screen.page.get_by_role("navigation", name="Main")).to_contain_text("Other")


async def test_per_name_limit_holds_under_concurrency_and_across_restart(
    stack, stack_operator, team, owner_name
):
    assert await try_login(team, owner_name) == 201
    results = await asyncio.gather(
        *(try_login(team, owner_name, f"guess {number}") for number in range(MAX_ATTEMPTS_PER_NAME + 5))
    )
    assert Counter(results) == {"wrong_password": MAX_ATTEMPTS_PER_NAME, "too_many_guesses": 5}

    await stack.stop("comments")
    await stack.start("comments")
    assert await try_login(team, owner_name.upper()) == "too_many_guesses"
    await stack_operator.db.login_attempts.update({}, [{"$set": {"until": "$$NOW"}}])
    result = await wait_until(lambda: try_login(team, owner_name), lambda code: code != "too_many_guesses")
    assert result == 201


async def test_per_address_limit_applies_across_names(stack_operator, team, owner_name):
    assert await try_login(team, "Nobody") == "wrong_password"
    counter = {"_id": derive_id("address", "127.0.0.1")}
    await stack_operator.db.login_attempts.update(counter, {"$set": {"tries": MAX_ATTEMPTS_PER_ADDRESS}})
    try:
        assert await try_login(team, owner_name) == "too_many_guesses"
    finally:
        await stack_operator.db.login_attempts.delete(counter)


async def test_operator_recovers_locked_out_owner(stack, team, owner_name, open_page):
    compromised_screen = await open_page("/")
    link = await run_cli("ops", "recover", owner_name.lower(), **stack.env)
    await compromised_screen.expect_text("Sign in to Callup")
    assert await try_login(team, owner_name) == "wrong_password"

    screen = await open_page(link["url"], member=None)
    await screen.page.get_by_role("link", name="Set a password").click()
    await screen.fill_fields(New_password="a whole new password")
    await screen.get_button("Set password").click()
    await screen.expect_text("Saved")
    assert await try_login(team, owner_name, "a whole new password") == 201


async def test_open_command_signs_in_without_secret_in_browser_arguments(team, open_page, tmp_path):
    url_file, fake_browser = tmp_path / "opened", tmp_path / "browser"
    fake_browser.write_text(f'#!/bin/sh\necho "$1" > {url_file}.new && /bin/mv {url_file}.new {url_file}\n')
    fake_browser.chmod(0o700)
    login_env = {"CALLUP_URL": team.url, "CALLUP_TOKEN": team.owner.token, "CALLUP_HOME": str(tmp_path)}
    await run_cli("open", BROWSER=str(fake_browser), **login_env)
    await wait_until(lambda: asyncio.to_thread(url_file.exists))

    url = url_file.read_text().strip()
    assert unquote(urlsplit(url).path) == str(tmp_path.resolve() / "sign-in.html")
    assert (tmp_path / "sign-in.html").stat().st_mode & 0o077 == 0
    await (await open_page(url, member=None)).expect_text("Three steps")
