"""Chats and quick actions."""

import pytest
from playwright.async_api import expect

from tests.support.steps import send_steps


@pytest.fixture
async def review_action(team, ada):
    action = {"name": "Review", "body": "List the risks.", "target": {"type": "agent", "id": ada["id"]}}
    return await team.owner.post("/v1/quick-actions", action)


async def send_message(screen, text):
    editor = screen.page.get_by_role("textbox", name="Message")
    await editor.fill(text)
    await editor.press("Enter")
    await screen.expect_text("Message Ada…")


async def test_chat_streams_reply_queues_messages_and_steers(runtime, ada, open_page):
    screen = await open_page("/chats")
    messages = screen.page.get_by_role("article")
    await screen.select_option("New chat", "Ada")
    await send_message(screen, "First?")
    first = await runtime.start_next_run()
    await send_steps(runtime, first, "Let me", {"text": " see.", "continues": True})
    await send_message(screen, "Second?")
    await expect(messages).to_contain_text(["First?", "Let me see.", "Queued"])

    await runtime.finish_run(first, output="One.")
    second = await runtime.start_next_run()
    await expect(messages).to_contain_text(["First?", "One.", "Second?", "Working"])
    await send_message(screen, "No, third!")
    await screen.get_button("Steer").click()
    assert (await runtime.receive_frame("stop"))["run_id"] == second["run_id"]
    await runtime.finish_run(second, outcome="cancelled")
    third = await runtime.start_next_run()
    assert third["comments"][-1]["body"] == "No, third!"

    await runtime.finish_run(third, outcome="failed", reason="tool_error", message="Not signed in")
    await screen.expect_text("Not signed in")
    await screen.get_button("Retry").click()
    await runtime.finish_run(await runtime.start_next_run(), output="Three.")
    await expect(messages).to_have_text(["First?", "One.", "Second?", "No, third!", "Three."])


async def test_inbox_item_of_chat_links_to_chat(team, runtime, ada, open_page):
    chat = await team.owner.post("/v1/chats", {"agent_id": ada["id"]})
    await team.owner.post(f"/v1/chats/{chat['id']}/messages", {"body": "Are you there?"})
    await runtime.finish_run(await runtime.start_next_run(), outcome="failed", reason="not_logged_in")
    screen = await open_page("/inbox")

    await screen.page.get_by_role("link", name="could not finish").click()

    await screen.expect_text("Are you there?")
    await screen.page.get_by_role("link", name="Chats").first.click()
    await expect(screen.page.get_by_role("link", name="Chat with Ada")).to_contain_text("Are you there?")


async def test_quick_action_is_created_previewed_and_posted_once(runtime, ada, screen):
    await screen.page.get_by_role("link", name="Settings").click()
    await screen.page.get_by_role("link", name="Quick actions").click()
    await screen.get_button("New quick action").click()
    await screen.fill_fields(Name="Review", Request="List the risks.")
    await screen.get_button("Create").click()
    await screen.expect_text("Ada · Only yours")
    await screen.page.go_back()
    await screen.page.go_back()

    await screen.get_button("Review").hover()
    await expect(screen.preview.get_by_role("listitem")).to_have_text("AdaMentionedWill start")
    await screen.get_button("Review").dblclick()
    await runtime.start_next_run()
    await screen.expect_text("Delivered to Ada")
    await expect(screen.get_comment("@Ada List the risks.")).to_have_count(1)


async def test_quick_action_accepts_delivery_choice(review_action, running_task, screen):
    await screen.get_button("Review").hover()
    await screen.select_option("Delivery to Ada", "Start after this run")
    await screen.get_button("Review").click()
    await screen.expect_text(
        "Waiting for Ada: the agent is still working", screen.get_comment("List the risks.")
    )


async def test_quick_action_with_archived_target_shows_error_and_keeps_draft(
    team, ada, review_action, screen
):
    await team.owner.patch(f"/v1/agents/{ada['id']}", {"archived": True})
    await screen.type_comment("Unrelated")
    await screen.get_button("Review").click()
    await screen.expect_text("is archived, so nothing was posted")
    await expect(screen.comment_editor).to_have_text("Unrelated")
