"""`callup start --welcome`, which `make run` runs, on external Kafka and MongoDB servers."""

import json
import os
import subprocess
import sys

import pytest

from callup_local import environment
from tests.e2e.local.stacks import LocalStack
from tests.support.servers import drop_topics_and_databases
from tests.support.stack import generate_prefix
from tests.support.waiting import filter_alive


@pytest.fixture
async def env(servers, tmp_path):
    """An environment whose only coding tool is a fake that records its arguments."""
    tools = tmp_path / "bin"
    tools.mkdir()
    (tools / "claude").write_text('#!/bin/sh\necho "$*" >> "$0.calls"\necho "2.1.999 (Claude Code)"\n')
    (tools / "claude").chmod(0o755)
    env = {
        **servers.env,
        "CALLUP_PREFIX": generate_prefix(),
        "CALLUP_CACHE_DIR": str(tmp_path / "cache"),
        "CALLUP_HOME": str(tmp_path / "home"),
        "PATH": str(tools),
        # The owner has the name that the tool's agent would get.
        "USER": "claude",
    }
    yield env
    await drop_topics_and_databases(environment.parse_settings({**env, "CALLUP_SECRET_KEYS": "k" * 32}))


def run_cli(env, *arguments):
    command = [sys.executable, "-m", "callup_cli", *arguments]
    return subprocess.run(
        command, env={**os.environ, **env}, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


async def test_welcome_posts_sample_once_and_preserves_user_changes(env, tmp_path):
    with LocalStack(tmp_path / "stack", "--welcome", env=env) as first:
        await first.wait_until_ready()
        await first.wait_for_output("--help")

        assert "Sample answers:" in first.output
        assert "I have no model" in first.output
        agents = {agent["tool"]: agent for agent in await first.api.list_all("/v1/agents")}
        assert {tool: agent["name"] for tool, agent in agents.items()} == {
            "claude": "Claude 2",
            "sample": "Sample",
        }
        assert "no model" in agents["sample"]["description"]
        assert [run["agent_id"] for run in await first.api.list_all("/v1/runs")] == [agents["sample"]["id"]]
        assert "You are signed in" in first.output
        assert "Try Callup" in run_cli(env, "issue", "list")
        assert "connected" in run_cli(env, "runtime", "status")
        run_cli(env, "runtime", "allow", "Bash(git *)")
        assert "Bash(git *)" in (tmp_path / "stack/computer/runtime/settings.json").read_text()
        assert not (tmp_path / "cache").exists()
        await first.api.request("PATCH", f"/v1/agents/{agents['claude']['id']}", {"archived": True})
        children = first.list_descendants()
    assert first.process.returncode == 0
    assert not filter_alive(*children)

    other_login = json.dumps({"url": "https://callup.example.com", "token": "theirs"})
    (tmp_path / "home/login.json").write_text(other_login)
    with LocalStack(tmp_path / "stack", "--welcome", env=env) as second:
        await second.wait_until_ready()
        await second.wait_for_output("--help")

        assert "Its agents: Sample (no model)." in second.output
        assert [agent["id"] for agent in await second.api.list_all("/v1/agents")] == [agents["sample"]["id"]]
        assert [runtime["online"] for runtime in await second.api.list_all("/v1/runtimes")] == [True]
        assert len(await second.api.list_all("/v1/issues")) == 1
        assert f"login --dir {tmp_path / 'stack'}" in second.output
        assert (tmp_path / "home/login.json").read_text() == other_login
    assert set((tmp_path / "bin/claude.calls").read_text().splitlines()) == {"--version"}
