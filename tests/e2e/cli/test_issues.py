"""Issues and comments, against the real services. The agents' runtime is offline, so their runs wait."""

import gc
import json
import shlex

import pytest

from tests.support.cli import invoke_cli

CONTROL_TEXT = "\x1b]0;title\x07 \x9b2J \u202e [bold red]x[/] {0} %s"


@pytest.fixture
async def ada(cli):
    await cli("runtime", "create", "laptop")
    return await cli.run_json("agent", "create", "Ada")


@pytest.fixture
async def key(cli):
    return (await cli.run_json("issue", "create", "Fix the upload"))["key"]


async def list_issue_keys(cli, *arguments):
    return [issue["key"] for issue in await cli.run_json("issue", *arguments)]


async def test_documented_assignment_commands_succeed(cli, ada, key):
    await cli("agent", "create", "Agent name")
    other = (await cli.run_json("issue", "create", "Later", "--status", "backlog"))["key"]

    async def run_command_line(line):
        return await cli(*shlex.split(line))

    assert "Agent name: waiting" in await run_command_line(f'issue assign {key} --to "Agent name"')
    agents = json.loads(await run_command_line("agent list --output json"))
    [ada_id] = [agent["id"] for agent in agents if agent["name"] == "Ada"]
    assert "assigned to Ada" in await run_command_line(f"issue assign {other} --to-id {ada_id} --no-start")
    assert "in_progress" in await run_command_line(f"issue status {other} in_progress --no-start")
    assert "unassigned" in await run_command_line(f"issue assign {other} --unassign")
    assert "assigned to Ada" in await run_command_line(f"issue update {other} --assignee Ada --no-start")
    [owner] = json.loads(await run_command_line("workspace member list --output json"))
    assigned = json.loads(
        await run_command_line(f"issue assign {other.lower()} --to-id {owner['id']} --output json")
    )

    assert assigned["assignee"]["type"] == "member"
    assert await cli.run_json("run", "list", other) == []
    assert [run["agent_name"] for run in await cli.run_json("run", "list")] == ["Agent name"]


async def test_unknown_name_suggests_nearest_and_changes_nothing(cli, ada, key):
    assert "Did you mean 'Ada'?" in await cli.run_failing(4, "issue", "assign", key, "--to", "Adda")
    assert "Did you mean 'Ada'?" in await cli.run_failing(4, "issue", "assign", key, "--to", "Ad")
    assert "Did you mean 'in_review'" in await cli.run_failing(4, "issue", "status", key, "in_reveiw")
    await cli.run_failing(2, "issue", "assign", key, "--to", "Ada", "--unassign")
    await cli.run_failing(2, "issue", "assign", key, "--to-id", "Ada")
    await cli.run_failing(4, "issue", "show", "NOPE-1")

    assert len((await cli.run_json("issue", "show", key))["timeline"]) == 1


async def test_access_blocks_assignment_and_refused_comment_is_posted(cli, bob, ada, key):
    assert "Ada" not in await bob.run_failing(3, "issue", "assign", key, "--to-id", ada["id"])

    output = await bob("comment", "add", key, f"[@x](mention://agent/{ada['id']}) go")

    assert "An agent: refused, because the agent's Access does not allow it" in output


async def test_previews_change_nothing(cli, ada, key, tmp_path):
    (tmp_path / "log.txt").write_text("x")
    await cli("issue", "assign", key, "--to", "Ada", "--no-start")
    await cli("issue", "status", key, "backlog")
    before = await cli.run_json("issue", "show", key)

    for arguments in (
        ["issue", "create", "New", "--assignee", "Ada"],
        ["issue", "status", key, "todo"],
        ["issue", "status", key, key, "todo"],
        ["issue", "start", key],
        ["comment", "add", key, "@ada look", "--attach", tmp_path / "log.txt"],
    ):
        output = await cli(*arguments, "--preview")
        assert "Ada (" in output and "would start" in output and "runtime is offline" in output

    assert "would not start" in await cli("comment", "add", key, "@Ada", "--skip", "Ada", "--preview")
    assert await cli.run_json("issue", "show", key) == before
    assert await list_issue_keys(cli, "list") == [key]
    assert "Ada: waiting" in await cli("issue", "start", key)


