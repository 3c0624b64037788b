"""Data that the release wrote is complete after the upgrade."""

from callup_chassis.mongo.data_format import FORMAT_VERSION
from callup_ops.migration_runner import discover_migrations
from tests.integration.migration.dataset import ATTACHMENT_CONTENT
from tests.integration.migration.released_scripts import PRINT_FORMAT
from tests.support.released import export_released_source, run_released_python


async def test_released_subprocess_imports_the_released_source():
    output = await run_released_python("-c", PRINT_FORMAT)

    assert output.startswith(f"1 {export_released_source()}")


def test_every_migration_is_recorded(upgraded):
    state = upgraded.get_database("operator").format.find_one({"_id": "format"})

    assert (state["version"], state["migrating"]) == (FORMAT_VERSION, False)
    assert state.get("completed_migrations", []) == [migration.name for migration in discover_migrations()]


async def test_upgraded_data_is_complete(upgraded):
    owner, data = upgraded.team.owner, upgraded.data

    assert {member["name"] for member in await data.bob.list_all("/v1/members")} >= {"Olive", "Bob", "Carol"}
    assert (await owner.get(f"/v1/issues/{data.issue['id']}"))["description"] == data.issue["description"]
    assert (await owner.get(f"/v1/comments/{data.reply['id']}"))["body"] == "Seen."
    assert await owner.get(f"/v1/attachments/{data.attachment['id']}") == ATTACHMENT_CONTENT
    steps = await owner.get(f"/v1/runs/{data.finished_run['id']}/steps")
    assert [step["text"] for step in steps["items"]] == ["Reading.", "Fixing."]
    assert len(await owner.list_all(f"/v1/chats/{data.chat['id']}/messages")) == 2
    assert (await owner.expect_error("GET", f"/v1/issues/{data.deleted_issue['id']}"))["status"] == 404
