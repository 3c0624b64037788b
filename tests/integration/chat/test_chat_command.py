"""`callup chat`, against the real services and a fake runtime."""

import asyncio
import json

import pytest

from tests.support.cli import Cli
from tests.support.steps import send_steps


@pytest.fixture
async def runtime(team):
    runtime = await team.add_runtime()
    await team.owner.create_agent("Ada", runtime)
    return runtime


@pytest.fixture
def cli(team, runtime):
    return Cli(team.url, team.owner.token)


async def test_reply_is_streamed_without_duplication(cli, runtime):
    async with cli.spawn("chat", "send", "ada", "What is 6 times 7?") as sending:
        task = await runtime.start_next_run()
        await send_steps(runtime, task, {"text": "Let me\x1b[2J"}, {"text": " see.\n", "continues": True})
        await sending.wait_for_output("see.")
        await send_steps(runtime, task, {"kind": "tool_call", "tool": "Bash"}, "It is 42.\n", first_index=3)
        await sending.wait_for_output("42.")
        await runtime.finish_run(task, output="It is 42.")
        assert await sending.wait_for_exit() == 0

    assert sending.output == "Let me\\x1b[2J see.\nIt is 42.\n"


async def test_final_output_completes_reply_if_last_steps_are_late(cli, runtime):
    async with cli.spawn("chat", "send", "ada", "What is 6 times 7?") as sending:
        task = await runtime.start_next_run()
        await send_steps(runtime, task, {"text": "Let me see.\nIt is"})
        await sending.wait_for_output("see.")
        await runtime.finish_run(task, output="Let me see.\nIt is 42.")
        assert await sending.wait_for_exit() == 0

    assert sending.output == "Let me see.\nIt is 42.\n"


async def test_reply_without_steps_is_printed_and_chat_is_listed_shown_and_deleted(cli, runtime):
    sending = asyncio.create_task(cli("chat", "send", "ada", "What is 6 times 7?"))
    await runtime.finish_run(await runtime.start_next_run(), output="It is 42.")

    assert await sending == "It is 42.\n"
    assert "What is 6 times 7?" in await cli("chat", "list")
    messages = await cli.run_json("chat", "show", "Ada")
    assert [message["body"] for message in messages] == ["What is 6 times 7?", "It is 42."]
    limited_result = await cli.run("chat", "show", "Ada", "--limit", 1)
    assert (
        "42" in limited_result.stdout
        and "6 times" not in limited_result.stdout
        and "--all" in limited_result.stderr
    )
    await cli("chat", "delete", "Ada", "--yes")
    assert await cli.run_json("chat", "list") == []


async def test_send_follows_retry_and_reports_failure(cli, runtime):
    sending = asyncio.create_task(cli.run_failing(8, "chat", "send", "ada", "Hello"))
    await runtime.finish_run(await runtime.start_next_run(), "failed", reason="overloaded")
    await runtime.finish_run(
        await runtime.start_next_run(), "failed", reason="not_logged_in", message="Run `claude`."
    )

    assert "Run `claude`." in await sending


async def test_json_output_has_one_line_per_step(cli, runtime):
    async with cli.spawn("chat", "send", "ada", "Hello", "-o", "json") as sending:
        task = await runtime.start_next_run()
        await send_steps(runtime, task, {"text": "Good day."})
        await sending.wait_for_output("Good day.")
        await runtime.finish_run(task, output="Good day.")
        assert await sending.wait_for_exit() == 0

    lines = [json.loads(line) for line in sending.output.splitlines()]
    assert [line["text"] for line in lines if line["type"] == "step"] == ["Good day."]
    assert [line["body"] for line in lines if line["type"] == "comment"] == ["Hello", "Good day."]


async def test_steer_restarts_run_with_queued_message(cli, runtime):
    await cli("chat", "send", "ada", "First", "--no-wait")
    first = await runtime.start_next_run()
    assert "No message is queued" in await cli.run_failing(5, "chat", "steer", "ada")
    assert "still working" in await cli("chat", "send", "ada", "Second", "--no-wait")

    steering = asyncio.create_task(cli("chat", "steer", "ada"))
    await runtime.receive_frame("stop")
    await runtime.finish_run(first, "cancelled")
    second = await runtime.start_next_run()
    await runtime.finish_run(second, output="Two.")

    assert second["comments"][-1]["body"] == "Second"
    assert await steering == "Two.\n"


async def test_message_to_archived_agent_fails_with_reason(team, cli):
    await cli("chat", "send", "ada", "First", "--no-wait")
    [chat] = await cli.run_json("chat", "list")
    await cli("agent", "archive", "ada")

    assert "archived" in await cli.run_failing(8, "chat", "send", chat["id"], "Still there?")
