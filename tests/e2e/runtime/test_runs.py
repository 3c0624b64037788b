"""Runs of plain programs: their input, their termination, and the handling of invalid output."""

import asyncio
import json

import pytest

from callup_contracts.ids import generate_id
from callup_contracts.limits import MAX_TEXT_BYTES
from tests.e2e.runtime.programs import (
    DETACHED_CHILD_SCRIPT,
    build_python_program,
    build_shell_program,
    wait_for_detached_child,
)
from tests.support.computer import Computer
from tests.support.fake_gateway import RunHandle, build_comment, build_task
from tests.support.repositories import create_repository
from tests.support.waiting import filter_alive, wait_until

ACP_ECHO_SCRIPT = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "session/prompt":
        update = {"sessionUpdate": "agent_message_chunk", "content": request["params"]["prompt"][0]}
        print(json.dumps({"method": "session/update", "params": {"sessionId": "s", "update": update}}))
    result = {"sessionId": "s", "stopReason": "end_turn"}
    print(json.dumps({"id": request["id"], "result": result}), flush=True)
"""
STEP_FLOOD_SCRIPT = """
import json
for number in range(60_000):
    print(json.dumps({"type": "message", "text": "x" * 1000}))
print(json.dumps({"type": "answer", "text": "Done."}))
"""
FAILING_TOOLS = {
    "not-json": (
        build_shell_program("echo '<html>'; sleep 300", "events"),
        "bad_output",
        "not a JSON object: <html>",
    ),
    "missing-field": (
        build_shell_program("""echo '{"type": "message"}'; sleep 300""", "events"),
        "bad_output",
        "unexpected structure",
    ),
    "latin": (build_shell_program(r"printf 'caf\351\n'"), "bad_output", "not UTF-8"),
    "latin-line": (build_shell_program(r"printf '\377\376\n'; sleep 300", "acp"), "bad_output", "not UTF-8"),
    "long-line": (
        build_shell_program("head -c 100000000 /dev/zero; sleep 300", "acp"),
        "bad_output",
        "line of over 32 MiB",
    ),
    "long-answer": (
        build_shell_program("head -c 100000000 /dev/zero"),
        "bad_output",
        "answer of over 32 MiB",
    ),
    "early-exit": (
        build_shell_program("echo 'no such flag' >&2; exit 3", "acp"),
        "tool_failed",
        "status 3 before its answer. no such",
    ),
    "fails": (build_shell_program("echo 'rate limit' >&2; exit 1"), "tool_failed", "status 1. rate limit"),
}
TOOLS = {
    "cat": build_shell_program("cat"),
    "env": build_shell_program("env"),
    "run": build_shell_program("sed -n 's/^run: //p' | sh"),
    "bom-crlf": build_shell_program(r"printf '\357\273\277caf\303\251\r\nau lait\r\n'"),
    "controls": build_python_program("print('\\x01' * 2_000_000)"),
    "hangs": build_shell_program("sleep 300", "events"),
    "detach": build_python_program(DETACHED_CHILD_SCRIPT),
    "acp-echo": build_python_program(ACP_ECHO_SCRIPT, "acp"),
    "flood": build_python_program(STEP_FLOOD_SCRIPT, "events"),
    **{name: program for name, (program, *_) in FAILING_TOOLS.items()},
}


@pytest.fixture(scope="module", autouse=True)
async def computer(gateway, tmp_path_factory):
    # Inside a checkout, like the data directory of `make run`.
    checkout = create_repository(tmp_path_factory.mktemp("runs") / "checkout")
    computer = Computer(checkout / "computer", gateway.url, "the-owners-token")
    computer.env |= {"DATABASE_URL": "private", "PASSED_ON": "yes"}
    computer.configure(TOOLS, pass_environment=["PASSED_*", "CALLUP_*"], prestart_tools=0)
    async with computer.run_daemon():
        yield computer


async def test_sample_reports_steps_and_reads_early_steer_once(gateway):
    run = await gateway.start_run("sample", "[@Bob](mention://agent/b) hello")
    steer = await run.send_steer("And goodbye")
    await gateway.send_frame(steer)

    output = await run.wait_for_output()
    assert "> Mia: @Bob hello" in output and output.count("> Mia: And goodbye") == 1
    assert [(read["comment_id"], read["step"]) for read in run.get_frames("steer_read")] == [
        (steer["comment_id"], 1)
    ]
    assert [step["index"] for step in run.steps] == [1, 2, 3, 4]


async def test_program_gets_run_token_and_only_allowed_variables(gateway):
    run = await gateway.start_run("env", agent={"environment": {"SHOP_TOKEN": "s3cret"}})
    variables = dict(line.split("=", 1) for line in (await run.wait_for_output()).splitlines())
    assert variables["PASSED_ON"] == "yes" and not {"DATABASE_URL", "CALLUP_HOME"} & variables.keys()
    assert variables["SHOP_TOKEN"] == variables["CALLUP_TOKEN"] == "[secret]"
    token = await gateway.start_run("run", "run: echo $CALLUP_TOKEN | cut -c1-9")
    assert await token.wait_for_output() == "run-token"


async def test_executable_variable_requires_approval(gateway, computer):
    agent = {"environment": {"BASH_ENV": "/tmp/one.sh"}}
    denied = await gateway.start_run("env", agent=agent)
    await denied.wait_for_frame("approval_request")
    await wait_until(lambda: any(run["approvals"] for run in computer.read_status()["runs"]))
    assert "/tmp/one.sh" in (await computer.run_cli("status"))[1]
    assert "/tmp/one.sh" not in (await denied.answer_approval("deny"))["detail"]
    assert (await denied.wait_for_finished())["reason"] == "denied"

    allowed = await gateway.start_run("env", previous_run=denied)
    await allowed.answer_approval("always")
    await allowed.wait_for_output()
    await (await gateway.start_run("env", previous_run=denied)).wait_for_output()
    changed = await gateway.start_run(
        "env", previous_run=denied, agent={"environment": {"BASH_ENV": "/tmp/two.sh"}}
    )
    for run in (changed, await gateway.start_run("env", agent=agent)):
        await run.wait_for_frame("approval_request")
        assert (await run.stop())["outcome"] == "cancelled"

    code = json.loads((await computer.run_cli("settings", "--output", "json"))[1])["always"][0]["digest"][:8]
    assert (await computer.run_cli("disallow", code))[0] == 0
    await (await gateway.start_run("env", previous_run=denied)).answer_approval("deny")


async def test_prompt_contains_history_all_trigger_pages_and_attachments(gateway, computer):
    attachment = {"id": generate_id(), "name": "../../../escape.txt", "size": 2, "content_type": "text/plain"}
    trigger = build_comment("The first ask", attachments=[attachment], number=2)
    run = RunHandle(gateway, build_task("cat", comments=[trigger], more_comments="page-2"))
    gateway.files[f"attachments/{attachment['id']}"] = b"hi"
    gateway.pages |= {
        "page-2": {"items": [build_comment("The second ask")], "next": "page-3"},
        "page-3": {"items": [build_comment("The third ask")]},
        f"issues/{run.task['issue']['id']}/comments": {
            "items": [trigger, build_comment("Some history", number=1)]
        },
    }
    await gateway.send_frame(run.task)

    prompt = await run.wait_for_output()
    offsets = [
        prompt.index(text) for text in ("Some history", "The first ask", "The second ask", "The third ask")
    ]
    assert offsets == sorted(offsets) and prompt.count("The first ask") == 1
    [saved] = computer.root.rglob("*escape.txt")
    assert (
        saved.read_bytes() == b"hi"
        and str(saved.relative_to(computer.find_working_directory(run.key))) in prompt
    )


async def test_acp_program_gets_instructions_and_skills(gateway, computer):
    agent = {"instructions": "Be brief.", "skills": [{"name": "release", "content": "Tag it."}]}
    run = await gateway.start_run("acp-echo", agent=agent)
    assert (
        "Be brief." in await run.wait_for_output()
        and ".agents/skills/callup-release/SKILL.md" in await run.wait_for_output()
    )
    skill = computer.find_working_directory(run.key) / ".agents/skills/callup-release/SKILL.md"
    assert "Tag it." in skill.read_text()
    await (await gateway.start_run("acp-echo", previous_run=run, agent={"skills": []})).wait_for_output()
    assert not skill.exists()


async def test_answer_with_bom_and_crlf_is_normalized(gateway):
    assert await (await gateway.start_run("bom-crlf")).wait_for_output() == "café\nau lait"


async def test_oversized_answer_is_truncated_to_fit_frame(gateway):
    output = await (await gateway.start_run("controls")).wait_for_output()
    assert "characters left out" in output and len(output.encode()) <= MAX_TEXT_BYTES


@pytest.mark.parametrize("name", FAILING_TOOLS)
async def test_failing_tool_fails_only_its_own_run_with_cause(name, gateway, computer):
    unrelated_run = await gateway.start_run("detach")
    finished = await (await gateway.start_run(name)).wait_for_finished()

    _, reason, expected_text = FAILING_TOOLS[name]
    assert (finished["outcome"], finished["reason"]) == ("failed", reason) and expected_text in finished[
        "message"
    ]
    (await wait_until(lambda: computer.find_working_directory(unrelated_run.key))).joinpath("exit").touch()
    await unrelated_run.wait_for_output()
    assert computer.list_descendants() == []


async def test_tool_without_output_fails_as_stalled(gateway, computer):
    computer.configure(stall_seconds=0.3)
    finished = await (await gateway.start_run("hangs")).wait_for_finished()
    computer.configure(stall_seconds=1800)
    assert finished["reason"] == "stalled" and computer.list_descendants() == []


async def test_execution_log_is_capped_and_run_completes(gateway):
    run = await gateway.start_run("flood")
    assert await run.wait_for_output() == "Done."
    assert "Steps are omitted here" in run.log and len(run.log) < 34_000_000
    assert [step["index"] for step in run.steps] == list(range(1, len(run.steps) + 1))
    gateway.frames.clear()


async def test_stop_is_reported_after_process_tree_exits(gateway, computer):
    run = await gateway.start_run("detach")
    child = await wait_for_detached_child(computer, run.key)
    assert (await run.stop())["outcome"] == "cancelled"
    assert not filter_alive(child) and computer.list_descendants() == []


async def test_completed_run_leaves_no_process(gateway, computer):
    run = await gateway.start_run("detach")
    child = await wait_for_detached_child(computer, run.key)
    (computer.find_working_directory(run.key) / "exit").touch()
    await run.wait_for_output()
    assert not filter_alive(child)


async def test_stop_during_startup_leaves_no_process(gateway, computer):
    async def stop_run_after(seconds):
        run = await gateway.start_run("hangs")
        await asyncio.sleep(seconds)
        return (await run.stop())["outcome"]

    assert set(await asyncio.gather(*(stop_run_after(step / 100) for step in range(20)))) == {"cancelled"}
    assert computer.list_descendants() == []


async def test_stop_for_unknown_run_is_acknowledged_and_its_task_is_ignored(gateway):
    run = RunHandle(gateway, build_task("cat"))
    assert (await run.stop())["outcome"] == "cancelled"
    await gateway.send_frame(run.task)
    await gateway.send_frame({"type": "from-the-future"})
    await (await gateway.start_run("cat")).wait_for_output()
    assert not run.get_frames("started")


async def test_duplicate_task_executes_once(gateway, computer):
    run = await gateway.start_run("run", "run: echo once >> count")
    await gateway.send_frame(run.task)
    await run.wait_for_output()
    await gateway.send_frame(run.task)
    await (await gateway.start_run("run", previous_run=run)).wait_for_output()
    assert (computer.find_working_directory(run.key) / "count").read_text() == "once\n"


async def test_skill_name_with_path_fails_run(gateway, computer):
    run = await gateway.start_run("cat", agent={"skills": [{"name": "../../out", "content": "x"}]})
    finished = await run.wait_for_finished()
    assert finished["reason"] == "bad_task" and "skills.0.name" in finished["message"]


async def test_skill_is_not_written_through_repository_symlink(gateway, tmp_path):
    (tmp_path / "outside").mkdir()
    source = create_repository(tmp_path / "source", {".agents": tmp_path / "outside"})
    agent = {"skills": [{"name": "release", "content": "x"}]}
    run = await gateway.start_run("cat", agent=agent, project={"name": "P", "repository": str(source)})
    assert "contains a symlink" in (await run.wait_for_finished())["message"]
    assert list((tmp_path / "outside").iterdir()) == []


async def test_git_does_not_discover_checkout_above_working_directory(gateway):
    run = await gateway.start_run("run", "run: git rev-parse --show-toplevel 2>&1 || true")
    assert "not a git repository" in await run.wait_for_output()


async def test_unreachable_repository_fails_run_and_retry_succeeds(gateway, tmp_path):
    project = {"name": "P", "repository": str(tmp_path / "source")}
    first = await gateway.start_run("run", "run: cat README.md", project=project)
    finished = await first.wait_for_finished()
    assert finished["reason"] == "repository" and str(tmp_path / "source") in finished["message"]
    create_repository(tmp_path / "source")
    assert (
        await (await gateway.start_run("run", "run: cat README.md", previous_run=first)).wait_for_output()
        == "Hello"
    )
