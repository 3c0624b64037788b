"""Concurrent writes, on one replica and on two, have the result of some serial order."""

import asyncio

import pytest

from callup_chassis.errors import TransientError
from tests.support.factories import build_actor_ref, build_issue_path, create_squad
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("no_scans")


@pytest.fixture
async def action_path(team, ada):
    action = await team.owner.post(
        "/v1/quick-actions", {"name": "Old", "body": "Old", "target": build_actor_ref(ada)}
    )
    return f"/v1/quick-actions/{action['id']}"


@pytest.fixture
async def status_path(team):
    status = await team.owner.post("/v1/statuses", {"name": "QA", "category": "todo"})
    return f"/v1/statuses/{status['id']}"


async def test_concurrent_patches_of_a_quick_action_on_one_replica_all_apply(team, action_path):
    for index in range(5):
        changes = [{"name": f"Name {index}"}, {"body": f"Body {index}"}, {"shared": index % 2 == 0}]
        await asyncio.gather(*(team.owner.patch(action_path, change) for change in changes))

        [action] = await team.owner.list_all("/v1/quick-actions")
        assert all(change.items() <= action.items() for change in changes)


async def test_concurrent_patches_of_a_quick_action_on_two_replicas_both_apply(team, replica, action_path):
    replica.interleave_once(lambda: team.owner.patch(action_path, {"body": "New"}))

    await replica.send_request(team.owner, "PATCH", action_path, {"name": "New"})

    [action] = await team.owner.list_all("/v1/quick-actions")
    assert (action["name"], action["body"]) == ("New", "New")


async def test_patch_does_not_restore_a_concurrently_deleted_quick_action(team, replica, action_path):
    replica.interleave_once(lambda: team.owner.delete(action_path))

    response = await replica.send_request(team.owner, "PATCH", action_path, {"name": "New"})

    assert response.status_code == 404
    assert await team.owner.list_all("/v1/quick-actions") == []


async def test_admin_cannot_delete_a_quick_action_that_was_concurrently_unshared(team, replica, action_path):
    admin = await team.add_member("Bob", "admin")
    await team.owner.patch(action_path, {"shared": True})
    replica.interleave_once(lambda: team.owner.patch(action_path, {"shared": False}))

    assert (await replica.send_request(admin, "DELETE", action_path)).status_code == 404
    assert len(await team.owner.list_all("/v1/quick-actions")) == 1


async def test_status_is_not_deleted_while_it_is_being_assigned(team, replica, issue, status_path):
    replica.interleave_once(lambda: team.owner.patch(build_issue_path(issue), {"status": "QA"}))

    response = await replica.send_request(team.owner, "DELETE", status_path)

    assert (response.status_code, response.json()["code"]) == (409, "in_use")


@pytest.mark.parametrize("operation", ["create", "update", "batch"])
async def test_status_is_not_assigned_while_it_is_being_deleted(team, replica, issue, status_path, operation):
    request = {
        "create": ("POST", "/v1/issues", {"title": "New", "status": "QA"}),
        "update": ("PATCH", build_issue_path(issue), {"status": "QA"}),
        "batch": ("POST", "/v1/issues/batch", {"issue_ids": [issue["id"]], "change": {"status": "QA"}}),
    }[operation]
    replica.interleave_once(lambda: team.owner.delete(status_path))

    response = await replica.send_request(team.owner, *request)

    assert "There is no status 'QA'" in response.text
    assert [issue["status"] for issue in await team.owner.list_all("/v1/issues")] == ["todo"]


@pytest.mark.parametrize("kind", ["squad", "agent"])
async def test_concurrently_archived_assignee_is_refused(team, replica, issue, ada, kind):
    assignee = await create_squad(team.owner, "Core", ada) if kind == "squad" else ada
    replica.interleave_once(lambda: team.owner.patch(f"/v1/{kind}s/{assignee['id']}", {"archived": True}))

    response = await replica.send_request(
        team.owner, "PATCH", build_issue_path(issue), {"assignee": build_actor_ref(assignee, kind)}
    )

    assert (response.status_code, response.json()["code"]) == (409, "archived")


async def test_concurrently_removed_member_is_not_assigned(team, replica, issue):
    bob = await team.add_member("Bob")
    replica.interleave_once(lambda: team.owner.delete(f"/v1/members/{bob.id}"))

    response = await replica.send_request(
        team.owner, "PATCH", build_issue_path(issue), {"assignee": {"type": "member", "id": bob.id}}
    )

    assert "There is no member" in response.json()["detail"]


async def test_concurrently_deleted_project_is_refused(team, replica, issue):
    project = await team.owner.post("/v1/projects", {"name": "Shop"})
    replica.interleave_once(lambda: team.owner.delete(f"/v1/projects/{project['id']}"))

    response = await replica.send_request(
        team.owner, "PATCH", build_issue_path(issue), {"project_id": project["id"]}
    )

    assert "There is no project" in response.json()["detail"]


async def test_upload_to_a_concurrently_deleted_issue_stores_nothing(team, replica, issue):
    replica.interleave_once(lambda: team.owner.delete(build_issue_path(issue)))

    response = await replica.send_request(
        team.owner, "POST", build_issue_path(issue, "/attachments?name=log.txt"), content=b"text"
    )

    assert response.status_code == 404
    assert await replica.db.attachments.find({"issue_id": issue["id"]}) == []


async def test_comment_does_not_reference_a_concurrently_deleted_attachment(team, replica, issue):
    attachment = await team.owner.post(build_issue_path(issue, "/attachments"), data=b"text", name="log.txt")
    draft = {"body": "See the log.", "attachment_ids": [attachment["id"]]}
    first_comment = await team.owner.post(build_issue_path(issue, "/comments"), draft)

    async def delete_first_comment():
        await team.owner.delete(f"/v1/comments/{first_comment['id']}")
        await wait_until(
            lambda: replica.db.attachments.find_by_ids([attachment["id"]]), lambda rows: not rows
        )

    replica.interleave_once(delete_first_comment)

    assert (
        await replica.send_request(team.owner, "POST", build_issue_path(issue, "/comments"), draft)
    ).status_code == 422


async def test_job_reassigns_a_squads_issues_when_the_archiving_replica_fails(team, replica, ada):
    squad = await create_squad(team.owner, "Core", ada)
    await asyncio.gather(
        *(team.owner.create_issue(assignee=build_actor_ref(squad, "squad"), start=False) for _ in range(40))
    )

    async def fail_after_first_commit(_transaction):
        if replica.outbox.committed:
            raise TransientError("the replica lost its connection to MongoDB")

    replica.outbox.before_commit = fail_after_first_commit
    await replica.send_request(team.owner, "PATCH", f"/v1/squads/{squad['id']}", {"archived": True})

    assert len(replica.outbox.committed) == 1
    await wait_until(
        lambda: team.owner.list_all("/v1/issues", assignee_id=ada["id"]), lambda issues: len(issues) == 40
    )
