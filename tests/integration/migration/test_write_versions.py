"""Quick actions gain a version, and references that a race left dangling are repaired."""

from callup_ops.migrations import m031_dangling_references
from tests.support.factories import build_actor_ref, build_issue_path, create_squad
from tests.support.waiting import wait_until


async def test_released_quick_action_can_be_changed(upgraded):
    path = f"/v1/quick-actions/{upgraded.data.quick_action['id']}"

    assert (await upgraded.team.owner.patch(path, {"body": "Review again."}))["body"] == "Review again."


async def test_deleted_status_and_archived_squad_are_replaced(team, stack_operator):
    leader = await team.owner.create_agent("Ada")
    squad = await create_squad(team.owner, "Core", leader)
    status = await team.owner.post("/v1/statuses", {"name": "Icebox", "category": "backlog"})
    issue = await team.owner.create_issue(status="backlog")
    await team.owner.delete(f"/v1/statuses/{status['id']}")
    await team.owner.patch(f"/v1/squads/{squad['id']}", {"archived": True})
    await wait_until(
        lambda: stack_operator.db.jobs.find({"state.squad_id": squad["id"]}), lambda jobs: not jobs
    )
    dangling = {"status_id": status["id"], "assignee": build_actor_ref(squad, "squad")}
    await stack_operator.db.issues.update({"_id": issue["id"]}, {"$set": dangling})

    for _ in range(2):
        await m031_dangling_references.migrate(stack_operator.service)

    repaired = await wait_until(
        lambda: team.owner.get(build_issue_path(issue)),
        lambda issue_response: issue_response["assignee"]["id"] == leader["id"],
    )
    assert repaired["status"] == "backlog"
