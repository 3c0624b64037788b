"""A workspace in which every request of `routes.py` is valid."""

import json
import re
import secrets
from typing import NamedTuple

from callup_chassis.auth.tokens import generate_secret
from tests.integration.access.routes import ROUTES
from tests.support.api import FakeRuntime
from tests.support.factories import build_actor_ref, build_issue_path, create_squad
from tests.support.team import Team
from tests.support.waiting import wait_until

HEADERS = {"X-Callup-CSRF": "1", "Accept": "application/json, text/event-stream"}
PLACEHOLDER_PATTERN = re.compile(r"\{([a-z_]+)\}")
AUTHENTICATED_ROUTES = {name: route for name, route in ROUTES.items() if not route.anonymous}


class SeededWorkspace(NamedTuple):
    team: Team
    runtime: FakeRuntime
    task: dict
    ids: dict[str, str]

    async def send_request(self, token, name):
        """Return the status and the body of the response to the route `name`. A stream is not read."""
        route = ROUTES[name]
        request = PLACEHOLDER_PATTERN.sub(
            lambda match: self.ids[match[1]], json.dumps([*name.split(), route.body, route.query])
        )
        method, path, body, query = json.loads(request)
        headers = HEADERS | ({"Authorization": f"Bearer {token}"} if token else {})

        async def send_once():
            url = self.team.url + path
            async with self.team.http.request(
                method, url, json=body, params=query, headers=headers
            ) as response:
                return response.status, "" if path == "/v1/stream" and response.ok else await response.text()

        return await wait_until(send_once, lambda response: response[0] != 429)

    async def get_verdicts(self, token, routes):
        """409 counts as allowed: the caller was authorized, and the resource was in the wrong state."""
        statuses = {name: (await self.send_request(token, name))[0] for name in routes}
        return {
            name: "allowed" if status < 300 or status == 409 else status for name, status in statuses.items()
        }

    async def take_snapshot(self):
        read_routes = [name for name, route in ROUTES.items() if name.startswith("GET") and not route.runtime]
        return [await self.send_request(self.team.owner.token, name) for name in read_routes]


async def seed_workspace(team, tag=""):
    """Create one resource for each path parameter. `tag` is the suffix of each unique name."""
    owner, runtime = team.owner, await team.add_runtime()
    ada, issue = await owner.create_agent(f"Ada{tag}", runtime), await owner.create_issue()
    comment = await owner.post_comment(issue, f"@Ada{tag} go")
    task = await runtime.start_next_run()
    await runtime.send(
        "approval_request", run_id=task["run_id"], approval={"id": "a1", "tool": "Bash", "detail": "ls"}
    )
    await owner.wait_for_run(task["run_id"], needs_approval=True)
    link = await owner.post("/v1/sign-in-links")
    chat = await owner.post("/v1/chats", {"agent_id": ada["id"]})
    message = await owner.post(f"/v1/chats/{chat['id']}/messages", {"body": "hello"})
    await runtime.finish_run(await runtime.start_next_run())
    await owner.wait_for_delivery(message, state="delivered")
    records = {
        "chat_id": chat,
        "message_id": message,
        "action_id": await owner.post(
            "/v1/quick-actions", {"name": f"Go{tag}", "body": "Go", "target": build_actor_ref(ada)}
        ),
        "issue": issue,
        "agent_id": ada,
        "comment_id": comment,
        "trigger_id": comment,
        "squad_id": await create_squad(owner, f"Core{tag}", ada),
        "project_id": await owner.post("/v1/projects", {"name": f"Site{tag}"}),
        "status_id": await owner.post("/v1/statuses", {"name": f"QA{tag}", "category": "in_review"}),
        "invitation_id": await owner.post("/v1/invitations", {}),
        "token_id": await owner.post("/v1/tokens", {}),
        "session_id": await owner.post("/v1/sessions/link", {"code": link["code"]}, headers=HEADERS),
        "attachment_id": await owner.post(
            build_issue_path(issue, "/attachments"), data=b"text", name="a.txt"
        ),
    }
    ids = {name: record["id"] for name, record in records.items()}
    ids |= {
        "member_id": (await team.add_member(f"Bob{tag}")).id,
        "runtime_id": runtime.id,
        "run_id": task["run_id"],
    }
    ids |= {"approval_id": "a1", "wrong_code": generate_secret(team.id), "wrong_name": secrets.token_hex(8)}
    return SeededWorkspace(team, runtime, task, ids | {"tag": tag})
