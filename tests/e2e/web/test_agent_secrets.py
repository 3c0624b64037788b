"""The agent form hides secrets, and never defaults to another member's runtime."""

from playwright.async_api import expect

from tests.support.waiting import wait_until

SERVER = {"name": "docs", "url": "https://docs.example", "headers": {"Key": "hunter2"}}


async def test_new_agent_defaults_to_members_runtime(team, open_page):
    await team.add_runtime(await team.add_member("Bob"), connect=False, shared=True)
    screen = await open_page("/settings/agents/new")
    select = screen.page.get_by_label("Runtime", exact=True)
    await expect(select).to_have_value("")

    owned_runtime = await team.add_runtime(connect=False)
    await screen.page.reload()
    await expect(select).to_have_value(owned_runtime.id)
    await select.select_option(label="laptop (owned by Bob)")
    await screen.expect_text("Bob owns this computer")


async def test_form_preserves_hidden_header(team, runtime, issue, open_page):
    agent = await team.owner.create_agent("Ada", runtime, mcp_servers=[SERVER])
    screen = await open_page(f"/settings/agents/{agent['id']}")
    await expect(screen.page.get_by_label("Headers")).to_have_value("Key=(hidden)")

    await screen.fill_fields(URL="https://other.example", Headers="Key=(hidden)\nRegion=north")
    await screen.get_button("Save").click()
    await expect(screen.page.get_by_role("alert")).to_contain_text("Enter these again: headers.Key")
    await screen.fill_fields(URL=SERVER["url"])
    await screen.get_button("Save").click()
    await expect(screen.get_button("Save")).to_have_count(0)

    await team.owner.post_comment(issue, "@Ada go")
    [server] = (await runtime.receive_frame("task"))["agent"]["mcp_servers"]
    assert server["headers"] == {"Key": "hunter2", "Region": "north"}


async def test_admin_saves_only_permitted_fields(team, open_page):
    bob = await team.add_member("Bob")
    servers = [SERVER, {"name": "local", "command": "serve", "args": ["--fast"]}]
    agent = await bob.create_agent("Ada", instructions="Be brief.", mcp_servers=servers)
    agent = await bob.get(f"/v1/agents/{agent['id']}")
    screen = await open_page(f"/settings/agents/{agent['id']}")
    await expect(screen.page.get_by_label("Instructions")).to_be_disabled()

    await screen.get_button("Remove this MCP server").first.click()
    await screen.fill_fields(Daily_token_budget="5000")
    await screen.get_button("Save").click()

    saved = await wait_until(
        lambda: bob.get(f"/v1/agents/{agent['id']}"), lambda current: current["daily_token_budget"]
    )
    assert saved == agent | {"daily_token_budget": 5000, "mcp_servers": agent["mcp_servers"][1:]}
