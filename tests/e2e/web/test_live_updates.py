"""Live updates through the event stream."""

import asyncio

from playwright.async_api import expect

from tests.support.tcp_proxy import TcpProxy


async def test_changes_propagate_between_two_members(team, issue, screen, open_page):
    bob_screen = await open_page(f"/issues/{issue['key']}", await team.add_member("Bob"))
    await screen.insert_mention("Bob")
    await screen.type_comment("ready?")
    await screen.send_comment()

    await bob_screen.page.get_by_role("link", name="Inbox 1").click()
    await bob_screen.page.get_by_role("link", name="mentioned you").click()
    await bob_screen.get_button("Reply", bob_screen.get_comment("ready?")).click()
    await bob_screen.type_comment("Ready.")
    await bob_screen.send_comment()
    await bob_screen.select_option("Priority", "Urgent")

    await screen.expect_text("Bob", screen.get_comment("Ready."))
    await expect(screen.get_button("Priority")).to_have_text("Urgent")
    await expect(bob_screen.page.get_by_role("link", name="Inbox")).to_have_text("Inbox")


async def test_page_catches_up_after_reconnect(stack, team, issue, open_page):
    deleted_comment = await team.owner.post_comment(issue, "Deleted during the break")
    async with TcpProxy(stack.ports["comments"]).listen() as proxy:
        screen = await open_page(f"{proxy.url}/issues/{issue['key']}")
        await screen.expect_text(deleted_comment["body"])
        with proxy.block_connections():
            await screen.expect_text("Connection lost")
            await team.owner.post_comment(issue, "Written during the break")
            await team.owner.delete(f"/v1/comments/{deleted_comment['id']}")
            await team.owner.patch(f"/v1/issues/{issue['id']}", {"status": "blocked"})

        await expect(screen.timeline.get_by_role("article")).to_contain_text(["Written during the break"])
        await expect(screen.get_comment(deleted_comment["body"])).to_have_count(0)
        await expect(screen.get_button("Status")).to_have_text("Blocked")
        await expect(screen.page.get_by_text("Connection lost")).to_have_count(0)


async def test_comment_burst_is_complete_and_long_thread_opens_at_newest_page(team, issue, screen):
    first = await team.owner.post_comment(issue, "The start")
    await screen.expect_text("The start")
    await asyncio.gather(
        *(team.owner.post_comment(issue, f"Reply {number}.", parent_id=first["id"]) for number in range(150))
    )
    comments = (await team.owner.get(f"/v1/issues/{issue['id']}/comments?limit=500"))["items"]
    assert await collect_comment_texts(screen, 151) == [comment["body"] for comment in comments]

    await screen.page.reload()
    await screen.expect_text("The start")
    await expect(screen.get_comment(comments[1]["body"])).to_have_count(0)
    await screen.get_button("Show earlier activity").click()
    await screen.expect_text(comments[1]["body"])


async def collect_comment_texts(screen, count):
    """Scroll through the virtualized timeline until `count` comment texts are collected, in page order."""
    result = await screen.page.wait_for_function(
        """(count) => {
            const view = document.querySelector(".issue-scroll");
            if (view.scrollTop === 0) window.seen = new Set();
            const texts = view.querySelectorAll(".comment .markdown");
            for (const text of texts) window.seen?.add(text.innerText.trim());
            const atEnd = view.scrollTop + view.clientHeight >= view.scrollHeight - 1;
            view.scrollTop = atEnd || !window.seen ? 0 : view.scrollTop + 500;
            return window.seen?.size === count && [...window.seen];
        }""",
        arg=count,
        polling=40,
    )
    return await result.json_value()
