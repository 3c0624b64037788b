"""Who set a project's repository, and credentials in its address."""

import pytest

from tests.support.api import format_mention


@pytest.mark.parametrize("userinfo", ["bob:hunter2", "ghp_0123456789abcdefghij", "(hidden)"])
async def test_address_with_credentials_is_rejected_with_advice(userinfo, team):
    project = await team.owner.post("/v1/projects", {"name": "Shop"})
    body = {"name": "Blog", "repository": f"https://{userinfo}@git.example/blog.git"}

    for method, path in (("POST", "/v1/projects"), ("PATCH", f"/v1/projects/{project['id']}")):
        problem = await team.owner.expect_error(method, path, body)
        assert problem["status"] == 422 and "credential helper" in problem["detail"]
        assert userinfo not in problem["detail"]
    assert [project["repository"] for project in await team.owner.list_all("/v1/projects")] == [None]


async def test_task_reports_whether_the_runtime_owner_last_changed_the_address(team):
    runtime = await team.add_runtime()
    ada = await team.owner.create_agent("Ada", runtime)
    owner, bob = team.owner, await team.add_member("Bob")
    project = await owner.post("/v1/projects", {"name": "Shop", "repository": "/srv/shop"})
    path = f"/v1/projects/{project['id']}"

    async def get_owner_flag():
        await bob.post_comment(await bob.create_issue(project_id=project["id"]), format_mention(ada))
        return (await runtime.receive_frame("task"))["project"]["repository_set_by_runtime_owner"]

    await bob.patch(path, {"description": "The shop.", "repository": "/srv/shop"})
    assert await get_owner_flag() is True

    await bob.patch(path, {"repository": "~/diary"})
    await owner.patch(path, {"description": "The form sends every field.", "repository": "~/diary"})
    assert await get_owner_flag() is False
