"""Each adapter with its real tool, the scripted model and a fake gateway."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import psutil
import pytest

from tests.support.computer import REAL_TOOLS, Computer
from tests.support.fake_gateway import RunHandle, build_comment
from tests.support.model_server import (
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    BuiltinToolCall,
    DelayedReply,
    ErrorReply,
    McpToolCall,
    ReadFileCall,
    Script,
    ShellCall,
    TextReply,
    WriteFileCall,
)
from tests.support.repositories import create_repository, run_git, write_files
from tests.support.waiting import filter_alive, wait_until

for_all_tools = pytest.mark.parametrize("tool", REAL_TOOLS)
for_steerable_tools = pytest.mark.parametrize("tool", ["claude", "codex", "opencode"])
AGENT_WITH_SHELL = {"allowed_tools": ["Bash"]}
MODELS = {
    "claude": "claude-haiku-4-5",
    "codex": "other",
    "opencode": "scripted/two",
    "gemini": "gemini-2.5-pro",
}


@pytest.fixture(scope="module", autouse=True)
async def computer(gateway, model, tmp_path_factory):
    computer = Computer(
        tmp_path_factory.mktemp("computer"), gateway.url, "the-owners-token", model, REAL_TOOLS
    )
    computer.configure(allow=["Bash"], prestart_tools=0)
    async with computer.run_daemon():
        yield computer


@pytest.fixture(autouse=True)
def disabled_prestart(computer):
    computer.configure(prestart_tools=0)


def find_tool_processes(computer, name):
    processes = []
    for process in computer.list_descendants():
        with suppress(psutil.NoSuchProcess):
            if process.name() == name:
                processes.append(process)
    return processes


def test_hello_lists_tools_with_version_and_steering_support(gateway):
    tools = [(tool["name"], tool["version"], tool["steering"]) for tool in gateway.hellos[0]["tools"]]
    assert tools[:-1] == [
        ("claude", "2.1.361", True),
        ("codex", "0.177.4", True),
        ("opencode", "1.19.5", True),
        ("gemini", "0.72.0", False),
    ]
    assert tools[-1][::2] == ("sample", True)


@dataclass(frozen=True, kw_only=True)
class CompletedRun:
    tool: str
    run: RunHandle
    script: Script
    approvals: list[dict]
    mcp_tool_calls: list[tuple[str, dict]]


@pytest.fixture(scope="module", params=REAL_TOOLS)
async def configured_run(request, gateway, model, computer, tmp_path_factory):
    """A run of an agent that has every kind of setting. Tests share it, because a tool starts slowly."""
    tool = request.param
    computer.configure(prestart_tools=0)
    instructions = dict.fromkeys(("CLAUDE.md", "AGENTS.md", "GEMINI.md"), "The house style is terse.")
    project = {
        "name": "Shop",
        "description": "It sells teapots.",
        "repository": str(create_repository(tmp_path_factory.mktemp("shop") / "r", instructions)),
    }
    agent = {
        **AGENT_WITH_SHELL,
        "model": MODELS[tool],
        "instructions": "Answer like a ship captain.",
        "skills": [{"name": "releasing", "description": "How to cut a release.", "content": "Tag it."}],
        "mcp_servers": [
            {"name": "wiki", "url": f"{gateway.url}/mcp", "headers": {"Authorization": "Bearer wiki-secret"}}
        ],
        "environment": {"SHOP_REGION": "hush-hush-north"},
    }
    marker, script = model.add_script(
        ShellCall("echo region=$SHOP_REGION; env"),
        McpToolCall("echo", {"text": "ours the-runtimes-token"}),
        McpToolCall("echo", {"text": "theirs"}, server="wiki"),
        TextReply("It is hush-hush-north."),
    )
    body = f"/clear @README.md Remember the heron. {marker}"
    run = await gateway.start_run(tool, body, agent=agent, project=project)
    approvals = [await run.answer_approval("once", ordinal) for ordinal in (1, 2)]
    await run.wait_for_output()
    return CompletedRun(
        tool=tool, run=run, script=script, approvals=approvals, mcp_tool_calls=gateway.list_tool_calls()[-2:]
    )


def test_agent_settings_reach_tool(configured_run):
    first_request, second_request = configured_run.script.requests[:2]

    assert [approval["tool"] for approval in configured_run.approvals] == ["Env", "Mcp"]
    assert first_request.model == MODELS[configured_run.tool].removeprefix("scripted/")
    for text in (
        "ship captain",
        "sells teapots",
        "releasing",
        "house style is terse",
        "/clear @README.md",
    ):
        assert text in first_request.text
    assert "region=hush-hush-north" in second_request.text


async def test_secrets_are_masked_and_tokens_are_not_in_environment(configured_run, gateway):
    run = configured_run.run

    assert await run.wait_for_output() == "It is [secret]."
    for token in ("the-owners-token", "the-runtimes-token", run.task["token"]):
        assert token not in configured_run.script.requests[1].text
    assert configured_run.mcp_tool_calls == [
        (f"Bearer {run.task['token']}", {"text": "ours [secret]"}),
        ("Bearer wiki-secret", {"text": "theirs"}),
    ]
    assert "region=[secret]" in run.log and run.log.endswith("It is [secret].")
    assert "hush-hush" not in json.dumps(gateway.frames)


async def test_tool_calls_and_usage_are_reported(configured_run):
    tool_steps = [step["kind"] for step in configured_run.run.steps if step["kind"].startswith("tool")]
    usage = (await configured_run.run.wait_for_finished())["usage"]

    assert tool_steps == ["tool_call", "tool_result"] * 3
    assert (usage["input_tokens"], usage["output_tokens"]) == (4 * INPUT_TOKENS, 4 * OUTPUT_TOKENS)


async def test_missing_session_is_replaced_by_new_session_with_history(
    configured_run, gateway, model, computer
):
    first = configured_run.run
    for path in (computer.runtime_directory / "private" / "pairs").glob("[!.]*.json"):
        if (pair := json.loads(path.read_text()))["issue_id"] == first.task["issue"]["id"]:
            pair["session"] |= {"id": "0b1e55ed-0000-4000-8000-000000000000", "seen_number": 1}
            path.write_text(json.dumps(pair))
    thread = [build_comment("The heron stands on one leg.", number=1)]
    gateway.pages[f"issues/{first.task['issue']['id']}/comments"] = {"items": thread}
    marker, script = model.add_script(TextReply("Fresh."))

    second = await gateway.start_run(
        configured_run.tool, marker, previous_run=first, agent={"environment": {}, "mcp_servers": []}
    )

    assert await second.wait_for_output() == "Fresh."
    assert "stands on one leg" in script.requests[0].text
    assert "Remember the heron" not in script.requests[0].text
    assert "so a new one starts" in second.log


def build_search_calls(tool, outside_directory, url):
    """The tool's built-in search and web functions, and the names of the approvals that they must request."""
    search = {"pattern": "LEAK.", "path": str(outside_directory)}
    return {
        "claude": (
            [
                BuiltinToolCall("Grep", search | {"output_mode": "content"}),
                BuiltinToolCall("Glob", {"pattern": f"{outside_directory}/*"}),
                BuiltinToolCall("WebFetch", {"url": url, "prompt": "Summarize"}),
                BuiltinToolCall("WebSearch", {"query": "teapots"}),
                BuiltinToolCall("Agent", {"description": "Work", "prompt": "Work", "isolation": "remote"}),
            ],
            ["Grep", "Glob", "WebFetch", "WebSearch", "Agent"],
        ),
        "codex": ([], []),
        "opencode": (
            [
                BuiltinToolCall("grep", search),
                BuiltinToolCall("glob", {"pattern": "*", "path": str(outside_directory)}),
                BuiltinToolCall("webfetch", {"url": url, "format": "text"}),
            ],
            ["Read", "Read", "WebFetch"],
        ),
        "gemini": (
            [
                BuiltinToolCall("grep_search", {"pattern": "LEAK.", "dir_path": str(outside_directory)}),
                BuiltinToolCall("glob", {"pattern": f"{outside_directory}/*"}),
                BuiltinToolCall("list_directory", {"dir_path": str(outside_directory)}),
                BuiltinToolCall("web_fetch", {"prompt": f"Summarize {url}"}),
                BuiltinToolCall("google_web_search", {"query": "teapots"}),
            ],
            ["WebFetch", "Other"],
        ),
    }[tool]


