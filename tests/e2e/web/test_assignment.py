"""Assignment, status changes, and the list and board views."""

from playwright.async_api import expect


async def test_assigning_agent_starts_run_after_confirmation(team, runtime, ada, screen):
    await screen.select_option("Assignee", "Ada")
    await screen.expect_text("Will start", screen.dialog)
    await screen.get_button("Start").click()

    task = await runtime.start_next_run()
    assert task["focus"] == "issue"
    await screen.expect_text("assigned it to Ada", screen.timeline)
    await team.create_run_client(task).patch(f"/v1/issues/{task['issue']['id']}", {"status": "in_review"})
    await screen.expect_text("Ada moved it from Todo to In review", screen.timeline)

    await screen.select_option("Assignee", "No assignee")
    await screen.expect_text("removed the assignee", screen.timeline)
    await screen.expect_text("Working", screen.page.get_by_role("region", name="Runs"))


async def test_deferred_start_saves_assignee_without_run(team, runtime, ada, issue, screen):
    await screen.select_option("Assignee", "Ada")
    await screen.get_button("Don't start yet").click()
    await expect(screen.get_button("Assignee")).to_have_text("Ada")
    assert await team.owner.list_all(f"/v1/issues/{issue['id']}/runs") == []

    await screen.get_button("Start now").click()
    assert (await runtime.start_next_run())["agent_id"] == ada["id"]


async def test_closing_start_dialog_discards_assignment(team, ada, issue, screen):
    await screen.select_option("Assignee", "Ada")
    await screen.expect_text("Start work now?")
    await screen.page.keyboard.press("Escape")
    await expect(screen.dialog).to_have_count(0)
    assert (await team.owner.get(f"/v1/issues/{issue['id']}"))["assignee"] is None


async def test_assigning_squad_starts_leader(team, runtime, ada, screen):
    await team.owner.post("/v1/squads", {"name": "Platform", "leader_id": ada["id"]})
    await screen.select_option("Assignee", "Platform")
    await screen.expect_text("Ada Squad leader", screen.dialog)
    await screen.get_button("Start").click()
    assert (await runtime.start_next_run())["squad"]["name"] == "Platform"


async def test_assignee_picker_disables_inaccessible_agent_and_assigns_member_directly(team, screen):
    bob = await team.add_member("Bob")
    await bob.post("/v1/agents", {"name": "Private"})
    await screen.get_button("Assignee").click()
    await expect(screen.get_option("Private")).to_be_disabled()
    await screen.get_option("Bob").click()
    await expect(screen.get_button("Assignee")).to_have_text("Bob")


async def test_backlog_status_defers_start(team, ada, issue, screen):
    await team.owner.post("/v1/statuses", {"name": "Icebox", "category": "backlog"})
    await screen.select_option("Status", "Icebox")
    await expect(screen.get_button("Status")).to_have_text("Icebox")
    await screen.select_option("Assignee", "Ada")
    await expect(screen.get_button("Assignee")).to_have_text("Ada")

    await screen.select_option("Status", "Todo")
    await screen.get_button("Don't start yet").click()
    for status in ("Backlog", "Done"):
        await screen.select_option("Status", status)
        await expect(screen.get_button("Status")).to_have_text(status)
    assert await team.owner.list_all(f"/v1/issues/{issue['id']}/runs") == []


async def test_dragging_out_of_backlog_confirms_start_and_shows_run_state(team, runtime, ada, open_page):
    issue = await team.owner.create_issue(status="backlog", assignee={"type": "agent", "id": ada["id"]})
    screen = await open_page("/board")
    todo = screen.page.get_by_role("region", name="Todo")
    await screen.get_issue(issue).drag_to(todo)
    await screen.get_button("Start").click()

    await runtime.start_next_run()
    await expect(todo.get_by_role("link", name="Ada Working")).to_be_visible()
    await runtime.disconnect()
    await screen.expect_text("Waiting: its runtime is offline", todo)


async def test_filters_search_and_keyboard_batch_assignment(team, runtime, ada, open_page):
    titles = ("Fix login", "Fix export", "Write docs")
    login, export, _ = [
        await team.owner.create_issue(title, priority="high" if "login" in title else "low")
        for title in titles
    ]
    screen = await open_page("/issues")
    rows, keyboard = screen.page.get_by_role("article"), screen.page.keyboard
    await screen.select_option("Priority", "Low", screen.page.get_by_role("search"))
    await expect(rows).to_contain_text(["Write docs", "Fix export"])
    await screen.get_button("Clear").click()
    await keyboard.press("/")
    await keyboard.type("fix")
    await expect(rows).to_contain_text(["Fix export", "Fix login"])
    await expect(rows).to_have_count(2)

    for key in ("Escape", "j", "x", "j", "x"):
        await keyboard.press(key)
    await screen.expect_text("2 selected")
    await keyboard.press("a")
    await expect(screen.page.get_by_role("combobox")).to_be_focused()
    await keyboard.type("ad")
    await expect(screen.get_option("Ada")).to_have_attribute("aria-selected", "true")
    await keyboard.press("Enter")
    await screen.expect_text("2 issues", screen.dialog)
    await keyboard.press("Enter")
    assert {(await runtime.start_next_run())["issue"]["id"] for _ in range(2)} == {login["id"], export["id"]}


async def test_new_issue_confirms_start_and_appears_in_command_palette(runtime, ada, open_page):
    screen = await open_page("/inbox")
    await screen.expect_text("caught up")
    await screen.page.keyboard.press("c")
    await screen.fill_fields(Title="Speed up search", Description="It takes **ten** seconds.")
    await screen.select_option("Assignee", "Ada", screen.dialog)
    await screen.get_button("Create issue").click()
    await screen.get_button("Start").click()
    assert (await runtime.start_next_run())["issue"]["description"] == "It takes **ten** seconds."

    await screen.page.get_by_role("link", name="Board").click()
    await screen.page.keyboard.press("Control+k")
    await screen.page.get_by_role("combobox").fill("speed")
    await screen.get_option("Speed up search").click()
    await expect(screen.page.get_by_role("heading", level=1)).to_have_text("Speed up search")
