"""Projects that the release stored."""

import json

from tests.integration.migration.dataset import REPOSITORY_PASSWORD
from tests.support.api import format_mention


async def test_stored_password_is_hidden_kept_and_sent_only_to_the_runtime(upgraded):
    team, stored = upgraded.team, upgraded.data.project_with_password
    owner, path = team.owner, f"/v1/projects/{stored['id']}"
    hidden = (await owner.get(path))["repository"]

    updated = await owner.patch(path, {"repository": hidden})
    problem = await owner.expect_error(
        "PATCH", path, {"repository": hidden.replace("git.example", "a.example")}
    )

    assert problem["status"] == 422
    assert updated["repository"] == hidden == "https://(hidden)@git.example/blog.git"
    assert REPOSITORY_PASSWORD not in json.dumps(await owner.list_all("/v1/projects"))
    runtime = await team.add_runtime()
    agent = await owner.create_agent("Blogger", runtime)
    await owner.post_comment(
        await owner.create_issue("Write a post", project_id=stored["id"]), format_mention(agent)
    )
    task = await runtime.start_next_run()
    project = task["project"]
    assert project["repository"] == stored["repository"]
    assert project["repository_set_by_runtime_owner"] is False
    assert (await team.create_run_client(task).get(path))["repository"] == hidden
    # The released daemon quotes the address in its failure message.
    run = await runtime.finish_run(
        task, "failed", reason="repository", message=f"No {project['repository']}."
    )
    assert run["message"] == f"No {hidden}."
