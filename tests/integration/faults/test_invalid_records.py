"""Duplicate, out-of-order and malformed records, against running services."""

import json

import pytest

from callup_chassis.errors import WriteConflictError
from callup_chassis.kafka.records import ProducerRecord
from callup_chassis.outbox.relay import Outbox
from callup_contracts.ids import generate_id
from callup_contracts.messaging.commands import COMMAND_ADAPTER, Reconcile
from callup_contracts.topics import TOPICS
from callup_contracts.topology import TOPIC_CONSUMERS
from callup_ops.pipeline_admin import PipelineAdmin
from callup_scheduler.consumer import CommandConsumer
from callup_scheduler.repository import SchedulerRepository
from tests.integration.faults.topics import open_external_producer, read_values
from tests.support.waiting import wait_until

INVALID_VALUES_AND_HEADERS = [
    (b"\xff\xfe garbage", None),
    (None, None),
    (b"{}", [("binary", b"\xff\x00"), ("null", None)]),
    (b'{"type": "from_a_newer_version"}', None),
    (b"[" * 100_000, None),
]


async def test_invalid_records_are_dead_lettered_and_block_no_topic(stack, stack_operator, team):
    runtime = await team.add_runtime()
    await team.owner.create_agent("Ada", runtime)
    issue, admin = await team.owner.create_issue(), PipelineAdmin(stack_operator.service)
    existing_ids = {entry.id async for entry in admin.iterate_dead_letters()}
    async with open_external_producer(stack.settings) as producer:
        for name in (stack_operator.service.kafka.topic_names[topic] for topic in TOPICS):
            for partition in range(stack.settings.partitions):
                for value, headers in INVALID_VALUES_AND_HEADERS:
                    await producer.send(name, value, b"\xff", partition, headers=headers)
                await producer.send(name, b"no key", None, partition)

    await team.owner.post_comment(issue, "@Ada go")
    task = await runtime.start_next_run()
    await runtime.send("steps", run_id=task["run_id"], steps=[{"index": 1, "kind": "message", "text": "Hm"}])
    await runtime.finish_run(task)
    await wait_until(lambda: team.owner.get(f"/v1/runs/{task['run_id']}/steps"), lambda page: page["items"])

    async def read_new_dead_letters():
        dead_letters = [
            entry.content async for entry in admin.iterate_dead_letters() if entry.id not in existing_ids
        ]
        return {(item.topic, item.partition, item.value) for item in dead_letters}

    expected_values = [value or b"" for value, _ in INVALID_VALUES_AND_HEADERS] + [b"no key"]
    expected = {
        (topic, partition, value)
        for topic in TOPIC_CONSUMERS
        for partition in range(stack.settings.partitions)
        for value in expected_values
    }
    await wait_until(read_new_dead_letters, expected.__eq__)
    assert await admin.list_parked_keys() == []


async def test_router_drops_duplicates_and_buffers_out_of_order_triggers(stack_operator, team):
    runtime = await team.add_runtime()
    await team.owner.create_agent("Ada", runtime)
    issue, service = await team.owner.create_issue(), stack_operator.service
    await team.owner.post_comment(issue, "@Ada one")
    first = await runtime.start_next_run()
    original = json.loads((await read_values(service, "triggers", issue["id"]))[-1])

    def build_later_trigger(distance):
        numbering = {name: original[name] + distance for name in ("number", "order")}
        trigger = original | numbering | {"trigger_id": generate_id(), "body": f"plus {distance}"}
        trigger["facts"] = trigger["facts"] | {"choices": {first["agent_id"]: "after"}}
        return ProducerRecord("triggers", issue["id"], json.dumps(trigger).encode())

    async def read_requested_bodies():
        commands = map(json.loads, dict.fromkeys(await read_values(service, "commands", runtime.id)))
        return [item["body"][-6:] for item in commands if item["type"] == "want"][1:]

    duplicate, second, third = (
        ProducerRecord("triggers", issue["id"], json.dumps(original).encode()),
        build_later_trigger(1),
        build_later_trigger(2),
    )
    await service.kafka.publish([duplicate, third])
    await wait_until(
        lambda: service.mongo.get_collection("router", "cursors").find(
            {"_id": issue["id"], "has_early": True}
        )
    )
    assert await read_requested_bodies() == []
    await service.kafka.publish([second, third, duplicate, second, build_later_trigger(3)])

    assert await wait_until(read_requested_bodies, lambda bodies: "plus 3" in bodies) == [
        "plus 1",
        "plus 2",
        "plus 3",
    ]


async def test_scheduler_with_stale_cache_fails_optimistic_lock(stack_operator, team):
    runtime = await team.add_runtime(capacity=1)
    await team.owner.create_agent("Ada", runtime)
    service = stack_operator.service
    repository = SchedulerRepository(service.mongo, service.directories)
    stale_consumer = CommandConsumer(
        repository, Outbox(service.mongo, service.kafka, "scheduler"), service.kafka
    )
    await stale_consumer.handle_batch([Reconcile(workspace_id=team.id, runtime_id=runtime.id)])
    await team.owner.post_comment(await team.owner.create_issue(), "@Ada take the only slot")
    task = await runtime.start_next_run()
    request = next(item for item in await read_values(service, "commands", runtime.id) if b'"want"' in item)
    other_request = COMMAND_ADAPTER.validate_json(request).model_copy(
        update={"issue_id": generate_id(), "trigger_id": generate_id()}
    )

    with pytest.raises(WriteConflictError):
        await stale_consumer.handle_batch([other_request])

    runs = await service.mongo.get_collection("scheduler", "runs").find({"runtime_id": runtime.id})
    assert [run["_id"] for run in runs] == [task["run_id"]]
