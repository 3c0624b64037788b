"""The data set that the released services write through their API. Records are the API's JSON responses."""

from types import SimpleNamespace

from tests.support.api import FakeRuntime
from tests.support.steps import send_steps
from tests.support.waiting import wait_until

PASSWORD = "correct horse battery"
ENVIRONMENT_SECRET = "deploy-token-4f9a1c77"
MCP_HEADER_SECRET = "Bearer mcp-header-8d2e5b10"
MCP_VARIABLE_SECRET = "mcp-variable-63c0aa41"
MCP_URL_PASSWORD = "mcp-url-password-5d17"
MCP_ARGUMENT_SECRET = "mcp-argument-72fe09c3"
REPOSITORY_PASSWORD = "repository-password-19be"
DELETED_TEXT = "text-of-the-deleted-issue"
ATTACHMENT_CONTENT = b"attachment " * 30_000


async def write_dataset(team):
    data = SimpleNamespace()
    await _write_members(team, data)
    await _write_agents(team, data)
    await _write_threads(team, data)
    await _write_inline_credentials(team, data)
    await _write_runs(team, data)
    return data


async def _write_members(team, data):
    owner = team.owner
    data.bob, data.carol = await team.add_member("Bob"), await team.add_member("Carol", "admin")
    data.invitation = await owner.post("/v1/invitations", {})
    data.token = await owner.post("/v1/tokens", {"name": "script"})
    data.revoked_token = await owner.post("/v1/tokens", {"name": "revoked"})
    await owner.delete(f"/v1/tokens/{data.revoked_token['id']}")
    await data.bob.request("PUT", "/v1/me/password", {"password": PASSWORD})
    credentials = {"name": "Bob", "password": PASSWORD}
    async with team.http.post(
        f"{team.url}/v1/sessions", json=credentials, headers={"X-Callup-CSRF": "1"}
    ) as response:
        data.session = await response.json()
        [(data.session_cookie_name, cookie)] = response.cookies.items()
        data.session_secret = cookie.value
    data.sign_in_link = await data.bob.post("/v1/sign-in-links")
    data.computer_token = await data.carol.post("/v1/tokens", {"name": "My computer"})
    computer = team.create_client(data.computer_token["token"])
    data.computer_runtime = await computer.post("/v1/runtimes", {"name": "desktop"})


async def _write_agents(team, data):
    owner = team.owner
    data.runtime = await team.add_runtime(shared=True)
    data.offline_runtime = FakeRuntime(owner, await owner.post("/v1/runtimes", {"name": "offline"}))
    team.runtimes.append(data.offline_runtime)
    data.ada = await owner.create_agent(
        "Ada",
        data.runtime,
        environment={"DEPLOY_TOKEN": ENVIRONMENT_SECRET},
        mcp_servers=[
            {"name": "remote", "url": "https://mcp.example", "headers": {"Authorization": MCP_HEADER_SECRET}},
            {"name": "local", "command": "mcp-server", "env": {"API_KEY": MCP_VARIABLE_SECRET}},
        ],
        skills=[{"name": "review", "content": "Review the diff."}],
    )
    data.grace = await owner.create_agent("Grace", data.offline_runtime)
    data.bobs_agent = await data.bob.create_agent("Linus", data.runtime, access="only_me")
    data.project = await owner.post(
        "/v1/projects", {"name": "Shop", "repository": "git@git.example:shop.git"}
    )
    repository = f"https://deploy:{REPOSITORY_PASSWORD}@git.example/blog.git"
    data.project_with_password = await data.bob.post(
        "/v1/projects", {"name": "Blog", "repository": repository}
    )
    members = [{"type": "agent", "id": data.grace["id"]}]
    data.squad = await owner.post(
        "/v1/squads", {"name": "Core", "leader_id": data.ada["id"], "members": members}
    )
    data.status = await owner.post("/v1/statuses", {"name": "Icebox", "category": "backlog"})
    target = {"type": "agent", "id": data.ada["id"]}
    data.quick_action = await owner.post(
        "/v1/quick-actions", {"name": "Review", "body": "Review this.", "target": target, "shared": True}
    )


