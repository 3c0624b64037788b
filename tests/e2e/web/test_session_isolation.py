"""Isolation of a browser session from other ports of the same host. The tests start all servers involved."""

import base64

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from playwright.async_api import expect

from callup_local.balancer import Balancer
from callup_local.data_directory import HOST, find_free_port
from tests.e2e.web.page_object import PageObject
from tests.support.factories import build_issue_path

PIXEL_PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@pytest.fixture
async def other_port():
    """Records each Cookie header, and sets the cookies in `cookies_to_set`."""

    async def handle_request(request):
        server.received_cookies.append(request.headers.get("Cookie", ""))
        headers = [("Set-Cookie", cookie) for cookie in server.cookies_to_set]
        return web.Response(text="<p>Another app</p>", content_type="text/html", headers=headers)

    app = web.Application()
    app.router.add_get("/", handle_request)
    async with TestServer(app) as server:
        server.received_cookies, server.cookies_to_set = [], []
        yield server


async def open_with_link(open_page, member):
    screen = await open_page((await member.post("/v1/sign-in-links"))["url"], member=None)
    await expect(screen.page.get_by_role("navigation", name="Main")).to_be_visible()
    return screen


async def test_cookie_sent_to_other_port_cannot_read_or_write(team, open_page, other_port):
    screen = await open_with_link(open_page, team.owner)

    await screen.page.goto(str(other_port.make_url("/")))

    [cookie] = other_port.received_cookies
    assert "cu_" in cookie
    assert await screen.page.evaluate("localStorage.length") == 0
    anonymous = team.create_client(None)
    for csrf_value in ("1", f"key_{'0' * 64}"):
        headers = {"Cookie": cookie, "X-Callup-CSRF": csrf_value}
        for method, path in (("GET", "/v1/me"), ("GET", "/v1/stream"), ("POST", "/v1/sign-in-links")):
            assert (await anonymous.expect_error(method, path, headers=headers))["status"] == 401
    assert (await anonymous.expect_error("GET", "/v1/me", headers={"Cookie": cookie}))["status"] == 401


async def test_cookie_set_by_other_port_does_not_switch_member(team, open_page, other_port):
    screen = await open_with_link(open_page, team.owner)
    [owner_cookie] = await screen.page.context.cookies()
    link = await (await team.add_member("Bob")).post("/v1/sign-in-links")
    async with team.http.post(
        f"{team.url}/v1/sessions/link", json={"code": link["code"]}, headers={"X-Callup-CSRF": "1"}
    ) as response:
        [bob_cookie] = response.cookies.values()

    for path, expected_text in (("/v1", "Olive"), ("/", "Sign in to Callup")):
        other_port.cookies_to_set = [f"{owner_cookie['name']}={bob_cookie.value}; Path={path}"]
        await screen.page.goto(str(other_port.make_url("/")))
        await screen.page.goto("/settings/account")
        await screen.expect_text(expected_text)


async def test_two_ports_of_one_host_have_separate_sessions(stack, team, other_team, open_page):
    await other_team.owner.patch("/v1/me", {"name": "Second owner"})
    screen = await open_with_link(open_page, team.owner)
    port = find_free_port()
    async with Balancer(HOST, port, [stack.ports["comments"]], is_ready).serve_connections():
        code = (await other_team.owner.post("/v1/sign-in-links"))["code"]
        await screen.page.goto(f"http://{HOST}:{port}/sign-in#{code}")
        await screen.expect_text("Second owner")

        await screen.page.goto("/")
        await screen.expect_text("Olive")
        await screen.page.goto(f"http://{HOST}:{port}/")
        await screen.expect_text("Second owner")
        await screen.page.goto("about:blank")


async def is_ready(_port):
    return True


async def test_second_tab_shows_images_and_live_updates(team, issue, open_page):
    image = await team.owner.post(
        build_issue_path(issue, "/attachments"),
        data=PIXEL_PNG,
        name="pixel.png",
        headers={"Content-Type": "image/png"},
    )
    first_tab = await open_with_link(open_page, team.owner)
    second_tab = PageObject(await first_tab.page.context.new_page())
    await second_tab.page.goto(f"/issues/{issue['key']}")
    await second_tab.expect_text("Leave a comment")

    await team.owner.post_comment(issue, "See the picture", attachment_ids=[image["id"]])

    await expect(second_tab.get_comment("See the picture").locator(".attachments img")).to_have_js_property(
        "naturalWidth", 1
    )
    assert second_tab.errors == []


async def test_revoke_dialog_lists_runtime_and_removes_it_by_default(team, open_page):
    token = await team.owner.post("/v1/tokens", {"name": "My computer"})
    runtime = await team.add_runtime(team.create_client(token["token"]))
    screen = await open_page("/settings/tokens")

    await screen.get_button(
        "Revoke", screen.page.get_by_role("listitem").filter(has_text="My computer")
    ).click()
    await expect(screen.dialog.get_by_label("Remove the runtimes that it registered: laptop")).to_be_checked()
    await screen.get_button("Revoke", screen.dialog).click()

    await runtime.wait_for_close()
    assert (await team.owner.get("/v1/runtimes"))["items"] == []
