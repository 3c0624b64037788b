"""The MCP endpoint, on the real services."""

import base64
import json

import pytest

from tests.support.api import format_mention

ACCEPT = {"Accept": "application/json, text/event-stream"}


class McpClient:
    def __init__(self, client):
        self.client = client

    async def send_request(self, method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return await self.client.send("POST", "/mcp", body, headers=ACCEPT)

    async def call_tool(self, name, *, expect_error=False, **arguments):
        status, response = await self.send_request("tools/call", name=name, arguments=arguments)
        assert status == 200 and response["result"]["isError"] == expect_error, response
        return response["result"]["content"][0]

    async def call_json_tool(self, name, **arguments):
        return json.loads((await self.call_tool(name, **arguments))["text"])


@pytest.fixture
async def agent_run(team):
    """Ada's run for Mia, who may not run Olive's private agent."""
    runtime, mia = await team.add_runtime(), await team.add_member("Mia")
    ada = await team.owner.create_agent("Ada", runtime)
    await team.owner.create_agent("Bob Smith", runtime)
    await team.owner.create_agent("Private", runtime, access="only_me")
    project = await team.owner.post("/v1/projects", {"name": "Shop", "description": "Teapots"})
    issue = await mia.create_issue("The lid rattles", description="Since Monday", project_id=project["id"])
    await mia.post_comment(issue, f"{format_mention(ada)} look")
    task = await runtime.start_next_run()
    return McpClient(team.create_run_client(task)), issue, task, runtime


async def test_agent_reads_issue_comments_and_attachments(team, agent_run):
    tools, issue, *_ = agent_run
    files = {
        "a.txt": ("text/plain", "\ufeffcafé".encode()),
        "b.png": ("image/png", b"\x89PNG"),
        "c.bin": ("application/zip", b"\xff\xfe\xfd"),
    }
    path = f"/v1/issues/{issue['id']}/attachments"
    text, image, other = [
        (await team.owner.post(path, data=data, headers={"Content-Type": kind}, name=name))["id"]
        for name, (kind, data) in files.items()
    ]
    await team.owner.post_comment(issue, "/note See these", attachment_ids=[text, image, other])

    issue_result = await tools.call_json_tool("read_issue", issue=f" {issue['key'].lower()} ")
    assert (issue_result["description"], issue_result["project"]["description"]) == (
        "Since Monday",
        "Teapots",
    )
    newest, _ = (await tools.call_json_tool("read_comments", issue=issue["key"]))["comments"]
    assert [attachment["name"] for attachment in newest["attachments"]] == list(files)
    assert (await tools.call_tool("read_attachment", id=text))["text"] == "café"
    assert base64.b64decode((await tools.call_tool("read_attachment", id=image))["data"]) == b"\x89PNG"
    assert "3 bytes" in (await tools.call_tool("read_attachment", id=other, expect_error=True))["text"]


async def test_agent_mentions_creates_and_assigns_with_requesters_access(team, agent_run):
    tools, issue, _, runtime = agent_run
    [bob] = (await tools.call_json_tool("search", text="bob"))["names"]
    comment = await tools.call_json_tool("comment", issue=issue["key"], body=f"{bob['mention']} please help")
    assert comment["sent_to"][0].startswith("Bob Smith: ")
    await runtime.receive_frame("task")

    created_issue = await tools.call_json_tool(
        "create_issue", title="Oil the lid", assignee="@bob  smith", beside=issue["key"]
    )
    assert (await runtime.receive_frame("task"))["project"]["name"] == "Shop"
    assert "assignee" not in await tools.call_json_tool("assign", issue=created_issue["key"], to="")
    assert (await tools.call_json_tool("assign", issue=created_issue["key"], to=bob["mention"]))["assignee"][
        "name"
    ] == "Bob Smith"
    assert (
        "Nobody is named"
        in (await tools.call_tool("assign", issue=created_issue["key"], to="Private", expect_error=True))[
            "text"
        ]
    )
    assert (await tools.call_json_tool("set_status", issue=created_issue["key"], status="blocked"))[
        "status"
    ] == "blocked"


async def test_issue_key_cannot_traverse_paths(agent_run):
    tools, *_ = agent_run
    for key in ("../members", "..", "x?y#z", ""):
        await tools.call_tool("read_issue", issue=key, expect_error=True)


async def test_tools_require_valid_run_token(team, agent_run):
    tools, _, task, runtime = agent_run
    assert len((await tools.send_request("tools/list"))[1]["result"]["tools"]) == 8
    await runtime.finish_run(task)
    for client in (tools.client, team.create_client(None), team.create_client("wrong")):
        status, problem = await McpClient(client).send_request("tools/list")
        assert status == problem["status"] == 401
