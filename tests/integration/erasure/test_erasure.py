"""A deletion erases every copy in MongoDB."""

import asyncio
import json

import pytest
from pymongo import MongoClient

from callup_chassis.clock import get_current_time
from callup_chassis.kafka.parking import ParkedRow
from callup_chassis.serialization import encode_json
from callup_comments.attachments.repository import build_upload_filter
from callup_comments.erasure.redaction import parse_record
from callup_contracts.frames import Finished
from callup_contracts.ids import generate_id
from callup_contracts.messaging.commands import ReportReceived
from callup_ops.pipeline_admin import PipelineAdmin
from tests.support.markers import find_marker, wait_until_erased
from tests.support.steps import send_steps
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("no_scans")


@pytest.fixture
def get_database(stack):
    with MongoClient(stack.settings.mongo_url.get_secret_value()) as mongo:
        yield lambda service_name: mongo[f"{stack.settings.prefix}_{service_name}"]


async def upload_file(client, issue, text, **options):
    return await client.post(
        f"/v1/issues/{issue['id']}/attachments", data=text.encode(), name=text, **options
    )


async def request_approval(runtime, task, detail):
    approval = {"id": "a1", "tool": "Bash", "detail": detail}
    await runtime.send("approval_request", run_id=task["run_id"], approval=approval)
    await runtime.owner.wait_for_run(task["run_id"], needs_approval=True)


async def wait_for_jobs(stack_operator, issue):
    await wait_until(
        lambda: stack_operator.db.jobs.find({"state.issue_id": issue["id"]}), lambda jobs: not jobs
    )


def build_parked_document(topic, value):
    """The running services load this document, so it must be a complete row."""
    row = ParkedRow(
        topic=topic,
        key=generate_id(),
        value=value,
        partition=0,
        offset=0,
        place=0,
        parked_at=get_current_time(),
        cause="test",
        replay=False,
    )
    return {"_id": generate_id(), **row.model_dump()}


def read_outbox_records(database, issue):
    rows = database.outbox.find().sort("_id")
    return [(topic, value) for row in rows for topic, key, value in row["records"] if key == issue["id"]]


async def test_deleting_an_issue_erases_every_copy(
    stack, stack_operator, team, runtime, ada, marker, get_database
):
    owner, _ = team.owner, await team.add_member("Bob")
    issue = await owner.create_issue(marker, description=marker)
    path, key = f"/v1/issues/{issue['id']}", {"Idempotency-Key": "one"}
    await owner.patch(path, {"title": f"{marker} again"})
    attachment, _ = await upload_file(owner, issue, marker), await upload_file(owner, issue, marker)
    draft = {"body": f"@Ada @Bob {marker}", "attachment_ids": [attachment["id"]]}
    await owner.post(f"{path}/comments", draft, headers=key)
    task = await runtime.start_next_run()
    await send_steps(runtime, task, marker)
    await request_approval(runtime, task, marker)
    await runtime.finish_run(task, "failed", message=marker, output=marker)
    await wait_until(lambda: owner.list_all(f"/v1/runs/{task['run_id']}/steps"))
    records_before = read_outbox_records(get_database("comments"), issue)
    assert find_marker(stack, marker) == {
        *(
            f"comments.{name}"
            for name in ("issues", "entries", "attachments", "files.chunks", "runs", "steps")
        ),
        *(f"{name}.outbox" for name in ("comments", "router", "scheduler")),
        "scheduler.runs",
        "scheduler.deliveries",
    }

    await owner.delete(path)

    assert marker not in json.dumps(
        [await owner.get(f"/v1/runs/{task['run_id']}"), await owner.list_all("/v1/runs")]
    )
    assert (await owner.expect_error("POST", f"{path}/comments", draft, headers=key))["status"] == 404
    await wait_until_erased(stack, marker)
    await wait_for_jobs(stack_operator, issue)
    assert await stack_operator.db.inbox.find({"issue_id": issue["id"]}) == []
    assert (
        await stack_operator.db.idempotency_records.find({"content_keys": {"$regex": f"^{issue['id']}"}})
        == []
    )
    assert (await owner.expect_error("POST", f"{path}/comments", draft, headers=key))["status"] == 404
    assert get_database("router").routes.count_documents({"_id": {"$regex": f"^{issue['id']}"}}) == 0
    # The outbox can still be republished: every record is valid, and has its sequence number.
    records_after = read_outbox_records(get_database("comments"), issue)
    for (topic, before), (_, after) in zip(records_before, records_after, strict=False):
        assert topic == "runs" or parse_record(topic, after)
        for field in ("type", "number", "sequence"):
            assert json.loads(after).get(field) == json.loads(before).get(field)
    assert len(records_after) > len(records_before)


async def test_deleting_a_comment_erases_only_that_comment(stack, team, runtime, ada, issue, marker):
    owner, kept_marker = team.owner, marker.replace("marker", "kept")
    attachment = await upload_file(owner, issue, marker)
    comment = await owner.post_comment(issue, f"@Ada {marker}", attachment_ids=[attachment["id"]])
    task = await runtime.start_next_run()
    await owner.patch(f"/v1/comments/{comment['id']}", {"body": f"@Ada edited {marker}"}, wait=True)
    await owner.post_comment(issue, kept_marker, parent_id=comment["id"], delivery={ada["id"]: "after"})
    await runtime.finish_run(task, output=marker)
    *_, output = await owner.list_all(f"/v1/issues/{issue['id']}/comments")
    kept_copies = find_marker(stack, kept_marker)

    await owner.delete(f"/v1/comments/{comment['id']}")
    assert (await owner.expect_error("GET", f"/v1/attachments/{attachment['id']}"))["status"] == 404
    await owner.delete(f"/v1/comments/{output['id']}")

    await wait_until_erased(stack, marker)
    assert find_marker(stack, kept_marker) == kept_copies


