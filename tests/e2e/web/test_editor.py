"""Drafts, idempotent submission, editing, and safe rendering of user input."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.support.steps import send_steps

UNSAFE_MARKDOWN = """<script>window.ran = 1</script> <img src=x onerror="window.ran = 1">

[one](javascript:window.ran=1) [two](JaVaScRiPt&#58;window.ran=1) <javascript:window.ran=1>
[three](data:text/html,x) [<b onclick=x>four</b>](mention://agent/"onclick="x)

![chart](IMAGE)

| a |
|--:|
| b |
"""


async def list_comment_bodies(team, issue):
    return [
        comment["body"] for comment in (await team.owner.get(f"/v1/issues/{issue['id']}/comments"))["items"]
    ]


async def test_draft_and_choices_survive_reload(ada, screen):
    await screen.insert_mention("Ada")
    await screen.type_comment("half a thought")
    await screen.preview.get_by_label("Start Ada").uncheck()
    await screen.page.reload()
    await expect(screen.comment_editor).to_have_text("@Ada half a thought")
    await expect(screen.preview.get_by_label("Start Ada")).not_to_be_checked()


async def test_resend_after_lost_response_and_reload_posts_once(team, issue, screen):
    async def drop_response(route):
        await route.fetch()
        await route.abort()

    await screen.page.route("**/comments", drop_response, times=1)
    await screen.type_comment("Only once")
    await screen.get_button("Send").click()
    await screen.expect_text("Callup cannot be reached")
    await screen.page.reload()
    await expect(screen.comment_editor).to_have_text("Only once")
    await screen.send_comment()
    assert await list_comment_bodies(team, issue) == ["Only once"]


async def test_double_submit_posts_once(team, issue, screen):
    await screen.type_comment("Impatient")
    await screen.get_button("Send").evaluate("(button) => { button.click(); button.click() }")
    await screen.page.keyboard.press("Control+Enter")
    await screen.expect_text("Leave a comment")
    assert await list_comment_bodies(team, issue) == ["Impatient"]


async def test_deleted_comment_with_reply_becomes_tombstone(team, issue, screen):
    root = await team.owner.post_comment(issue, "Soon gone")
    await team.owner.post_comment(issue, "A reply that stays", parent_id=root["id"])
    await screen.expect_text("A reply that stays")

    await team.owner.delete(f"/v1/comments/{root['id']}")

    comments = screen.timeline.get_by_role("article")
    await expect(comments).to_contain_text(["This comment was deleted.", "A reply that stays"])


async def test_rejected_comment_shows_error_and_keeps_draft(team, issue, screen):
    parent = await team.owner.post_comment(issue, "Soon gone")
    await screen.get_button("Reply").click()
    await screen.type_comment("My long answer")
    await team.owner.delete(f"/v1/comments/{parent['id']}")
    await screen.get_button("Send").click()

    await expect(
        screen.page.get_by_role("region", name="Write a comment").get_by_role("alert")
    ).to_contain_text("comment")
    await screen.get_button("Stop replying").click()
    await screen.send_comment()
    assert await list_comment_bodies(team, issue) == ["My long answer"]


async def test_ime_composition_survives_live_update_and_completes_mention(team, runtime, issue, screen):
    agent = await team.owner.create_agent("太郎", runtime)
    ime = await screen.page.context.new_cdp_session(screen.page)

    async def compose_text(*stages):
        for text in stages:
            await ime.send(
                "Input.imeSetComposition",
                {"text": text, "selectionStart": len(text), "selectionEnd": len(text)},
            )

    await screen.type_comment("@")
    await compose_text("t", "た", "たろう", "太郎")
    await ime.send("Input.insertText", {"text": "太郎"})
    await screen.get_option("太郎").click()
    await compose_text("k", "こ")
    await team.owner.post_comment(issue, "/note meanwhile")
    await screen.expect_text("meanwhile")
    await compose_text("こんにちは")
    await ime.send("Input.insertText", {"text": "こんにちは"})
    await screen.send_comment()
    assert (await list_comment_bodies(team, issue))[
        -1
    ] == f"[@太郎](mention://agent/{agent['id']}) こんにちは"


@pytest.fixture
async def image_host():
    """An image URL on a loopback server, and the list of connections to that server."""
    connections = []

    def record_connection(_reader, writer):
        connections.append(writer.get_extra_info("peername"))
        writer.close()

    async with await asyncio.start_server(record_connection, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/pixel.png", connections


async def test_markup_is_escaped_and_images_are_not_fetched(
    team, runtime, issue, running_task, screen, image_host
):
    image_url, connections = image_host
    text = UNSAFE_MARKDOWN.replace("IMAGE", image_url)
    await team.owner.patch(f"/v1/issues/{issue['id']}", {"title": "<i>Title</i>", "description": text})
    await team.owner.post_comment(issue, f"/note\n\n{text}")
    await send_steps(runtime, running_task, text, {"kind": "tool_result", "text": text})
    await screen.page.get_by_role("link", name="View run").click()

    main = screen.page.get_by_role("main")
    await expect(main.get_by_text("<script>window.ran = 1</script>")).to_have_count(4)
    await expect(main.get_by_role("heading", level=1)).to_have_text("<i>Title</i>")
    await expect(main.locator("script, img:not(.editor *), b, i, [onclick], [onerror]")).to_have_count(0)
    links = await main.locator(".markdown a[href]").evaluate_all("(links) => links.map((link) => link.href)")
    assert set(links) == {image_url}
    assert connections == []
    assert await screen.page.evaluate("window.ran") is None


async def test_issue_and_comments_are_edited_and_deleted(team, issue, screen):
    first = await team.owner.post_comment(issue, "Frist")
    await team.owner.post_comment(issue, "A reply", parent_id=first["id"])
    await screen.get_button("Edit", screen.get_comment("Frist")).click()
    await screen.fill_fields(Edit_the_comment="First")
    await screen.get_button("Save").click()
    await screen.expect_text("edited", screen.get_comment("First"))
    await screen.get_button("Add a description").click()
    await screen.fill_fields(Description="# Plan")
    await screen.page.keyboard.press("Control+Enter")
    await expect(screen.page.get_by_role("heading", name="Plan")).to_be_visible()

    await screen.get_button("Delete", screen.get_comment("First")).click()
    await screen.get_button("Delete", screen.dialog).click()
    await screen.expect_text("This comment was deleted.")
    await expect(screen.timeline.get_by_role("article")).to_have_count(2)
    await screen.get_button("Delete the issue").click()
    await screen.get_button("Delete", screen.dialog).click()
    await screen.expect_text("Three steps to your first run")


@pytest.mark.parametrize("path", ["/", "/issues/CAL-1", "/settings/agents/new"])
async def test_page_routes_send_content_security_policy(browser, stack, path):
    async with await browser.new_context() as context:
        policy = (await context.request.get(stack.url + path)).headers["content-security-policy"]
    assert "default-src 'self'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


async def test_code_block_is_focusable_on_first_render(team, issue, screen):
    await screen.page.evaluate(
        """() => new MutationObserver(() => {
            const blocks = [...document.querySelectorAll("pre > code")];
            if (blocks.length) window.firstSeen ??= blocks.map((block) => block.getAttribute("tabindex"));
        }).observe(document.body, {childList: true, subtree: true})"""
    )
    await team.owner.post_comment(issue, "```python\nfenced\n```\n\n    indented")
    await screen.expect_text("indented")
    assert await screen.page.evaluate("window.firstSeen") == ["0", "0"]
