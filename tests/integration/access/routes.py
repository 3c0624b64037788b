"""Who may call each route. A new route needs one line here: `test_contract.py` fails until it has one.

Each entry is a request that the workspace's owner may send. `{name}`, in the path or the body, is the id that
`seed_workspace` stores under that name. The owner's requests run in this order, so deletions come last.
"""

from typing import NamedTuple

AGENT_REF = {"type": "agent", "id": "{agent_id}"}
ASSIGNMENT = {"assignee": AGENT_REF}
BATCH_UPDATE = {"issue_ids": ["{issue}"], "change": {"priority": "high"}}
PASSWORD = "a long password"
DELIVERY_PATH = "/v1/triggers/{trigger_id}/deliveries/{agent_id}"


class Route(NamedTuple):
    body: object = None
    run: bool = False
    """A run's token may call it."""
    service: bool = False
    """A service token may call it."""
    runtime: bool = False
    """Only a runtime's token may call it."""
    anonymous: bool = False
    """It takes no token, but a secret in the body. In `body`, that secret is invalid."""
    query: dict[str, str] = {}


ROUTES = {
    "GET /v1/me": Route(),
    "PATCH /v1/me": Route({"reply_preference": "steer"}),
    "GET /v1/me/password": Route(),
    "GET /v1/workspace": Route(service=True),
    "PATCH /v1/workspace": Route({"max_hops": 40}),
    "GET /v1/members": Route(service=True),
    "POST /v1/members": Route({"code": "{wrong_code}", "name": "Eve"}, anonymous=True),
    "PATCH /v1/members/{member_id}": Route({"role": "admin"}),
    "GET /v1/invitations": Route(),
    "POST /v1/invitations": Route({}),
    "GET /v1/tokens": Route(),
    "POST /v1/tokens": Route({}),
    "GET /v1/sessions": Route(),
    "POST /v1/sessions": Route({"name": "{wrong_name}", "password": PASSWORD}, anonymous=True),
    "POST /v1/sessions/link": Route({"code": "{wrong_code}"}, anonymous=True),
    "POST /v1/sessions/bind": Route(anonymous=True),
    "POST /v1/sessions/join": Route(
        {"code": "{wrong_code}", "name": "Eve", "password": PASSWORD}, anonymous=True
    ),
    "POST /v1/sign-in-links": Route(),
    "GET /v1/runtimes": Route(),
    "POST /v1/runtimes": Route({"name": "desk"}),
    "GET /v1/runtimes/self": Route(runtime=True),
    "POST /v1/runtimes/self/outputs": Route("text", runtime=True, query={"run_id": "{run_id}"}),
    "GET /v1/runtimes/self/erasures": Route(runtime=True),
    "POST /v1/runtimes/self/erasures/acknowledge": Route({"ids": []}, runtime=True),
    "GET /v1/runtimes/{runtime_id}": Route(),
    "PUT /v1/runtimes/{runtime_id}/registration": Route(),
    "PATCH /v1/runtimes/{runtime_id}": Route({"name": "renamed"}),
    "GET /v1/agents": Route(),
    "POST /v1/agents": Route({"name": "New{tag}", "runtime_id": "{runtime_id}"}),
    "GET /v1/agents/{agent_id}": Route(),
    "PATCH /v1/agents/{agent_id}": Route({"instructions": "Be brief."}),
    "GET /v1/names": Route(run=True),
    "GET /v1/squads": Route(),
    "POST /v1/squads": Route({"name": "New squad{tag}", "leader_id": "{agent_id}"}),
    "GET /v1/squads/{squad_id}": Route(),
    "PATCH /v1/squads/{squad_id}": Route({"instructions": "Split it."}),
    "GET /v1/projects": Route(run=True, service=True),
    "POST /v1/projects": Route({"name": "New{tag}"}),
    "GET /v1/projects/{project_id}": Route(run=True, service=True),
    "PATCH /v1/projects/{project_id}": Route({"description": "Changed"}),
    "GET /v1/statuses": Route(run=True, service=True),
    "POST /v1/statuses": Route({"name": "New{tag}", "category": "todo"}),
    "PATCH /v1/statuses/{status_id}": Route({"name": "Renamed{tag}"}),
    "GET /v1/issues": Route(run=True, service=True),
    "POST /v1/issues": Route({"title": "New", "project_id": "{project_id}"}, run=True),
    "POST /v1/issues/preview": Route({"title": "New", "project_id": "{project_id}"}),
    "POST /v1/issues/batch": Route(BATCH_UPDATE),
    "POST /v1/issues/batch/preview": Route(BATCH_UPDATE),
    "GET /v1/issues/{issue}": Route(run=True, service=True),
    "PATCH /v1/issues/{issue}": Route(ASSIGNMENT, run=True),
    "POST /v1/issues/{issue}/preview": Route(ASSIGNMENT),
    "POST /v1/issues/{issue}/start": Route(),
    "POST /v1/issues/{issue}/start/preview": Route(),
    "GET /v1/issues/{issue}/comments": Route(run=True, service=True),
    "POST /v1/issues/{issue}/comments": Route({"body": "/note hello"}, run=True),
    "POST /v1/issues/{issue}/comments/preview": Route({"body": "hello"}, run=True),
    "GET /v1/issues/{issue}/timeline": Route(run=True, service=True),
    "GET /v1/issues/{issue}/runs": Route(service=True),
    "GET /v1/issues/{issue}/usage": Route(service=True),
    "POST /v1/issues/{issue}/attachments": Route("text", query={"name": "a.txt"}),
    "GET /v1/attachments/{attachment_id}": Route(run=True),
    "GET /v1/comments/{comment_id}": Route(run=True, service=True),
    "PATCH /v1/comments/{comment_id}": Route({"body": "@Ada{tag} changed"}),
    "GET /v1/triggers/{trigger_id}": Route(run=True, service=True),
    "GET /v1/triggers/{trigger_id}/explanation": Route(run=True),
    f"POST {DELIVERY_PATH}/retry": Route({}),
    f"POST {DELIVERY_PATH}/resume": Route(),
    f"POST {DELIVERY_PATH}/drop": Route(),
    "GET /v1/held": Route(),
    "GET /v1/quick-actions": Route(),
    "POST /v1/quick-actions": Route({"name": "New{tag}", "body": "Go", "target": AGENT_REF}),
    "PATCH /v1/quick-actions/{action_id}": Route({"name": "Renamed{tag}"}),
    "POST /v1/issues/{issue}/quick-actions/{action_id}": Route({}),
    "POST /v1/issues/{issue}/quick-actions/{action_id}/preview": Route({}),
    "GET /v1/chats": Route(),
    "POST /v1/chats": Route({"agent_id": "{agent_id}"}),
    "GET /v1/chats/{chat_id}": Route(),
    "GET /v1/chats/{chat_id}/messages": Route(),
    "POST /v1/chats/{chat_id}/messages": Route({"body": "hello"}),
    "POST /v1/chats/{chat_id}/messages/{message_id}/steer": Route(),
    "GET /v1/inbox": Route(),
    "POST /v1/inbox/mark": Route({}),
    "GET /v1/stream": Route(query={"issue_id": "{issue}"}),
    "POST /mcp": Route({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, run=True),
    "GET /v1/runs": Route(service=True),
    "GET /v1/runs/{run_id}": Route(service=True),
    "GET /v1/runs/{run_id}/steps": Route(),
    "GET /v1/runs/{run_id}/comments": Route(run=True),
    "POST /v1/runs/{run_id}/approvals/{approval_id}": Route({"decision": "deny"}),
    "POST /v1/runs/{run_id}/stop": Route(),
    "POST /v1/runs/{run_id}/retry": Route(),
    "DELETE /v1/chats/{chat_id}": Route(),
    "DELETE /v1/quick-actions/{action_id}": Route(),
    "DELETE /v1/comments/{comment_id}": Route(),
    "DELETE /v1/issues/{issue}": Route(),
    "DELETE /v1/statuses/{status_id}": Route(),
    "DELETE /v1/projects/{project_id}": Route(),
    "DELETE /v1/runtimes/{runtime_id}": Route(),
    "DELETE /v1/invitations/{invitation_id}": Route(),
    "DELETE /v1/tokens/{token_id}": Route(),
    "DELETE /v1/sessions/{session_id}": Route(),
    "DELETE /v1/members/{member_id}": Route(),
    "PUT /v1/me/password": Route({"password": PASSWORD}),
}