async def test_late_steps_and_results_of_a_deleted_chat_are_not_stored(
    stack, stack_operator, team, runtime, ada, marker
):
    chat = await team.owner.post("/v1/chats", {"agent_id": ada["id"]})
    await team.owner.post(f"/v1/chats/{chat['id']}/messages", {"body": marker})
    task = await runtime.start_next_run()
    await request_approval(runtime, task, marker)
    await team.owner.delete(f"/v1/chats/{chat['id']}")
    await runtime.receive_frame("stop")
    await wait_until_erased(stack, marker)

    # The scheduler rewrites the run from its cache, which still has the approval.
    await send_steps(runtime, task, marker)
    await runtime.send(
        "finished", run_id=task["run_id"], outcome="completed", output=marker, usage={"input_tokens": 1}
    )

    await wait_until(lambda: team.owner.wait_for_run(task["run_id"]), lambda run: run["usage"])
    await wait_until(
        PipelineAdmin(stack_operator.service).get_consumer_lag,
        lambda rows: not any(row.records for row in rows),
    )
    await wait_until_erased(stack, marker)


async def test_copies_created_after_an_outage_of_the_router_are_erased(stack, team, ada, issue, marker):
    await stack.stop("router")
    try:
        await team.owner.post(f"/v1/issues/{issue['id']}/comments", {"body": f"@Ada {marker}"})
        await team.owner.delete(f"/v1/issues/{issue['id']}")
        await wait_until_erased(stack, marker)
    finally:
        await stack.start("router")

    await wait_until(lambda: team.owner.list_all("/v1/runs", state="cancelled"))
    await wait_until_erased(stack, marker)


async def test_parked_and_early_records_are_redacted(stack, team, runtime, ada, issue, marker, get_database):
    await team.owner.post_comment(issue, f"@Ada {marker}")
    task = await runtime.start_next_run()
    records = read_outbox_records(get_database("comments"), issue)
    [trigger] = [value for topic, value in records if topic == "triggers" and marker.encode() in value]
    report = ReportReceived(
        workspace_id=team.id,
        runtime_id=runtime.id,
        epoch=1,
        partition=0,
        report=Finished(run_id=task["run_id"], outcome="completed", output=marker),
    )
    rows = [
        (get_database("router").parked, build_parked_document("triggers", trigger)),
        (get_database("scheduler").parked, build_parked_document("commands", encode_json(report))),
        (get_database("router").early, {"_id": f"{issue['id']}:{99:012d}", "trigger": trigger}),
    ]
    for collection, row in rows:
        collection.insert_one(row)
    try:
        await team.owner.delete(f"/v1/issues/{issue['id']}")

        await wait_until_erased(stack, marker)
        for collection, row in rows:
            stored = collection.find_one({"_id": row["_id"]})
            assert parse_record(stored.get("topic", "triggers"), stored.get("value") or stored["trigger"])
    finally:
        for collection, row in rows:
            collection.delete_one({"_id": row["_id"]})


async def test_upload_in_progress_is_erased_and_rejected(stack, stack_operator, team, issue, marker):
    resume = asyncio.Event()

    async def generate_body():
        yield marker.encode() * 48_000
        await resume.wait()
        yield marker.encode()

    path = f"/v1/issues/{issue['id']}"
    upload = asyncio.create_task(
        team.owner.expect_error("POST", f"{path}/attachments", data=generate_body(), name="a")
    )
    [job] = await wait_until(lambda: stack_operator.db.jobs.find({"_id": build_upload_filter(issue["id"])}))
    chunks, query = (
        stack_operator.service.mongo.get_collection("comments", "files.chunks"),
        {"files_id": job["state"]["file_id"]},
    )
    await wait_until(lambda: chunks.find(query, {"_id": 1}))
    await team.owner.delete(path)
    await wait_until(lambda: chunks.find(query, {"_id": 1}), lambda remaining: not remaining)
    resume.set()

    assert (await upload)["status"] == 404
    await wait_until_erased(stack, marker)


async def test_deleting_a_large_thread_or_issue_writes_a_constant_number_of_records(
    stack, stack_operator, team, issue, marker, get_database
):
    database, root = get_database("comments"), await team.owner.post_comment(issue, "Root")
    template = database.entries.find_one({"_id": root["id"]})
    reply = template | {"body": marker, "parent_id": root["id"], "thread_id": root["id"]}
    database.entries.insert_many(
        reply | {"_id": generate_id(), "number": 10 + index} for index in range(1200)
    )
    record_count = len(read_outbox_records(database, issue))

    await team.owner.delete(f"/v1/comments/{root['id']}")
    await team.owner.delete(f"/v1/issues/{issue['id']}")

    await wait_until_erased(stack, marker)
    await wait_for_jobs(stack_operator, issue)
    assert len(read_outbox_records(database, issue)) == record_count + 4
