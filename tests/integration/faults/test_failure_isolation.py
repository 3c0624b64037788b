"""One invalid task, frame or write affects nothing else, and its cause is visible."""

import asyncio
import json

import pytest
from pydantic import TypeAdapter
from pymongo import InsertOne, MongoClient

from callup_chassis.errors import TransientError
from callup_chassis.kafka.records import ProducerRecord
from callup_chassis.mongo import client as mongo_client
from callup_ops.pipeline_admin import PipelineAdmin
from tests.support.waiting import wait_until


async def test_task_that_cannot_be_built_fails_its_run_and_not_its_batch(stack_operator, team):
    runtime = await team.add_runtime(connect=False)
    await team.owner.create_agent("Ada", runtime)
    issues = [await team.owner.create_issue(title) for title in ("broken", "healthy")]
    comments = [await team.owner.post_comment(issue, "@Ada go") for issue in issues]
    # The frame limit cannot be met, since a title is never shortened.
    await stack_operator.db.issues.update({"_id": issues[0]["id"]}, {"$set": {"title": "x" * 2**20}})

    # Both runs are dispatched in one batch.
    await runtime.connect()

    assert (await runtime.receive_frame("task"))["issue"]["title"] == "healthy"
    run = await team.owner.wait_for_run(comments[0]["deliveries"][0]["run_id"], state="failed")
    assert (run["reason"], "could not build" in run["message"]) == ("task_build_failed", True)


async def test_oversized_frame_is_closed_with_a_reason_and_logged(stack, team):
    runtime = await team.add_runtime()
    steps = [{"index": index, "kind": "message", "text": "step " * 20} for index in range(50_000)]

    await runtime.send("steps", run_id="run", steps=steps)

    assert await runtime.wait_for_close() == 1009

    def find_log_lines():
        lines = [line for line in stack.read_log("runtime-gateway").splitlines() if "socket closed" in line]
        return [json.loads(line) for line in lines if runtime.id in line]

    [line] = await wait_until(find_log_lines)
    assert (line["code"], "1048576" in line["reason"]) == (1009, True)


async def test_permanent_mongo_error_parks_its_key(create_service, run_in_background):
    service = await create_service()
    collection = service.mongo.get_collection("router", "validated")
    with MongoClient(service.settings.mongo_url.get_secret_value()) as client:
        database = client[f"{service.settings.prefix}_router"]
        database.create_collection("validated", validator={"_id": {"$ne": "invalid"}})

    async def insert_documents(ids):
        await service.mongo.commit([InsertOne({"_id": key}, namespace=collection.namespace) for key in ids])

    run_in_background(service.create_consumer("triggers", TypeAdapter(str), insert_documents).run)
    await service.kafka.broker.start()
    await service.kafka.publish(
        ProducerRecord("triggers", key, f'"{key}"'.encode()) for key in ("invalid", "valid")
    )

    await wait_until(lambda: collection.find_one({"_id": "valid"}))
    [parked] = await PipelineAdmin(service).list_parked_keys()
    assert (parked.key, parked.cause) == ("invalid", "PermanentDatabaseError")


async def test_index_build_outlasts_the_socket_timeout(create_service, monkeypatch):
    service = await create_service()
    with MongoClient(service.settings.mongo_url.get_secret_value()) as client:
        documents = ({"words": list(range(start, start + 1000))} for start in range(150))
        await asyncio.to_thread(client[f"{service.settings.prefix}_router"].large.insert_many, documents)
    monkeypatch.setattr(mongo_client, "SOCKET_TIMEOUT_MS", 20)
    client_with_short_timeout = mongo_client.Mongo(service.settings, "router")
    collection = client_with_short_timeout.get_collection("router", "large")
    try:
        await collection.create_index({"words": 1})

        with pytest.raises(TransientError):
            await collection.aggregate(
                [{"$unwind": "$words"}] * 2 + [{"$sort": {"words": 1}}, {"$group": {"_id": {"$rand": {}}}}]
            )
    finally:
        client_with_short_timeout.close()