async def test_list_filters_searches_and_reports_truncation(cli, ada, key):
    await cli("project", "create", "Site")
    fields = [
        "--priority",
        "High",
        "--project",
        "site",
        "--assignee",
        "me",
        "--description",
        "The zebra is slow.",
    ]
    assigned_key = (await cli.run_json("issue", "create", "--title", "Speed", "--status", "done", *fields))[
        "key"
    ]

    for arguments in (
        ["--priority", "high"],
        ["--project", "Site"],
        ["--assignee", "me"],
        ["--category", "done"],
    ):
        assert await list_issue_keys(cli, "list", *arguments) == [assigned_key]
    assert await list_issue_keys(cli, "search", "zebra") == [assigned_key]
    assert (
        await list_issue_keys(cli, "list", "--unassigned")
        == await list_issue_keys(cli, "list", "--status", "todo")
        == [key]
    )
    truncated = await cli.run("issue", "list", "--limit", 1)
    assert assigned_key in truncated.stdout and key not in truncated.stdout and "--all" in truncated.stderr
    assert (await cli.run_json("issue", "update", assigned_key, "--project", ""))["project_id"] is None


async def test_list_fetches_all_pages(cli, key, monkeypatch):
    monkeypatch.setattr("callup_cli.client.api.PAGE_SIZE", 2)
    created_keys = [(await cli.run_json("issue", "create", f"Issue {n}"))["key"] for n in range(4)]

    assert await list_issue_keys(cli, "list", "--all") == [key, *created_keys][::-1]


async def test_id_resolves_when_names_exceed_one_page(cli, bob, ada, key, monkeypatch):
    monkeypatch.setattr("callup_cli.client.api.PAGE_SIZE", 1)
    squad = await cli.run_json("squad", "create", "Core", "--leader", "Ada")

    for kind, resource in (("agent", ada), ("squad", squad), ("member", await bob.run_json("me", "show"))):
        assigned = await cli.run_json("issue", "assign", key, "--to-id", resource["id"])
        assert (assigned["assignee"]["type"], assigned["assignee"]["id"]) == (kind, resource["id"])


async def test_batch_returns_result_for_each_issue(cli, ada, key):
    other = (await cli.run_json("issue", "create", "Other"))["key"]

    result = await cli.run(
        "issue", "assign", "-", "--to", "Ada", stdin=f"{key}\r\nNOPE-9\r\n{other}\r\n", code=7
    )

    assert result.stdout.count("Ada: waiting") == 2
    assert "NOPE-9 cannot be changed" in result.stdout
    [only] = await cli.run_json("issue", "status", "-", "done", stdin=key)
    assert only["issue"]["status"] == "done"
    too_many = " ".join(f"A-{n}" for n in range(501))
    assert "500" in await cli.run_failing(2, "issue", "status", "-", "done", stdin=too_many)


async def test_body_is_identical_from_argument_file_and_stdin(cli, ada, key, tmp_path):
    body = "/note café\n\nsecond"
    (tmp_path / "body.md").write_text(body + "\n", encoding="utf-16", newline="\r\n")

    await cli("comment", "add", key, body)
    await cli("comment", "add", key, "--file", tmp_path / "body.md")
    await cli("comment", "add", key, stdin=f"\ufeff{body}\n".encode())
    await cli("comment", "add", key, "-", stdin=body.replace("\n", "\r\n").encode())
    assert "not UTF-8" in await cli.run_failing(2, "comment", "add", key, stdin=body.encode("cp1252"))
    assert "not valid text" in await cli.run_failing(2, "comment", "add", key, "caf\udce9")
    assert "empty" in await cli.run_failing(2, "comment", "add", key, stdin=" \n")

    assert [(c["body"], c["note"]) for c in await cli.run_json("comment", "list", key)] == [(body, True)] * 4


async def test_comment_is_explained_replied_to_edited_and_deleted(cli, ada, key):
    posted = await cli.run("comment", "add", key, "@ada and @nobody, look")
    assert "Ada: waiting" in posted.stdout and "@nobody" in posted.stderr
    [first] = [comment["id"] for comment in await cli.run_json("comment", "list", key)]
    explained = await cli("explain", first)
    assert "| @Ada and @nobody, look" in explained and "It mentions agents" in explained
    assert "Ada: queued (its runtime is offline)" in explained

    reply = await cli.run_json("comment", "reply", first, "And this")
    assert "goes to no agent" in await cli("comment", "add", key, "Another thread")
    await cli("comment", "edit", first, "Never mind")

    assert reply["deliveries"][0]["agent_name"] == "Ada"
    assert len(await cli.run_json("comment", "list", key, "--thread", reply["id"])) == 2
    await cli.wait_for_output("Ada: withdrawn, because it was edited out", "comment", "show", first)
    await cli("comment", "delete", first, "--yes")
    await cli.wait_for_output("This comment was deleted", "comment", "list", key)
    assert (await cli.run_json("comment", "show", reply["id"]))["body"] == reply["body"]
    await cli("issue", "delete", key, "--yes")
    assert await list_issue_keys(cli, "list") == []


