"""Members, tokens, runtimes, agents, squads, projects and statuses, against the real services."""

import json

import pytest

from callup_cli.client import login
from tests.support.cli import Cli, invoke_cli


def list_names(resources):
    return sorted(resource["name"] for resource in resources)


async def test_invitation_admits_one_member_who_can_sign_out_and_in(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CALLUP_HOME", str(tmp_path))
    url, code = cli.env["CALLUP_URL"], await cli("invitation", "create", "--admin")

    token = invoke_cli("join", url, "--name", "Zoë", stdin=code).stdout.split()[-1]

    assert login.load_current_login() == login.Login(url, token)
    assert "admin" in invoke_cli("me", "show").stdout
    assert "invitation" in invoke_cli("join", url, "--name", "Eve", stdin=code, code=3).stderr
    invoke_cli("logout")
    assert "callup login" in invoke_cli("me", "show", code=3).stderr
    invoke_cli("login", url, stdin="wrong", code=3)
    assert login.load_saved_login() is None
    assert "as Zoë" in invoke_cli("login", url + "/", stdin=f"\ufeff{token}\r\n".encode()).stdout


async def test_login_reads_local_stack_credentials(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CALLUP_HOME", str(tmp_path))
    (tmp_path / "stack").mkdir()
    credentials = {"url": cli.env["CALLUP_URL"], "token": cli.env["CALLUP_TOKEN"]}
    (tmp_path / "stack/credentials.json").write_text(json.dumps(credentials))

    for arguments in (["login"], ["login", "--dir", tmp_path / "stack"]):
        login.delete_saved_login()
        invoke_cli(*arguments)
        assert login.load_current_login() == login.Login(**credentials)


async def test_revoked_invitation_is_not_listed(cli):
    created = await cli.run_json("invitation", "create")
    assert created["id"] in await cli("invitation", "list")

    await cli("invitation", "revoke", created["id"])

    assert await cli.run_json("invitation", "list") == []


async def test_token_authenticates_until_revoked(cli):
    script = Cli(cli.env["CALLUP_URL"], (await cli("token", "create", "nightly")).strip())
    assert "nightly" in await script("token", "list")

    assert "--yes" in await cli.run_failing(2, "token", "revoke", "nightly")
    await cli("token", "revoke", "Nightly", "--yes")

    await script.run_failing(3, "me", "show")


@pytest.mark.parametrize(
    ("options", "expected_text", "runtime_count"),
    [
        ((), "Removed the runtimes that it registered: laptop", 0),
        (("--keep-runtimes",), "stay connected: laptop", 1),
    ],
)
async def test_token_revocation_lists_its_runtimes(cli, team, options, expected_text, runtime_count):
    token = (await cli("token", "create", "computer")).strip()
    await team.add_runtime(team.create_client(token), connect=False)

    assert expected_text in await cli("token", "revoke", "computer", "--yes", *options)

    assert len((await team.owner.get("/v1/runtimes"))["items"]) == runtime_count


async def test_profile_and_workspace_settings_are_updated(cli, bob):
    assert "after (start" in await bob("me", "update", "--name", "Rob", "--reply-preference", "AFTER")
    assert (await cli.run_json("workspace", "update", "--max-hops", "1,000"))["max_hops"] == 1000
    assert "no limit" in await cli("workspace", "update", "--name", "Acme", "--max-hops", "none")
    assert "Acme" in await bob("workspace", "show")
    await bob.run_failing(3, "workspace", "update", "--name", "Mine")
    assert "at least one field to change" in await cli.run_failing(2, "workspace", "update")


async def test_member_is_promoted_and_removed(cli, bob):
    await cli("workspace", "member", "update", "bob", "--role", "admin")
    assert (await bob.run_json("me", "show"))["role"] == "admin"

    await cli("workspace", "member", "remove", "Bob", "--yes")

    assert "Bob" not in await cli("workspace", "member", "list")
    await bob.run_failing(3, "issue", "list")


async def test_agent_defaults_to_only_runtime_and_otherwise_requires_option(cli):
    assert "no runtime" in (await cli.run("agent", "create", "Unbound")).stderr
    laptop = await cli.run_json("runtime", "create", "laptop")
    assert (await cli.run_json("agent", "create", "Ada"))["runtime_id"] == laptop["id"]

    await cli("runtime", "create", "server")

    assert "laptop" in await cli.run_failing(2, "agent", "create", "Bea")
    assert "server" in await cli("agent", "create", "Bea", "--runtime", "Server")
    await cli.run_failing(5, "agent", "create", "ADA", "--runtime", "server")


async def test_runtime_is_shared_made_private_and_removed(cli, bob):
    await cli("runtime", "create", "laptop")
    await cli("runtime", "update", "laptop", "--shared", "--name", "box")
    assert "offline" in await bob("runtime", "list")
    await bob("agent", "create", "Bea", "--runtime", "box")

    assert "cancels their runs" in await cli.run_failing(2, "runtime", "update", "box", "--private")
    await cli("runtime", "update", "box", "--private", "--yes")

    assert (await bob.run_json("agent", "show", "Bea"))["runtime_id"] is None
    assert not (await cli.run_json("runtime", "show", "box"))["shared"]
    await cli("runtime", "remove", "box", "--yes")
    assert await cli.run_json("runtime", "list") == []


async def test_agent_settings_are_set_and_cleared(cli, bob):
    settings = [
        "--model",
        "big",
        "--budget",
        "50000",
        "--allow-tool",
        "Bash(make:*)",
        "--max-concurrent-runs",
        2,
    ]
    await cli(
        "agent", "create", "Ada", *settings, "--instructions-file", "-", stdin=b"\xef\xbb\xbfBe\r\nbrief.\r\n"
    )
    assert await bob.run_json("agent", "list") == []

    output = await cli("agent", "update", "ada", "--allow-member", "bob")

    for arguments in (
        "specific_people",
        "Bob",
        "50,000 tokens a day",
        "Bash(make:*)",
        "big",
        "  | Be\n  | brief.\n",
    ):
        assert arguments in output
    assert "Ada" in await bob("agent", "list")
    await bob.run_failing(3, "agent", "update", "Ada", "--access", "workspace")
    cleared = await cli.run_json(
        "agent", "update", "Ada", "--model", "", "--budget", "none", "--allow-tool", ""
    )
    assert (cleared["model"], cleared["daily_token_budget"], cleared["allowed_tools"]) == (None, None, [])
    assert (cleared["instructions"], cleared["max_concurrent_runs"]) == ("Be\nbrief.", 2)


async def test_archived_agent_is_listed_separately_and_restored(cli):
    await cli("agent", "create", "Ada")
    key = (await cli.run_json("issue", "create", "Work"))["key"]

    await cli("agent", "archive", "Ada")

    assert await cli.run_json("agent", "list") == []
    assert list_names(await cli.run_json("agent", "list", "--archived")) == ["Ada"]
    assert "Ada is archived" in await cli.run_failing(5, "issue", "assign", key, "--to", "ada")
    await cli("agent", "restore", "Ada")
    assert list_names(await cli.run_json("agent", "list")) == ["Ada"]


async def test_skills_are_read_from_files_and_replaced_by_name(cli, tmp_path):
    await cli("agent", "create", "Ada")
    (tmp_path / "review.md").write_text("Read twice.")
    skill_text = "---\nname: release\ndescription: >\n  When to\n  ship\n---\n\nTag it.\n"
    (tmp_path / "SKILL.md").write_text(skill_text, encoding="utf-16", newline="\r\n")

    for file in ("review.md", "SKILL.md"):
        await cli("agent", "skill", "add", "Ada", tmp_path / file)
    await cli("agent", "skill", "add", "Ada", "-", "--name", "review", stdin="Read thrice.")

    assert await cli.run_json("agent", "skill", "list", "Ada") == [
        {"name": "release", "description": "When to ship", "content": "Tag it."},
        {"name": "review", "description": "", "content": "Read thrice."},
    ]
    assert "front matter" in await cli.run_failing(
        2, "agent", "skill", "add", "Ada", "-", stdin="---\na: [\n---\nx"
    )
    await cli("agent", "skill", "remove", "Ada", "release")
    assert await cli("agent", "skill", "show", "Ada", "review") == "Read thrice.\n"
    await cli.run_failing(4, "agent", "skill", "show", "Ada", "release")


async def test_secrets_are_read_from_stdin_and_never_printed(cli, runtime_client):
    await cli("agent", "create", "Ada")
    mcp, env = ("agent", "mcp"), ("agent", "env")
    imported = json.dumps({"mcpServers": {"old": {"type": "stdio", "command": "x", "env": {"K": "hush-0"}}}})

    outputs = [
        await cli(*mcp, "import", "Ada", "-", stdin=imported),
        await cli(
            *mcp, "add", "Ada", "web", "--url", "https://mcp.example", "--header", "Key", stdin="hush-1\n"
        ),
        await cli(*mcp, "add", "Ada", "local", "--env", "A=hush-2", "-o", "json", "--", "serve", "--fast"),
        await cli(*mcp, "remove", "Ada", "old", "-o", "json"),
        await cli(*env, "set", "Ada", "TOKEN", "MODE=a=b", stdin="hush-3\r\n"),
        await cli(*env, "set", "Ada", "--file", "-", stdin="# c\r\nexport GONE=1\r\nQUOTED='hush $4'\r\n"),
        await cli(*env, "unset", "Ada", "GONE"),
        await cli(*env, "list", "Ada"),
        await cli(*mcp, "list", "Ada"),
        await cli("agent", "show", "Ada", "-o", "json"),
        await cli.run_failing(2, *env, "set", "Ada", "--file", "-", stdin="A=1\nhush hush\n"),
    ]

    assert "hush" not in "".join(outputs)
    assert "at line 2" in outputs[-1]
    await cli("issue", "create", "Work", "--assignee", "Ada")
    agent = (await runtime_client.receive_frame("task"))["agent"]
    assert agent["environment"] == {"TOKEN": "hush-3", "MODE": "a=b", "QUOTED": "hush $4"}
    web, local = agent["mcp_servers"]
    assert (web["headers"], local["args"], local["env"]) == ({"Key": "hush-1"}, ["--fast"], {"A": "hush-2"})


async def test_squad_is_created_updated_and_archived(cli, bob):
    for name in ("Ada", "Bea", "Cy"):
        await cli("agent", "create", name)
    await cli("squad", "create", "Core", "--leader", "ada", "--member", "Bea", "--member", "Bob")

    output = await cli(
        "squad", "update", "core", "--add", "Cy", "--remove", "bea", "--instructions", "Share."
    )

    assert "Bob, Cy" in output and "Bea" not in output and "Share." in output
    assert "Ada" in await cli("squad", "list")
    await cli("squad", "archive", "Core")
    assert await cli.run_json("squad", "list") == []
    await cli("squad", "restore", "Core")
    assert not (await cli.run_json("squad", "show", "Core"))["archived"]


async def test_project_is_created_updated_and_deleted(cli):
    await cli(
        "project", "create", "Site", "--repository", "https://git.example/site", "--description", "Web."
    )
    assert "git.example" in await cli("project", "list")

    await cli("project", "update", "site", "--repository", "", "--name", "Shop")

    shop = await cli.run_json("project", "show", "Shop")
    assert (shop["repository"], shop["description"]) == (None, "Web.")
    await cli("project", "delete", "Shop", "--yes")
    assert await cli.run_json("project", "list") == []


async def test_custom_status_is_created_used_renamed_and_deleted(cli):
    await cli("status", "create", "On ice", "--category", "backlog")
    key = (await cli.run_json("issue", "create", "Work", "--status", "on-ice"))["key"]

    await cli("status", "rename", "on ice", "Frozen")

    assert "Frozen (backlog)" in await cli("issue", "show", key)
    assert key in await cli("issue", "list", "--status", "frozen")
    await cli("issue", "status", key, "In Progress")
    await cli("status", "delete", "Frozen")
    assert "Frozen" not in await cli("status", "list")


async def test_missing_tool_on_runtime_prints_warning(team, cli):
    await team.add_runtime(tools=[{"name": "codex"}])
    await cli.wait_for_output("codex", "runtime", "list")

    created = await cli.run("agent", "create", "Ada", "--tool", "claude")
    assert "Its runtime does not have claude" in created.stderr
    assert "claude (missing)" in await cli("agent", "list")

    assert (await cli.run("agent", "update", "Ada", "--tool", "codex")).stderr == ""


async def test_repository_directory_is_stored_as_absolute_path(cli, tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path)

    created = await cli.run_json("project", "create", "Shop", "--repository", "./shop")

    assert created["repository"] == str(tmp_path.resolve() / "shop")
    assert "or an absolute path" in await cli.run_failing(
        2, "project", "update", "Shop", "--repository", "./shpo"
    )


@pytest.mark.parametrize(
    ("address", "code"),
    [
        ("https://git.example/team/shop.git", 0),
        ("ssh://git@git.example:2222/shop", 0),
        ("git@git.example:team/shop.git", 0),
        ("/srv/my shop", 0),
        ("~/shop", 0),
        ("git.example/team/shop", 2),
        ("team/shop", 2),
        ("../a:b", 2),
        pytest.param("https://git.example/".ljust(2001, "a"), 0, id="longest"),
        pytest.param("https://git.example/".ljust(2002, "a"), 2, id="too long"),
    ],
)
async def test_repository_must_be_url_or_absolute_path(cli, address, code):
    await cli.run("project", "create", "Shop", "--repository", address, code=code)


async def test_tool_name_is_case_insensitive(team, cli):
    runtime = await team.add_runtime(tools=[{"name": "codex"}, {"name": "claude"}])
    await cli.wait_for_output("codex", "runtime", "list")
    await cli("agent", "create", "Ada", "--tool", "Claude")

    await cli("issue", "create", "Try it", "--assignee", "Ada")

    assert (await runtime.receive_frame("task"))["agent"]["tool"] == "claude"
