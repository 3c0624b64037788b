"""Triggers that Kafka loses are published again from MongoDB, without an operator."""

from callup_ops.pipeline_admin import PipelineAdmin
from tests.integration.faults.topics import truncate_topics
from tests.support.waiting import wait_until


async def test_lost_triggers_are_reported_and_repaired(stack, stack_operator, team):
    """The cases share one outage of the router, which takes seconds."""
    owner, service, admin = team.owner, stack_operator.service, PipelineAdmin(stack_operator.service)
    outbox, runtime = service.mongo.get_collection("comments", "outbox"), await team.add_runtime()
    ada = await owner.create_agent("Ada", runtime, max_concurrent_runs=20)
    assignee = {"type": "agent", "id": ada["id"]}
    names = ("in_outbox", "expired", "edited", "deleted", "unticked", "assigned", "not_started")
    issues = {name: await owner.create_issue(name) for name in names}

    async def post_comment(name, body, **fields):
        return await owner.post(f"/v1/issues/{issues[name]['id']}/comments", {"body": body, **fields})

    async def wait_until_published():
        await wait_until(lambda: outbox.find({"unsent": True}), lambda rows: not rows)

    await stack.stop("router")
    try:
        await post_comment("expired", "@Ada expired")
        edited = await post_comment("edited", "@Ada before the edit")
        await owner.patch(f"/v1/comments/{edited['id']}", {"body": "@Ada after the edit"})
        deleted = await post_comment("deleted", "@Ada deleted")
        await owner.delete(f"/v1/comments/{deleted['id']}")
        unticked = await post_comment("unticked", "@Ada unticked", delivery={ada["id"]: "skip"})
        await owner.patch(f"/v1/issues/{issues['assigned']['id']}", {"assignee": assignee, "status": "todo"})
        change = {"assignee": assignee, "status": "todo", "start": False}
        await owner.patch(f"/v1/issues/{issues['not_started']['id']}", change)
        await wait_until_published()
        await outbox.delete({"sent_at": {"$type": "date"}})
        await post_comment("in_outbox", "@Ada in the outbox")
        await wait_until_published()
        await truncate_topics(service, "triggers")

        gaps = await wait_until(admin.list_trigger_gaps)
        assert {gap.issue_id for gap in gaps} <= {issue["id"] for issue in issues.values()}
        await post_comment("deleted", "@Ada after the deletion")
    finally:
        await stack.start("router")

    await wait_until(lambda: len(runtime.get_frames("task")) >= 5)
    assert (await owner.wait_for_delivery(unticked, state="skipped"))["reason"] == "unticked"
    cursors = service.mongo.get_collection("router", "cursors")
    await wait_until(lambda: cursors.find_one({"_id": issues["not_started"]["id"], "number": 1}))
    await wait_until(admin.list_trigger_gaps, lambda gaps: not gaps)
    await runtime.wait_for_pending_frames()
    texts = {
        task["issue"]["title"]: [comment["body"].split(") ")[-1] for comment in task["comments"]]
        for task in runtime.get_frames("task")
    }
    assert texts == {
        "in_outbox": ["in the outbox"],
        "expired": ["expired"],
        "edited": ["after the edit"],
        "deleted": ["after the deletion"],
        "assigned": [],
    }
    assert await admin.list_parked_keys() == []
