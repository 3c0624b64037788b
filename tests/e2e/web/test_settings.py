"""The settings screens and the onboarding checklist."""

from playwright.async_api import expect


async def test_onboarding_leads_to_first_run(runtime, open_page):
    screen = await open_page("/")
    await screen.expect_text(
        "Done", screen.page.get_by_role("listitem").filter(has_text="Connect a computer")
    )
    await screen.page.get_by_role("link", name="New agent").click()
    await screen.fill_fields(Name="Ada")
    await screen.get_button("Create agent").click()
    await screen.expect_text("Only me", screen.page.get_by_role("listitem").filter(has_text="Ada"))

    await screen.page.get_by_role("link", name="Issues").click()
    await screen.get_button("Write an issue").click()
    await screen.fill_fields(Title="Say hello")
    await screen.select_option("Assignee", "Ada", screen.dialog)
    await screen.get_button("Create issue").click()
    await screen.get_button("Start").click()
    await runtime.finish_run(await runtime.start_next_run(), output="Hello!")
    await screen.expect_text("Hello!", screen.timeline)


async def test_connect_command_contains_revocable_token(team, open_page):
    screen = await open_page("/settings/runtimes")
    await screen.get_button("Connect a computer").click()
    await screen.get_button("Show the command").click()
    command = await screen.dialog.locator("code").last.inner_text()
    token = command.split()[1]
    assert command == f"echo {token} | callup login {team.url} && callup runtime start"
    token_client = team.create_client(token)
    assert (await token_client.get("/v1/me"))["id"] == team.owner.id

    await screen.get_button("Close").click()
    await screen.page.get_by_role("link", name="Tokens").click()
    row = screen.page.get_by_role("listitem").filter(has_text="My computer")
    await screen.get_button("Revoke", row).click()
    await screen.get_button("Revoke", screen.dialog).click()
    await expect(row).to_have_count(0)
    assert (await token_client.expect_error("GET", "/v1/me"))["status"] == 401


async def test_agent_form_saves_access_skill_server_and_budget(team, ada, open_page):
    bob = await team.add_member("Bob")
    screen = await open_page(f"/settings/agents/{ada['id']}")
    await screen.page.get_by_label("Specific people").check()
    await screen.page.get_by_label("Bob").check()
    await screen.get_button("Add skill").click()
    await screen.get_button("Add MCP server").click()
    await screen.fill_fields(
        Skill_name="notes",
        Content="Be brief.",
        Server_name="docs",
        Daily_token_budget="5000",
        Environment="A = b=c",
    )
    await screen.get_button("Save").click()
    await expect(screen.page.get_by_role("alert")).to_contain_text("either a url or a command")

    await screen.fill_fields(Command="docs-server", Arguments="--read only\n--quiet")
    await screen.get_button("Save").click()
    await screen.expect_text("Specific people", screen.page.get_by_role("listitem"))
    saved = await team.owner.get(f"/v1/agents/{ada['id']}")
    assert saved["allowed_member_ids"] == [bob.id]
    assert saved["skills"][0]["content"] == "Be brief."
    assert saved["mcp_servers"][0]["args"] == ["--read only", "--quiet"]
    assert (saved["daily_token_budget"], saved["environment_names"]) == (5000, ["A"])


async def test_rebinding_agent_with_unfinished_runs_requires_confirmation(
    team, runtime, ada, running_task, open_page
):
    await team.owner.post("/v1/runtimes", {"name": "Spare"})
    screen = await open_page(f"/settings/agents/{ada['id']}")
    await screen.page.get_by_label("Runtime", exact=True).select_option(label="Spare")
    await screen.get_button("Save").click()
    await screen.page.get_by_label("Cancel its unfinished runs").check()
    await screen.get_button("Save").click()
    assert (await runtime.receive_frame("stop"))["run_id"] == running_task["run_id"]


async def test_squads_projects_and_statuses_are_created_and_duplicate_name_shows_error(team, ada, open_page):
    screen = await open_page("/settings/squads")
    await screen.get_button("New squad").click()
    await screen.fill_fields(Name="ada", Instructions="Split the work.")
    await screen.get_button("Create").click()
    await expect(screen.dialog.get_by_role("alert")).to_contain_text("ada", ignore_case=True)
    await screen.fill_fields(Name="Platform")
    await screen.get_button("Create").click()
    await screen.expect_text("Led by Ada")
    assert (await team.owner.get("/v1/squads"))["items"][0]["instructions"] == "Split the work."

    for page, button in (("Projects", "New project"), ("Statuses", "New status")):
        await screen.page.get_by_role("link", name=page).click()
        await screen.get_button(button).click()
        await screen.fill_fields(Name=f"Our {page}")
        await screen.get_button("Create").click()
        await screen.expect_text(f"Our {page}", screen.page.get_by_role("listitem"))


async def test_long_list_is_paginated_and_searchable(team, open_page):
    for number in range(102):
        await team.owner.post("/v1/projects", {"name": f"Project {number}"})
    screen = await open_page("/settings/projects")
    rows = screen.page.get_by_role("listitem").filter(has_text="Project ")
    await expect(rows).to_have_count(100)

    await screen.get_button("Show more (2 left)").click()
    await expect(rows).to_have_count(102)
    await screen.fill_fields(Find_by_name="PROJECT 101")
    await expect(rows).to_have_count(1)
