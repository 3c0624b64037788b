"""Every route of the API, called with each kind of token and with none."""

import json

import pytest

from callup_comments.app import create_app
from tests.integration.access.routes import ROUTES
from tests.integration.access.seeded_workspace import (
    AUTHENTICATED_ROUTES,
    PLACEHOLDER_PATTERN,
    seed_workspace,
)
from tests.support.team import create_team

pytestmark = pytest.mark.usefixtures("no_scans")


@pytest.fixture
async def workspace(team):
    return await seed_workspace(team)


async def test_route_table_lists_every_route(team):
    document = await team.create_client(None).get("/openapi.json")
    operations = {
        f"{method.upper()} {path}": operation
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }
    undocumented = {
        f"{method} {route.path}"
        for route in create_app().routes
        for method in getattr(route, "methods", None) or ()
        if route.path.startswith("/v1") or method not in ("GET", "HEAD")
    }

    assert operations.keys() | undocumented == ROUTES.keys()
    assert {
        name for name, operation in operations.items() if operation.get("security") == []
    } == ROUTES.keys() - AUTHENTICATED_ROUTES.keys()


async def test_owner_is_authorized_for_every_member_route(workspace):
    """Shows that the other tests' requests are valid, so that only their tokens cause the errors."""
    expected = {name: 403 if route.runtime else "allowed" for name, route in AUTHENTICATED_ROUTES.items()}
    assert await workspace.get_verdicts(workspace.team.owner.token, AUTHENTICATED_ROUTES) == expected


async def test_missing_or_invalid_token_is_rejected_on_every_route(workspace):
    before = await workspace.take_snapshot()
    invitation = await workspace.team.owner.post("/v1/invitations", {})

    assert await workspace.get_verdicts(None, ROUTES) == {
        name: 401 if name in AUTHENTICATED_ROUTES else 403 for name in ROUTES
    }
    for token in (workspace.ids["wrong_code"], invitation["code"], workspace.task["token"][:-9] + "A" * 9):
        assert set((await workspace.get_verdicts(token, AUTHENTICATED_ROUTES)).values()) <= {401, 403}

    await workspace.team.owner.delete(f"/v1/invitations/{invitation['id']}")
    assert await workspace.take_snapshot() == before


async def test_tokens_of_another_workspace_read_and_write_nothing(workspace, stack, stack_operator):
    before = await workspace.take_snapshot()
    async with create_team(stack, stack_operator) as other:
        runtime = await other.add_runtime()
        await other.owner.create_agent("Ada", runtime)
        await other.owner.post_comment(await other.owner.create_issue(), "@Ada go")

        for token, expected_statuses in (
            ((await runtime.start_next_run())["token"], {403, 404}),
            (other.owner.token, {404}),
        ):
            for name, route in AUTHENTICATED_ROUTES.items():
                status, text = await workspace.send_request(token, name)
                placeholders = set(
                    PLACEHOLDER_PATTERN.findall(json.dumps([name, route.body, route.query]))
                ) - {"tag"}
                requested_ids = {workspace.ids[placeholder] for placeholder in placeholders}
                assert not [
                    resource_id
                    for resource_id in workspace.ids.values()
                    if len(resource_id) > 30 and resource_id in text and resource_id not in requested_ids
                ], name
                if PLACEHOLDER_PATTERN.search(name):
                    assert status in expected_statuses, name
                elif placeholders:
                    assert 400 <= status < 500 or '"not_found"' in text, name

    assert await workspace.take_snapshot() == before


async def test_run_token_is_authorized_only_for_run_routes(workspace):
    expected = {name: "allowed" if route.run else 403 for name, route in AUTHENTICATED_ROUTES.items()}
    assert await workspace.get_verdicts(workspace.task["token"], AUTHENTICATED_ROUTES) == expected


async def test_runtime_token_is_authorized_only_for_runtime_routes(workspace):
    expected = {name: "allowed" if route.runtime else 403 for name, route in AUTHENTICATED_ROUTES.items()}
    assert await workspace.get_verdicts(workspace.runtime.token, AUTHENTICATED_ROUTES) == expected


async def test_service_token_is_authorized_only_for_service_routes(workspace, stack_operator):
    token = (await stack_operator.issue_service_token("Audit", workspace.team.id))["token"]
    # Each MCP tool checks its own scope, so the endpoint accepts every token that can call some tool.
    routes = {name: route for name, route in AUTHENTICATED_ROUTES.items() if name != "POST /mcp"}

    expected = {name: "allowed" if route.service else 403 for name, route in routes.items()}
    assert await workspace.get_verdicts(token, routes) == expected
