"""A chat uses the same pipeline as an issue, and is visible only to its member."""

import asyncio
import json

import pytest

from tests.support.api import format_mention
from tests.support.steps import send_steps
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until

SECRET = "my salary review"


@pytest.fixture
async def bob(team):
    return await team.add_member("Bob")


@pytest.fixture
async def chat(bob, ada):
    return await bob.post("/v1/chats", {"agent_id": ada["id"]})


async def send_message(member, chat, body):
    return await member.post(f"/v1/chats/{chat['id']}/messages", {"body": body}, wait=True)


async def start_run(runtime, member):
    task = await runtime.receive_frame("task")
    await runtime.send("started", run_id=task["run_id"])
    await member.wait_for_run(task["run_id"], state="running")
    return task


async def finish_run(runtime, member, task, outcome="completed", **fields):
    await runtime.send("finished", run_id=task["run_id"], outcome=outcome, **fields)
    await member.wait_for_run(task["run_id"], state=outcome)


async def test_message_triggers_only_chat_agent_without_issue_context(team, runtime, bob, chat):
    grace = await team.owner.create_agent("Grace", runtime)

    message = await send_message(bob, chat, f"What would {format_mention(grace)} say, @Olive?")
    task = await start_run(runtime, bob)
    await finish_run(runtime, bob, task, output="Ask @Grace.")

    assert (task["focus"], task["project"], task["status_convention"]) == ("chat", None, "")
    assert [item["agent_id"] for item in message["deliveries"]] == [chat["agent_id"]]
    _, reply = await bob.list_all(f"/v1/chats/{chat['id']}/messages")
    assert reply["author"]["name"] == "Ada"
    assert await bob.wait_for_routing(reply["id"]) == []
    assert await team.owner.list_all("/v1/inbox") == []


async def test_messages_queue_during_run_and_steer_restarts_it(runtime, bob, chat):
    await send_message(bob, chat, "first")
    task = await start_run(runtime, bob)
    await send_message(bob, chat, "second")
    third = await send_message(bob, chat, "third")
    await bob.wait_for_delivery(third, state="waiting", reason="behind_run")

    await bob.post(f"/v1/chats/{chat['id']}/messages/{third['id']}/steer")
    assert (await runtime.receive_frame("stop"))["run_id"] == task["run_id"]
    await finish_run(runtime, bob, task, "cancelled")

    next_task = await runtime.receive_frame("task")
    assert [(item["body"], item["overrides"]) for item in next_task["comments"]] == [
        ("second", False),
        ("third", True),
    ]
    assert runtime.get_frames("steer") == []


async def test_creating_chat_requires_agent_access(team, runtime, bob):
    private = await team.owner.create_agent("Private", runtime, access="only_me")

    problem = await bob.expect_error("POST", "/v1/chats", {"agent_id": private["id"]})

    assert (problem["status"], problem["code"]) == (403, "not_allowed")


async def test_chat_run_has_its_members_access(team, runtime, bob, chat):
    private = await team.owner.create_agent("Private", runtime, access="only_me")
    await send_message(bob, chat, "File an issue for that.")
    agent = team.create_run_client(await start_run(runtime, bob))

    issue = await agent.create_issue("Filed from a chat")
    comment = await agent.post_comment(issue, f"{format_mention(private)} look")

    assert [(item["state"], item["reason"]) for item in comment["deliveries"]] == [("refused", "not_allowed")]