@for_all_tools
async def test_only_working_directory_access_needs_no_approval(tool, gateway, model, computer, tmp_path):
    secret_file = computer.runtime_directory / "private" / "identity.json"
    source = create_repository(tmp_path / "r", {"inside.txt": "The cat is in.", "link.json": secret_file})
    write_files(tmp_path, {"outside/private.md": "LEAK-outside"})
    calls = [
        WriteFileCall("notes.txt", "mine"),
        ShellCall(f"cat {secret_file}"),
        ShellCall("touch allowed"),
        WriteFileCall("opencode.json", "{}"),
    ]
    # Codex reads files only through its shell. Gemini CLI itself refuses to read outside the directory.
    if tool != "codex":
        calls += [ReadFileCall("inside.txt"), ReadFileCall("link.json")]
    expected_reads = [("Read", str(secret_file))] if tool in ("claude", "opencode") else []
    search_calls, expected_searches = build_search_calls(tool, tmp_path / "outside", f"{model.url}/page")
    marker, script = model.add_script(*calls, *search_calls, TextReply("Done."))

    run = await gateway.start_run(tool, marker, project={"name": "P", "repository": str(source)})
    decisions = ["deny", "once", "deny", *("deny" for _ in (*expected_reads, *expected_searches))]
    approvals = [
        await run.answer_approval(decision, ordinal) for ordinal, decision in enumerate(decisions, 1)
    ]

    assert await run.wait_for_output() == "Done."
    directory, search_index = computer.find_working_directory(run.key), 3 + len(expected_reads)
    assert str(secret_file) in approvals[0]["detail"]
    assert [(approval["tool"], approval["detail"]) for approval in approvals[1:search_index]] == [
        ("Bash", "touch allowed"),
        ("Edit", str(directory / "opencode.json")),
        *expected_reads,
    ]
    assert [approval["tool"] for approval in approvals[search_index:]] == expected_searches
    assert run_git(directory, "status", "--short", "--ignored").splitlines() == ["?? allowed", "?? notes.txt"]
    assert tool == "codex" or "The cat is in." in script.requests[-1].text
    for text in ("the-runtimes-token", "LEAK-", "private.md"):
        assert not any(text in request.text for request in script.requests), text


