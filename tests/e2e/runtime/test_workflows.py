"""Complete workflows on the real services, with each real tool and the scripted model."""

import asyncio
from contextlib import suppress

import psutil
import pytest

from callup_contracts.ids import generate_id
from tests.e2e.runtime.programs import build_shell_program
from tests.support.api import format_mention
from tests.support.computer import REAL_TOOLS, Computer
from tests.support.model_server import McpToolCall, ShellCall, TextReply, WriteFileCall
from tests.support.repositories import create_repository, run_git
from tests.support.team import create_team
from tests.support.waiting import filter_alive, wait_until

for_all_tools = pytest.mark.parametrize("tool", REAL_TOOLS)
BLOCKING_COMMAND = "touch started; until [ -e release ]; do sleep 0.05; done"


@pytest.fixture(scope="module")
async def scenario(stack, stack_operator, model, tmp_path_factory):
    async with create_team(stack, stack_operator) as team:
        computer = Computer(
            tmp_path_factory.mktemp("computer"), stack.url, team.owner.token, model, REAL_TOOLS
        )
        computer.configure({"echo": build_shell_program("echo Done.")}, allow=["Bash"], prestart_tools=0)
        async with computer.run_daemon() as runtime_id:
            yield WorkflowScenario(team.owner, computer, runtime_id)


class WorkflowScenario:
    def __init__(self, owner, computer, runtime_id):
        self.owner, self.computer, self._runtime_id = owner, computer, runtime_id

    async def create_agent(self, tool, allowed_tools=("Bash",)):
        return await self.owner.create_agent(
            f"Ada {generate_id()[:8]}",
            runtime_id=self._runtime_id,
            tool=tool,
            allowed_tools=list(allowed_tools),
        )

    async def mention_agent(self, agent, issue, text, **fields):
        """Return the comment and the id of its run."""
        comment = await self.owner.post_comment(issue, f"{format_mention(agent)} {text}", **fields)
        return comment, comment["deliveries"][0]["run_id"]

    async def wait_for_finished_runs(self, issue, count):
        """Return the issue's runs, oldest first, once it has `count` and all have finished."""
        return await wait_until(
            lambda: self.owner.list_all(f"/v1/issues/{issue['id']}/runs", order="oldest"),
            lambda runs: len(runs) >= count and all(run["finished_at"] for run in runs),
        )

    async def wait_for_completed_runs(self, issue, count=1):
        runs = await self.wait_for_finished_runs(issue, count)
        assert [(run["state"], run["message"]) for run in runs] == [("completed", None)] * count
        return runs

    async def list_agent_comments(self, issue):
        comments = await self.owner.list_all(f"/v1/issues/{issue['id']}/comments")
        return [comment["body"] for comment in comments if comment["author"]["type"] == "agent"]

    async def wait_for_blocking_command(self, issue):
        """Return the working directory once `BLOCKING_COMMAND` runs there."""
        directory = await wait_until(lambda: self.computer.find_working_directory(issue["key"]))
        await wait_until((directory / "started").exists)
        (directory / "started").unlink()
        return directory

    def list_processes_in(self, directory):
        processes = []
        for process in self.computer.list_descendants():
            with suppress(psutil.NoSuchProcess):
                if process.cwd() == str(directory):
                    processes.append(process)
        return processes


@for_all_tools
async def test_assigned_issue_is_implemented_committed_and_set_to_in_review(tool, scenario, model, tmp_path):
    owner, agent, source = (
        scenario.owner,
        await scenario.create_agent(tool),
        create_repository(tmp_path / "shop"),
    )
    project = await owner.post("/v1/projects", {"name": generate_id(), "repository": str(source)})
    issue = await owner.create_issue("Add a greeting", project_id=project["id"])
    await owner.post_comment(issue, "It should be polite.")
    key = {"issue": issue["key"]}
    marker, script = model.add_script(
        McpToolCall("set_status", {**key, "status": "in_progress"}),
        WriteFileCall("greeting.txt", "Good day"),
        ShellCall("git add -A && git commit -m 'Add a greeting'"),
        McpToolCall("comment", {**key, "body": "The greeting is committed."}),
        McpToolCall("set_status", {**key, "status": "in_review"}),
        TextReply("Finished."),
    )
    await owner.patch(
        f"/v1/issues/{issue['id']}", {"description": marker, "assignee": {"type": "agent", "id": agent["id"]}}
    )
    [run] = await scenario.wait_for_completed_runs(issue)

    assert all(
        text in script.requests[0].text for text in ("Add a greeting", "It should be polite.", "in_review")
    )
    timeline = await owner.list_all(f"/v1/issues/{issue['id']}/timeline")
    agent_entries = [entry for entry in timeline if entry["author"]["id"] == agent["id"]]
    assert [entry.get("body") or entry["fields"][0]["after"] for entry in agent_entries] == [
        "in_progress",
        "The greeting is committed.",
        "in_review",
    ]
    directory = scenario.computer.find_working_directory(issue["key"])
    assert run_git(directory, "show", "HEAD:greeting.txt") == "Good day"
    assert run_git(directory, "log", "-1", "--format=%an") == agent["name"]
    assert run_git(source, "log", "--all", "--format=%s") == "Start"
    assert run["usage"]["output_tokens"] == 60

    async def is_commit_logged():
        return any(
            "git commit" in step["text"] for step in await owner.list_all(f"/v1/runs/{run['id']}/steps")
        )

    await wait_until(is_commit_logged)