async def test_chat_is_hidden_from_other_members_runs_and_public_events(
    team, stack_operator, runtime, bob, ada, chat
):
    owner, stream_lines = team.owner, []
    headers = {"Authorization": f"Bearer {owner.token}"}
    async with team.http.get(f"{team.url}/v1/stream", headers=headers) as stream:
        await stream.content.readline()
        file = await bob.post(f"/v1/issues/{chat['id']}/attachments", data=SECRET.encode(), name="a.txt")
        path = f"/v1/chats/{chat['id']}/messages"
        message = await bob.post(path, {"body": f"@all {SECRET}", "attachment_ids": [file["id"]]}, wait=True)
        task = await start_run(runtime, bob)
        await runtime.send(
            "steps", run_id=task["run_id"], steps=[{"index": 1, "kind": "message", "text": SECRET}]
        )
        await wait_until(lambda: bob.list_all(f"/v1/runs/{task['run_id']}/steps"))
        await finish_run(runtime, bob, task, "failed", output=SECRET, usage={"input_tokens": 5})
        issue = await owner.create_issue()
        await owner.post_comment(issue, format_mention(ada))
        other_run = team.create_run_client(await runtime.start_next_run())
        async with asyncio.timeout(DEFAULT_TIMEOUT_SECONDS):
            while not any(issue["id"] in line for line in stream_lines):
                stream_lines.append((await stream.content.readline()).decode())

    private_values = [chat["id"], message["id"], task["run_id"], file["id"], SECRET]
    issue_suffixes = ["", "/comments", "/timeline", "/runs", "/usage"]
    hidden_paths = [
        *(f"/v1/issues/{chat['id']}{part}" for part in issue_suffixes),
        *(f"/v1/runs/{task['run_id']}{part}" for part in ("", "/steps", "/comments")),
        f"/v1/chats/{chat['id']}",
        path,
        f"/v1/comments/{message['id']}",
        f"/v1/triggers/{message['id']}/explanation",
        f"/v1/attachments/{file['id']}",
        f"/v1/stream?issue_id={chat['id']}",
    ]
    for item in hidden_paths:
        assert (await owner.expect_error("GET", item))["status"] == 404, item
        assert (await other_run.expect_error("GET", item))["status"] in (403, 404), item
    list_paths = ["chats", "issues", "issues?q=salary", "runs", f"runs?agent_id={ada['id']}", "inbox", "held"]
    visible_text = json.dumps([await owner.get(f"/v1/{item}") for item in list_paths]) + "".join(stream_lines)
    rows = await stack_operator.service.mongo.get_collection("comments", "outbox").find({"_id": {"$gt": ""}})
    public_events = [
        record[2].decode() for row in rows for record in row["records"] if record[0] in ("issues", "runs")
    ]
    assert any(issue["id"] in event for event in public_events)
    assert [
        item
        for item in private_values
        if item in visible_text or any(item in event for event in public_events)
    ] == []


async def test_held_message_is_hidden_from_other_members(team, runtime, bob, ada, chat):
    await send_message(bob, chat, "Spend it all.")
    await finish_run(runtime, bob, await start_run(runtime, bob), usage={"input_tokens": 500})
    await team.owner.patch(f"/v1/agents/{ada['id']}", {"daily_token_budget": 100})

    held = {(await send_message(bob, chat, SECRET))["id"] for _ in range(2)}

    assert {item["id"] for item in await bob.list_all("/v1/held", limit=1)} == held
    assert await team.owner.get("/v1/held", limit=1) == {"items": [], "next": None}


@pytest.mark.parametrize("kind", ["chats", "issues"])
async def test_deletion_erases_messages_and_run_output(kind, stack_operator, runtime, bob, chat):
    deleted_target = chat if kind == "chats" else await bob.create_issue()
    await bob.post_comment(deleted_target, f"@Ada {SECRET}")
    task = await start_run(runtime, bob)
    await send_steps(runtime, task, SECRET)
    steps_path = f"/v1/runs/{task['run_id']}/steps"
    await wait_until(lambda: bob.list_all(steps_path))
    await finish_run(runtime, bob, task, output=SECRET)
    await bob.post_comment(deleted_target, f"@Ada more on {SECRET}")
    await bob.post_comment(deleted_target, f"@Ada last on {SECRET}")
    copies = [
        (stack_operator.db.entries, {"issue_id": deleted_target["id"]}),
        (stack_operator.db.steps, {"sender": runtime.id}),
        (
            stack_operator.service.mongo.get_collection("scheduler", "deliveries"),
            {"issue_id": deleted_target["id"]},
        ),
    ]

    async def check_copies():
        return [SECRET in str(await collection.find(query)) for collection, query in copies]

    assert all(await check_copies())
    await bob.delete(f"/v1/{kind}/{deleted_target['id']}")

    assert (await bob.expect_error("GET", steps_path))["status"] == 404
    await wait_until(check_copies, lambda has_secret: not any(has_secret))


async def test_chat_opening_is_first_message_until_deleted(bob, chat):
    first = await send_message(bob, chat, "Why  does\nit fail? " + "é" * 500)
    await send_message(bob, chat, "Hello?")

    [listed] = await bob.list_all("/v1/chats")
    await bob.delete(f"/v1/comments/{first['id']}")

    assert listed["opening"] == "Why does it fail? " + "é" * 101
    assert (await bob.get(f"/v1/chats/{chat['id']}"))["opening"] == ""


async def test_approval_on_other_members_runtime_is_denied_immediately(team, runtime, bob, chat):
    await send_message(bob, chat, "Run make.")
    task = await start_run(runtime, bob)
    await runtime.send(
        "approval_request", run_id=task["run_id"], approval={"id": "a1", "tool": "Bash", "detail": "make"}
    )

    run_with_approval = await wait_until(
        lambda: bob.get(f"/v1/runs/{task['run_id']}"), lambda run: run["approvals"]
    )

    assert (run_with_approval["needs_approval"], run_with_approval["approver"]) == (False, None)
    assert (await runtime.receive_frame("approval"))["decision"] == "deny"
    assert not await team.owner.list_all("/v1/inbox")
