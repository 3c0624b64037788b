"""Runs the commands in the README and the guides verbatim."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from callup_local import environment
from tests.docs.pages import extract_commands, extract_scripts
from tests.e2e.local.stacks import LocalStack
from tests.support.cli import Cli
from tests.support.computer import Computer
from tests.support.parallel import runs_callup_start
from tests.support.paths import ROOT
from tests.support.repositories import create_repository, run_git
from tests.support.servers import drop_topics_and_databases
from tests.support.stack import generate_prefix
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until


async def run_shell(script, env, cwd=None):
    options = {"env": os.environ | env, "cwd": cwd, "text": True, "timeout": DEFAULT_TIMEOUT_SECONDS}
    return await asyncio.to_thread(subprocess.check_output, ["sh", "-ec", script], **options)


@runs_callup_start
async def test_readme_quick_start_and_operator_commands_succeed(servers, tmp_path):
    """tmp_path has the layout of a clone after `make run`."""
    home_env = {"CALLUP_HOME": str(tmp_path / "home")}
    env = servers.env | home_env | {"CALLUP_PREFIX": generate_prefix(), "PATH": str(tmp_path)}
    (tmp_path / ".venv").symlink_to(sys.prefix)
    operator_commands = [
        ["callup", *tokens[1:], "--dir", ".callup"]
        for page in ("reliability", "events", "operating")
        for tokens in extract_commands(ROOT / f"docs/{page}.md")
        if tokens[:2] == ["callup", "ops"] and {"list", "create", "backup"} & {*tokens}
    ]
    with LocalStack(tmp_path / ".callup", "--welcome", env=env) as stack:
        await stack.wait_for_output("--help")

        output = await run_shell(extract_scripts(ROOT / "README.md")[1], home_env, tmp_path)
        path_env = home_env | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
        await asyncio.gather(
            *(run_shell(" ".join(tokens), path_env, tmp_path) for tokens in operator_commands)
        )

    await drop_topics_and_databases(environment.parse_settings(env | {"CALLUP_SECRET_KEYS": "k" * 32}))
    assert "I have no model" in output
    assert len(operator_commands) >= 4
    assert (tmp_path / "callup.backup").stat().st_size > 1000


class GuideWorkspace:
    """The data that the guides assume: Ada, Bob, Cat, issues up to CAL-43, and a responding runtime."""

    async def seed_data(self, team):
        self.team, self.owner, self.runtime = team, team.owner, await team.add_runtime()
        self.ada = await team.owner.create_agent("Ada", self.runtime)
        await asyncio.gather(
            team.add_member("Bob"), team.add_member("Cat"), *(team.owner.create_issue() for _ in range(43))
        )
        return self

    async def respond_to_tasks(self):
        while True:
            task = await self.runtime.receive_frame("task", timeout=None)
            tokens = task["comments"][-1]["body"].split() if task["comments"] else [""]
            output = {"ping": "@Bea pong", "pong": "@Ada ping"}.get(tokens[-1], "Done.")
            await self.runtime.send("finished", run_id=task["run_id"], outcome="completed", output=output)

    async def resolve_placeholders(self, tokens):
        """Return values for the uppercase placeholders in the command `tokens`."""
        issue = await self.owner.create_issue()
        if "held" in tokens:
            await self.owner.patch("/v1/workspace", {"max_hops": 1})
            await self.owner.post_comment(issue, "@Ada ping")
            held = await wait_until(
                lambda: self.owner.list_all("/v1/held"),
                lambda held: issue["id"] in [entry["issue_id"] for entry in held],
            )
            return {"COMMENT": next(entry["id"] for entry in held if entry["issue_id"] == issue["id"])}
        comment = await self.owner.post_comment(issue, "@Ada go")
        run_id = (await self.owner.wait_for_delivery(comment, state="delivered"))["run_id"]
        return {"COMMENT": comment["id"], "RUN": run_id, "ISSUE": issue["key"], "ID": self.ada["id"]}


@pytest.fixture
async def workspace(team):
    workspace = await GuideWorkspace().seed_data(team)
    await team.owner.create_agent("Bea", workspace.runtime)
    responder = asyncio.create_task(workspace.respond_to_tasks())
    yield workspace
    responder.cancel()


@pytest.mark.parametrize("page", ["comments", "assigning", "runs", "access", "chat", "cli"])
async def test_guide_commands_succeed(page, workspace):
    cli, command_count = Cli(workspace.team.url, workspace.owner.token), 0
    for program, *tokens in extract_commands(ROOT / f"docs/{page}.md"):
        assert program == "callup"
        if tokens[0] != "login":
            placeholders = (
                await workspace.resolve_placeholders(tokens)
                if any(token.isupper() for token in tokens)
                else {}
            )
            result = await cli.run(*(placeholders.get(token, token) for token in tokens), code=0)
            assert result.output, tokens
            command_count += 1

    assert command_count >= 2


async def test_team_guide_leads_from_invitation_to_agent_branch(team, tmp_path):
    """Two members each run a real daemon, whose default tool is the sample tool."""
    olive, bob = (Computer(tmp_path / name, team.url, team.owner.token) for name in ("olive", "bob"))
    del bob.env["CALLUP_URL"], bob.env["CALLUP_TOKEN"]
    await team.owner.create_issue("Try Callup")
    guide = [script.replace("URL", team.url) for script in extract_scripts(ROOT / "docs/team.md")]
    invite, join, create_agents, assign, find_branch = guide
    source = create_repository(tmp_path / "shop")

    async def run_on_computer(computer, script):
        return await run_shell(script, computer.env | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"})

    try:
        join_command, start_command = join.splitlines()
        await run_on_computer(bob, f"echo {(await run_on_computer(olive, invite)).strip()} | {join_command}")
        await asyncio.gather(olive.start(), bob.start(*start_command.partition("#")[0].split()[3:]))
        await asyncio.gather(olive.wait_until_online(), bob.wait_until_online())
        await run_on_computer(bob, create_agents)
        output = await run_on_computer(olive, assign.replace("REPOSITORY", str(source)))
        branch, working_directory = (await run_on_computer(olive, find_branch)).splitlines()[-1].split()
    finally:
        await asyncio.gather(olive.stop(), bob.stop())

    assert "Lead: completed" in output
    run_git(source, "fetch", working_directory, branch)


async def test_api_guide_request_triggers_agent(workspace):
    [script] = extract_scripts(ROOT / "docs/api.md")

    output = await run_shell(
        script, {"CALLUP_URL": workspace.team.url, "CALLUP_TOKEN": workspace.owner.token}
    )

    assert f'"agent_id":"{workspace.ada["id"]}"' in output