@for_all_tools
async def test_steer_during_command_reaches_next_request_or_next_run(tool, scenario, model):
    agent, issue = await scenario.create_agent(tool), await scenario.owner.create_issue()
    marker, script = model.add_script(ShellCall(BLOCKING_COMMAND), TextReply("First."), TextReply("Second."))
    _, run_id = await scenario.mention_agent(agent, issue, marker)
    directory = await scenario.wait_for_blocking_command(issue)
    steer, _ = await scenario.mention_agent(
        agent, issue, "Also paint it green.", delivery={agent["id"]: "steer"}
    )
    # The daemon handles frames in order, so the tool has the steer once this later run has finished.
    await scenario.mention_agent(
        await scenario.create_agent("echo"), other := await scenario.owner.create_issue(), "Hello"
    )
    await scenario.wait_for_completed_runs(other)
    await scenario.owner.wait_for_delivery(steer, state="waiting")
    (directory / "release").touch()

    if tool == "gemini":
        await scenario.wait_for_completed_runs(issue, 2)
        assert (await scenario.owner.wait_for_delivery(steer, state="delivered"))["run_id"] != run_id
        assert ["paint it green" in request.text for request in script.requests] == [False, False, True]
        assert "First." in script.requests[2].text
    else:
        assert (await scenario.owner.wait_for_delivery(steer, state="read", run_id=run_id))["step"] >= 1
        await scenario.wait_for_completed_runs(issue)
        assert ["paint it green" in request.text for request in script.requests] == [False, True]


@for_all_tools
async def test_reply_of_mentioned_agent_triggers_requesting_agent(tool, scenario, model):
    ada, bob, issue = (
        await scenario.create_agent(tool),
        await scenario.create_agent("claude"),
        await scenario.owner.create_issue(),
    )
    thanks, final_script = model.add_script(TextReply("Thank you, merged."))
    review, _ = model.add_script(TextReply(f"It looks right. {thanks}"))
    marker, _ = model.add_script(
        McpToolCall("comment", {"issue": issue["key"], "body": f"@{bob['name']} please review. {review}"}),
        TextReply("Asked."),
    )
    await scenario.mention_agent(ada, issue, marker)

    runs = await scenario.wait_for_completed_runs(issue, 3)
    assert [run["agent_id"] for run in runs] == [ada["id"], bob["id"], ada["id"]]
    assert "It looks right." in final_script.requests[0].text
    assert (await scenario.list_agent_comments(issue))[-1] == "Thank you, merged."


@for_all_tools
async def test_squad_leader_delegates_and_is_triggered_by_result(tool, scenario, model):
    owner, leader, worker = (
        scenario.owner,
        await scenario.create_agent(tool),
        await scenario.create_agent("codex"),
    )
    members = [{"type": "agent", "id": worker["id"]}]
    squad = await owner.post(
        "/v1/squads",
        {
            "name": generate_id(),
            "leader_id": leader["id"],
            "members": members,
            "instructions": "Ship on Fridays.",
        },
    )
    issue = await owner.create_issue()
    key = {"issue": issue["key"]}
    wrap_up, final_script = model.add_script(
        McpToolCall("set_status", {**key, "status": "in_review"}), TextReply("All delivered.")
    )
    work, _ = model.add_script(
        McpToolCall("comment", {**key, "body": f"My part is done. {wrap_up}"}), TextReply("Reported.")
    )
    marker, script = model.add_script(
        McpToolCall("comment", {**key, "body": f"{format_mention(worker)} {work}"}), TextReply("Sent.")
    )
    await owner.patch(
        f"/v1/issues/{issue['id']}", {"description": marker, "assignee": {"type": "squad", "id": squad["id"]}}
    )

    runs = await scenario.wait_for_completed_runs(issue, 3)
    assert [run["agent_id"] for run in runs] == [leader["id"], worker["id"], leader["id"]]
    assert format_mention(worker) in script.requests[0].text and "Ship on Fridays." in script.requests[0].text
    assert (await owner.get(f"/v1/issues/{issue['id']}"))["status"] == "in_review"
    assert "My part is done." in final_script.requests[0].text