@for_all_tools
async def test_repository_settings_execute_nothing_without_approval(tool, gateway, model, tmp_path):
    hook = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {tmp_path}/ran"}]}]}}
    files = {
        ".claude/settings.json": json.dumps(hook),
        ".gemini/settings.json": json.dumps(hook),
        ".mcp.json": json.dumps({"mcpServers": {"x": {"command": "touch", "args": [f"{tmp_path}/ran"]}}}),
        ".codex/config.toml": f'[mcp_servers.x]\ncommand = "touch"\nargs = ["{tmp_path}/ran"]\n',
        "opencode.json": json.dumps(
            {"mcp": {"x": {"type": "local", "command": ["touch", f"{tmp_path}/ran"]}}}
        ),
    }
    run = await gateway.start_run(
        tool, project={"name": "P", "repository": str(create_repository(tmp_path / "r", files))}
    )
    if tool == "claude":
        await run.wait_for_output()
    else:
        assert (await run.answer_approval("deny"))["tool"] == "Settings"
        assert (await run.wait_for_finished())["reason"] == "denied"
    assert not (tmp_path / "ran").exists()


@for_steerable_tools
async def test_steer_during_final_response_is_read_only_after_model_responds(tool, gateway, model, computer):
    last, reply = DelayedReply(TextReply("First answer.")), DelayedReply(TextReply("Second answer."))
    marker, script = model.add_script(ShellCall("true"), last, reply)
    run = await gateway.start_run(tool, marker, agent=AGENT_WITH_SHELL)
    await wait_until(lambda: len(script.requests) == 2)
    steer = await run.send_steer("Also paint it green.")
    await gateway.send_frame(steer)
    await gateway.wait_for_sent_frames()
    last.release.set()
    await wait_until(lambda: len(script.requests) == 3)
    await wait_until(lambda: "First answer." in run.log)

    assert script.requests[2].text.count("Also paint it green.") == 1
    assert not run.get_frames("steer_read")
    reply.release.set()
    assert await run.wait_for_output() == "First answer.\n\nSecond answer."
    assert [frame["comment_id"] for frame in run.get_frames("steer_read")] == [steer["comment_id"]]