async def test_delivery_can_be_skipped_per_agent(cli, ada, key):
    await cli("agent", "create", "Bea")
    await cli("squad", "create", "Core", "--leader", "Bea")

    output = await cli("comment", "add", key, "@Ada @Core", "--skip", "core")
    inverse = await cli("comment", "add", key, "@Ada @Core", "--deliver", "skip", "--deliver", "Bea=after")

    assert "Ada: waiting" in output and "Bea: skipped" in output
    assert "Ada: skipped" in inverse and "Bea: waiting" in inverse
    assert "does not go to Bea" in (await cli.run("comment", "add", key, "@Ada", "--skip", "Bea")).stderr
    await cli.run_failing(4, "comment", "add", key, "@Ada", "--skip", "Adda")
    await cli.run_failing(2, "comment", "add", key, "@Ada", "--skip", "Ada", "--deliver", "ada=steer")
    await cli.run_failing(2, "comment", "add", key, "@Ada", "--deliver", "later")
    assert len(await cli.run_json("comment", "list", key)) == 3


async def test_attachment_round_trips_and_overwrites_no_file(cli, key, tmp_path, monkeypatch):
    content = bytes(range(256))
    (tmp_path / "café 1.bin").write_bytes(content)
    posted = await cli.run_json("comment", "add", key, "See", "--attach", tmp_path / "café 1.bin")
    get = ("attachment", "get", posted["attachments"][0]["id"])
    (tmp_path / "saved").mkdir()
    monkeypatch.chdir(tmp_path / "saved")

    await cli(*get)

    assert (tmp_path / "saved/café 1.bin").read_bytes() == content
    assert (await cli.run(*get, "--to", "-")).stdout_bytes == content
    await cli.run_failing(5, *get)
    assert "café 1.bin, 256 bytes" in await cli("comment", "list", key)
    assert "no such file" in await cli.run_failing(2, "comment", "add", key, "See", "--attach", "missing")


async def test_user_content_is_escaped_and_not_parsed_as_markup(cli):
    key = (await cli.run_json("issue", "create", "[bold]T[/] 1e3", "--description", CONTROL_TEXT))["key"]
    comment = await cli.run_json("comment", "add", key, f"{CONTROL_TEXT}\n  -> Read by Ada")
    await cli("agent", "create", "Ada", "--description", CONTROL_TEXT, "--instructions", CONTROL_TEXT)
    await cli("project", "create", "Site", "--description", CONTROL_TEXT)

    for arguments in (
        f"issue show {key}",
        f"explain {comment['id']}",
        "agent list",
        "agent show Ada",
        "project list",
    ):
        output = await cli(*arguments.split())
        assert "\\x1b]0;title\\x07 \\x9b2J \\u202e [bold red]x" in output
        assert "\n  -> Read" not in output
        assert (await cli(*arguments.split(), "-o", "json")).replace("\n", "").isprintable()
    assert "[bold]T[/] 1e3" in await cli("issue", "list")
    assert comment["body"].startswith(CONTROL_TEXT)


async def test_mention_creates_inbox_item_that_can_be_marked(cli, bob, key):
    await cli("comment", "add", key, "@Bob have a look")
    await bob.wait_for_output("mentioned you", "inbox", "list", "--unread")
    [item] = await bob.run_json("inbox", "list")

    await bob("inbox", "read", "--all")

    assert await bob.run_json("inbox", "list", "--unread") == []
    await bob("inbox", "unread", item["id"])
    assert await bob.run_json("inbox", "list", "--unread") == [item]


@pytest.mark.parametrize(("arguments", "offered"), [("issue assign X-1 --to a", "Ada"), ("run stop ", "-1")])
async def test_completion_offers_names_and_keys(cli, ada, key, arguments, offered):
    line = f"callup {arguments}"
    completion_env = {
        "_CALLUP_COMPLETE": "bash_complete",
        "COMP_WORDS": line,
        "COMP_CWORD": str(line.count(" ")),
    }

    assert offered in invoke_cli(env=cli.env | completion_env).stdout
    # An unclosed connection warns when it is collected, which must happen in this test.
    gc.collect()
