"""A service token reads history, and has no other permission."""

import re

import pytest

from callup_chassis.errors import ConfigurationError
from callup_comments.operator import open_operator
from tests.deploy.programs import run_callup

READABLE_PATHS = {
    *("/v1/workspace", "/v1/members", "/v1/statuses", "/v1/projects", "/v1/projects/{project_id}"),
    *("/v1/issues", "/v1/issues/{issue}", "/v1/comments/{comment_id}", "/v1/triggers/{trigger_id}"),
    *(f"/v1/issues/{{issue}}/{part}" for part in ("comments", "timeline", "runs", "usage")),
    *("/v1/runs", "/v1/runs/{run_id}"),
}


@pytest.fixture(scope="module")
async def token_client(scenario):
    result = await run_callup("ops", "service-token", "create", "Reports", env=scenario.stack.env)
    return scenario.team.create_client(result.stdout.strip())


async def test_service_token_reads_history_and_is_forbidden_on_other_routes(scenario, token_client):
    project = await scenario.team.owner.post("/v1/projects", {"name": "Menu"})
    ids = {
        "issue": scenario.issue["id"],
        "comment_id": scenario.comment["id"],
        "trigger_id": scenario.comment["id"],
        "run_id": scenario.tasks[0]["run_id"],
        "project_id": project["id"],
    }
    statuses = {}
    for path, operations in (await scenario.team.owner.get("/openapi.json"))["paths"].items():
        for method, operation in operations.items():
            if operation.get("security") != []:
                request_path = re.sub(r"{(\w+)}", lambda name: ids.get(name[1], scenario.ada["id"]), path)
                statuses[method, path], _ = await token_client.send(method.upper(), request_path)

    assert {route: status for route, status in statuses.items() if status != 403} == {
        ("get", path): 200 for path in READABLE_PATHS
    }


async def test_service_token_reads_comments_and_runs_but_no_chat(scenario, token_client):
    path = f"/v1/issues/{scenario.issue['key']}/comments"
    comments, runs = await token_client.list_all(path), await token_client.list_all("/v1/runs")

    assert comments == await scenario.team.owner.list_all(path)
    assert {run["id"] for run in runs} == {task["run_id"] for task in scenario.tasks}
    for chat_path in (
        f"/v1/issues/{scenario.chat['id']}/comments",
        f"/v1/runs/{scenario.chat_task['run_id']}",
    ):
        assert (await token_client.expect_error("GET", chat_path))["status"] == 404


async def test_service_token_is_rejected_as_session_cookie(scenario, token_client):
    cookie = {"Cookie": f"callup_session={token_client.token}"}

    problem = await scenario.team.create_client(None).expect_error("GET", "/v1/issues", headers=cookie)

    assert problem["status"] == 401


async def test_revocation_applies_immediately(scenario):
    async with open_operator(scenario.stack.settings) as stack_operator:
        client = scenario.team.create_client((await stack_operator.issue_service_token("Audit"))["token"])
        await client.get("/v1/issues")
        with pytest.raises(ConfigurationError, match="already"):
            await stack_operator.issue_service_token(" audit")
        assert "Audit" in [token["name"] for token in await stack_operator.list_service_tokens()]

        await stack_operator.revoke_service_token("AUDIT")

    assert (await client.expect_error("GET", "/v1/issues"))["status"] == 401