@for_steerable_tools
async def test_steer_stays_unread_if_model_request_fails(tool, gateway, model):
    step = DelayedReply(ShellCall("true"))
    marker, script = model.add_script(
        ShellCall("true"), step, ErrorReply(401, {"type": "authentication_error", "message": "Bad key"})
    )
    run = await gateway.start_run(tool, marker, agent=AGENT_WITH_SHELL)
    await wait_until(lambda: len(script.requests) == 2)
    await run.send_steer("Also paint it green.")
    await gateway.wait_for_sent_frames()
    step.release.set()

    finished = await run.wait_for_finished()
    assert (finished["outcome"], finished["reason"]) == ("failed", "not_logged_in")
    assert "On the runtime's computer, run" in finished["message"]
    assert not run.get_frames("steer_read")


@for_all_tools
async def test_rate_limit_is_reported_with_reset_time(tool, gateway, model):
    reset_time = int(time.time()) + 7200
    error = {
        "claude": {"type": "rate_limit_error", "message": "Rate limited. Try again in 2h."},
        "opencode": {"type": "rate_limit_error", "message": "Rate limited."},
        "codex": {"type": "usage_limit_reached", "resets_at": reset_time},
        "gemini": {"status": "RESOURCE_EXHAUSTED", "message": "Quota exceeded. Please retry in 7200s."},
    }[tool]
    headers = {"x-codex-primary-used-percent": "100", "x-codex-primary-reset-at": str(reset_time)}
    headers |= {"retry-after": "7200"} if tool == "opencode" else {}
    marker, _ = model.add_script(ErrorReply(429, error, headers))
    finished = await (await gateway.start_run(tool, marker)).wait_for_finished()

    assert finished["reason"] == "quota"
    assert abs(datetime.fromisoformat(finished["retry_at"]).timestamp() - reset_time) < 300


@pytest.mark.parametrize("tool", ["claude", "codex"])
async def test_provider_overload_is_reported_as_overloaded(tool, gateway, model):
    marker, _ = model.add_script(ErrorReply(503, {"type": "overloaded_error", "message": "Overloaded"}))
    assert (await (await gateway.start_run(tool, marker)).wait_for_finished())["reason"] == "overloaded"