async def _write_threads(team, data):
    owner = team.owner
    data.issue = await owner.create_issue(
        "Checkout fails", description="Größe 数", project_id=data.project["id"]
    )
    data.attachment = await _upload_attachment(owner, data.issue)
    data.thread = await owner.post_comment(
        data.issue, "@Bob see the log", attachment_ids=[data.attachment["id"]]
    )
    data.reply = await data.bob.post_comment(data.issue, "Seen.", parent_id=data.thread["id"])
    data.deleted_comment = await data.bob.post_comment(data.issue, "A comment to delete.")
    await data.bob.delete(f"/v1/comments/{data.deleted_comment['id']}")


async def _write_inline_credentials(team, data):
    """MCP credentials in an agent, a stored idempotent response, an approval and a run's message."""
    owner, runtime, url = team.owner, data.runtime, f"https://bot:{MCP_URL_PASSWORD}@mcp.example/mcp"
    servers = [
        {"name": "remote", "url": url, "headers": {"Authorization": MCP_HEADER_SECRET}},
        {"name": "local", "command": "mcp-server", "args": ["--token", MCP_ARGUMENT_SECRET]},
    ]
    data.edsger_request = {"name": "Edsger", "runtime_id": runtime.id, "mcp_servers": servers}
    data.edsger = await owner.post("/v1/agents", data.edsger_request, headers={"Idempotency-Key": "edsger"})
    await owner.post_comment(await owner.create_issue("Has a denied run"), "@Edsger go")
    task = await runtime.start_next_run()
    approval = {"id": "approval", "tool": "Mcp", "detail": f"remote: {url}"}
    await runtime.send("approval_request", run_id=task["run_id"], approval=approval)
    data.denied_run = await runtime.finish_run(task, "failed", reason="denied", message=f"Mcp: remote: {url}")


async def _write_runs(team, data):
    owner, runtime = team.owner, data.runtime

    data.finished_issue = await owner.create_issue("Has a finished run")
    await owner.post_comment(data.finished_issue, "@Ada fix it")
    data.finished_task = await runtime.start_next_run()
    await _store_steps(owner, runtime, data.finished_task, "Reading.", "Fixing.")
    data.finished_run = await runtime.finish_run(data.finished_task, output="Fixed.")

    data.chat = await owner.post("/v1/chats", {"agent_id": data.ada["id"]})
    await owner.post(f"/v1/chats/{data.chat['id']}/messages", {"body": "A private question."}, wait=True)
    data.chat_run = await runtime.finish_run(await runtime.start_next_run(), output="A private answer.")

    data.deleted_issue = await owner.create_issue(DELETED_TEXT, description=DELETED_TEXT)
    data.deleted_attachment = await _upload_attachment(owner, data.deleted_issue)
    await owner.post_comment(
        data.deleted_issue, f"@Ada {DELETED_TEXT}", attachment_ids=[data.deleted_attachment["id"]]
    )
    task = await runtime.start_next_run()
    await _store_steps(owner, runtime, task, DELETED_TEXT)
    data.deleted_run = await runtime.finish_run(task, "failed", message=DELETED_TEXT)
    await owner.delete(f"/v1/issues/{data.deleted_issue['id']}")

    data.waiting_issue = await owner.create_issue("Has a waiting run")
    data.waiting_comment = await owner.post_comment(data.waiting_issue, "@Grace when you are back")
    [data.waiting_run] = await wait_until(
        lambda: owner.list_all(f"/v1/issues/{data.waiting_issue['id']}/runs")
    )
    await runtime.disconnect()
    await runtime.wait_for_presence(online=False)


async def _upload_attachment(client, issue):
    return await client.post(f"/v1/issues/{issue['id']}/attachments", data=ATTACHMENT_CONTENT, name="log.txt")


async def _store_steps(client, runtime, task, *texts):
    await send_steps(runtime, task, *texts)
    path = f"/v1/runs/{task['run_id']}/steps"
    await wait_until(lambda: client.get(path), lambda page: len(page["items"]) == len(texts))