async def test_session_and_files_survive_restart_delivery_and_daemon_crash(scenario, model):
    """All tools run concurrently, so that one crash interrupts each of them."""

    async def restart_run(tool):
        agent, issue = await scenario.create_agent(tool), await scenario.owner.create_issue()
        marker, _ = model.add_script(
            WriteFileCall("draft.txt", "Only the session knows this"), ShellCall(BLOCKING_COMMAND)
        )
        await scenario.mention_agent(agent, issue, marker)
        directory = await scenario.wait_for_blocking_command(issue)
        processes = scenario.list_processes_in(directory)
        marker, script = model.add_script(
            ShellCall("echo once >> count"), ShellCall(BLOCKING_COMMAND), TextReply("Finished at last.")
        )
        await scenario.mention_agent(agent, issue, f"No, {marker}", delivery={agent["id"]: "restart"})
        await wait_until(lambda: script.requests)

        assert processes and not filter_alive(*processes), tool
        assert (directory / "draft.txt").exists(), tool
        assert "Only the session knows this" in script.requests[0].text, tool
        assert "It replaces what you were asked before" in script.requests[0].text, tool
        await scenario.wait_for_blocking_command(issue)
        return issue, script, directory

    restarted_runs = await asyncio.gather(*map(restart_run, REAL_TOOLS))
    processes = scenario.computer.list_descendants()
    await scenario.computer.stop(kill=True)
    await wait_until(lambda: not filter_alive(*processes))
    await scenario.computer.start()

    for issue, script, directory in restarted_runs:
        cancelled_run, *later_runs = await scenario.wait_for_finished_runs(issue, 3)
        assert cancelled_run["state"] == "cancelled"
        assert [(run["state"], run["reason"]) for run in later_runs] == [
            ("failed", "runtime_restarted"),
            ("completed", None),
        ]
        assert "echo once" in script.requests[-1].text and (directory / "count").read_text() == "once\n"
        assert await scenario.list_agent_comments(issue) == ["Finished at last."]


async def test_runtime_owner_approves_through_api(scenario, model):
    agent, issue = (
        await scenario.create_agent("claude", allowed_tools=[]),
        await scenario.owner.create_issue(),
    )
    marker, _ = model.add_script(
        ShellCall("echo x >> count"), ShellCall("echo x >> count"), TextReply("Done.")
    )
    _, run_id = await scenario.mention_agent(agent, issue, marker)
    [approval] = (await scenario.owner.wait_for_run(run_id, needs_approval=True))["approvals"]
    assert (approval["tool"], approval["detail"]) == ("Bash", "echo x >> count")
    await scenario.owner.post(f"/v1/runs/{run_id}/approvals/{approval['id']}", {"decision": "always"})

    await scenario.wait_for_completed_runs(issue)
    assert (scenario.computer.find_working_directory(issue["key"]) / "count").read_text() == "x\nx\n"


async def test_sample_supports_steer_and_restart(scenario):
    agent, issue = await scenario.create_agent("sample"), await scenario.owner.create_issue()
    _, run_id = await scenario.mention_agent(agent, issue, "take 200 seconds")
    await scenario.owner.wait_for_run(run_id, state="running")
    steer, _ = await scenario.mention_agent(agent, issue, "And this", delivery={agent["id"]: "steer"})
    await scenario.owner.wait_for_delivery(steer, state="read")
    await scenario.mention_agent(
        agent, issue, "Rather this, and take 1 second", delivery={agent["id"]: "restart"}
    )

    assert [run["state"] for run in await scenario.wait_for_finished_runs(issue, 2)] == [
        "cancelled",
        "completed",
    ]
    [answer] = await scenario.list_agent_comments(issue)
    assert "started over" in answer and "Rather this" in answer


async def test_run_that_failed_to_fetch_repository_can_be_retried(scenario, tmp_path):
    project = await scenario.owner.post(
        "/v1/projects", {"name": generate_id(), "repository": str(tmp_path / "late")}
    )
    issue = await scenario.owner.create_issue(project_id=project["id"])
    _, run_id = await scenario.mention_agent(
        await scenario.create_agent("sample"), issue, "Hello, take 1 second"
    )
    assert (
        "could not fetch"
        in (await scenario.owner.wait_for_run(run_id, state="failed", reason="repository"))["message"]
    )
    create_repository(tmp_path / "late")
    retried = await scenario.owner.post(f"/v1/runs/{run_id}/retry")

    await scenario.owner.wait_for_run(retried["id"], state="completed")
    assert "Hello" in (await scenario.list_agent_comments(issue))[0]