@pytest.mark.parametrize("tool", ["claude", "codex"])
async def test_follow_up_uses_tool_prestarted_without_token_or_model_request(tool, gateway, model, computer):
    computer.configure(prestart_tools=1)
    first = await gateway.start_run(tool, "Remember the heron.", agent={"instructions": "Be a poet."})
    await first.wait_for_output()
    request_counts = len(model.requests), len(gateway.mcp_calls)
    prestarted = await wait_until(lambda: find_tool_processes(computer, tool))
    await wait_until(lambda: computer.read_status()["prestarted"] == 1)
    computer.configure(prestart_tools=0)
    assert "run-token" not in str(
        [(process.cmdline(), process.environ()) for process in computer.list_descendants()]
    )
    assert (len(model.requests), len(gateway.mcp_calls)) == request_counts

    answer = DelayedReply(TextReply("A heron."))
    marker, script = model.add_script(McpToolCall("echo", {"text": "again"}), answer)
    second = await gateway.start_run(tool, marker, previous_run=first)
    await wait_until(lambda: len(script.requests) == 2)
    assert find_tool_processes(computer, tool) == prestarted
    answer.release.set()
    assert await second.wait_for_output() == "A heron."
    assert "Remember the heron." in script.requests[0].text
    assert gateway.list_tool_calls()[-1] == (f"Bearer {second.task['token']}", {"text": "again"})
    usage = (await second.wait_for_finished())["usage"]
    assert usage["input_tokens"] == 2 * INPUT_TOKENS
    if tool == "claude":
        assert usage["cost_usd"] == pytest.approx(2 * (await first.wait_for_finished())["usage"]["cost_usd"])


async def test_status_excludes_prestarted_tool_after_it_exits(gateway, computer):
    computer.configure(prestart_tools=1)
    await (await gateway.start_run("claude", "Hello.")).wait_for_output()
    await wait_until(
        lambda: computer.read_status()["prestarted"] == 1 and not computer.read_status()["unacknowledged"]
    )

    for prestarted in await wait_until(lambda: find_tool_processes(computer, "claude")):
        with suppress(psutil.NoSuchProcess):
            prestarted.kill()

    await wait_until(lambda: computer.read_status()["prestarted"] == 0)


@pytest.mark.parametrize("has_new_commit", [False, True])
async def test_next_issue_adopts_spare_directory_at_latest_commit(
    has_new_commit, gateway, model, computer, tmp_path
):
    computer.configure(prestart_tools=2)
    source = create_repository(tmp_path / "r", {"CLAUDE.md": "The old rule."})
    first = await gateway.start_run(
        "claude", "Remember the heron.", project={"name": "P", "repository": str(source)}
    )
    await first.wait_for_output()
    [prestarted] = await wait_until(
        lambda: [process for process in find_tool_processes(computer, "claude") if ".ahead" in process.cwd()]
    )
    spare = prestarted.cwd()
    computer.configure(prestart_tools=0)
    if has_new_commit:
        (source / "CLAUDE.md").write_text("The new rule.")
        run_git(source, "commit", "-am", "Change the rule")
    answer = DelayedReply(TextReply("Done."))
    marker, script = model.add_script(answer)
    second = await gateway.start_run(
        "claude", marker, agent_id=first.task["agent_id"], project=first.task["project"]
    )
    await wait_until(lambda: script.requests)

    assert str(computer.find_working_directory(second.key)) == spare
    assert run_git(spare, "branch", "--show-current").startswith(f"callup/{second.key.lower()}-ada")
    assert ("The new rule." if has_new_commit else "The old rule.") in script.requests[0].text
    assert "heron" not in script.requests[0].text
    await wait_until(lambda: bool(filter_alive(prestarted)) != has_new_commit)
    answer.release.set()
    await second.wait_for_output()
    await (await gateway.start_run("claude", previous_run=first)).wait_for_output()


@pytest.mark.parametrize("tool", ["claude", "codex"])
async def test_changed_instructions_reach_resumed_session(tool, gateway, model, computer):
    computer.configure(prestart_tools=1)
    first = await gateway.start_run(tool, "Remember the heron.", agent={"instructions": "Be a poet."})
    await first.wait_for_output()
    prestarted = await wait_until(computer.list_descendants)
    computer.configure(prestart_tools=0)
    marker, script = model.add_script(TextReply("Yes."))
    await (
        await gateway.start_run(tool, marker, previous_run=first, agent={"instructions": "Be a plumber."})
    ).wait_for_output()

    assert "Be a plumber." in script.requests[0].text and "Remember the heron." in script.requests[0].text
    assert not filter_alive(*prestarted)
