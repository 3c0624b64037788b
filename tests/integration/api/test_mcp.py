"""The MCP tools enforce the authentication, scopes, validation and rate limit of the HTTP endpoints."""

import asyncio
import json

import pytest

from tests.support.factories import build_issue_path
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("no_scans")


async def send_tool_call(client, name, **arguments):
    request = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": name, "arguments": arguments},
    }
    return await client.send(
        "POST", "/mcp", request, headers={"Accept": "application/json, text/event-stream"}
    )


async def call_tool(client, name, *, expect_error=False, **arguments):
    status, response = await send_tool_call(client, name, **arguments)
    assert (status, response["result"].get("isError", False)) == (200, expect_error), response
    return response["result"]["content"][0]["text"]


async def test_missing_invalid_and_runtime_tokens_are_rejected(team, runtime):
    for token, expected_code in ((None, "no_token"), ("wrong", "bad_token"), (runtime.token, "not_allowed")):
        _, problem = await send_tool_call(team.create_client(token), "search", text="a")
        assert problem["code"] == expected_code


async def test_service_token_may_call_only_the_tools_that_read_issues(team, stack_operator, issue):
    client = team.create_client((await stack_operator.issue_service_token("reports", team.id))["token"])

    assert json.loads(await call_tool(client, "read_issue", issue="cal-1"))["title"] == issue["title"]
    assert json.loads(await call_tool(client, "read_comments", issue="CAL-1"))["comments"] == []
    for name, arguments in {
        "read_attachment": {"id": issue["id"]},
        "search": {"text": "a"},
        "comment": {"issue": "CAL-1", "body": "a"},
        "set_status": {"issue": "CAL-1", "status": "done"},
        "assign": {"issue": "CAL-1", "to": ""},
        "create_issue": {"title": "a"},
    }.items():
        assert "A service token may read" in await call_tool(client, name, expect_error=True, **arguments)


async def test_invalid_arguments_return_their_cause_and_store_nothing(team, issue):
    for name, arguments, expected_detail in [
        ("comment", {"issue": "CAL-1", "body": " "}, "body: must not be empty"),
        ("comment", {"issue": "CAL-2", "body": "a"}, "CAL-2"),
        ("set_status", {"issue": "CAL-1", "status": "unknown"}, "in_review"),
        ("create_issue", {"title": "a\x1b"}, "control characters"),
        ("search", {"text": "a" * 201}, "at most 200 characters"),
        ("read_comments", {"issue": "CAL-1", "cursor": "x"}, "cursor"),
    ]:
        assert expected_detail in await call_tool(team.owner, name, expect_error=True, **arguments)

    assert len(await team.owner.list_all(build_issue_path(issue, "/timeline"))) == 1
    assert len(await team.owner.list_all("/v1/issues")) == 1


async def test_run_tool_calls_are_masked_and_rate_limited(team, runtime, ada, issue):
    await team.owner.post_comment(issue, "@Ada go")
    client = team.create_run_client(await (await runtime.connect()).start_next_run())

    await call_tool(client, "comment", issue="CAL-1", body=f"Token: {client.token}")
    await call_tool(client, "create_issue", title="New", description=f"Token: {client.token}")

    *_, comment = await team.owner.list_all(build_issue_path(issue, "/comments"))
    for text in (comment["body"], (await team.owner.get("/v1/issues/CAL-2"))["description"]):
        assert text.startswith("Token: ") and client.token not in text

    async def send_burst():
        calls = (send_tool_call(client, "read_issue", issue="CAL-1") for _ in range(120))
        return [problem for status, problem in await asyncio.gather(*calls) if status == 429]

    assert "50 requests a second" in (await wait_until(send_burst))[0]["detail"]
