"""The pipeline commands of `callup ops`, against running services."""

import json

import pytest

from callup_chassis.kafka.parking import ParkedRecordStore
from callup_chassis.kafka.records import ConsumedRecord, ProducerRecord
from callup_contracts.ids import generate_id
from callup_local import environment
from tests.integration.faults.topics import read_values, truncate_topics
from tests.support.cli import Cli
from tests.support.waiting import wait_until


@pytest.fixture
def run_ops(stack, tmp_path, monkeypatch):
    monkeypatch.setattr("callup_chassis.observability.logs.configure_logging", lambda *_: None)
    environment.save_variables(tmp_path, stack.env)

    async def run_command(*arguments, code=0, text=False):
        output = ("--output", "table" if text else "json")
        result = await Cli("", "").run("ops", *arguments, "--dir", tmp_path, *output, code=code)
        return result.stderr if code else result.stdout if text else json.loads(result.stdout)

    return run_command


async def test_dead_letter_is_listed_printed_and_replayed(run_ops, stack_operator):
    key = generate_id()

    async def list_dead_letters(*options):
        return [
            item for item in await run_ops("dead-letters", "list", "--all", *options) if item["key"] == key
        ]

    await stack_operator.service.kafka.publish(
        [ProducerRecord("commands", key, b'{"type": "newer"} \x1b[2J\xff')]
    )
    [entry] = await wait_until(list_dead_letters)
    details = await run_ops("dead-letters", "show", entry["id"].upper(), text=True)
    assert (entry["topic"], '| {"type": "newer"} \\x1b[2J\\xff' in details) == ("commands", True)
    assert entry["id"] in await run_ops("dead-letters", "list", "--all", text=True)

    await run_ops("dead-letters", "replay", entry["id"])

    [replayed_entry] = await wait_until(list_dead_letters)
    assert replayed_entry["id"] != entry["id"]
    assert [item["id"] for item in await list_dead_letters("--replayed")] == [entry["id"]]
    assert "no dead letter 'x'" in await run_ops("dead-letters", "replay", "x", code=2)


async def test_replaying_processed_records_creates_no_duplicate_run(run_ops, stack_operator, team):
    runtime, service = await team.add_runtime(), stack_operator.service
    await team.owner.create_agent("Ada", runtime)
    issue = await team.owner.create_issue()
    await team.owner.post_comment(issue, "@Ada one")
    await runtime.finish_run(await runtime.start_next_run())
    partition = service.kafka.get_partition(runtime.id)
    processed_records = [
        ConsumedRecord(runtime.id, item, partition, offset)
        for offset, item in enumerate(await read_values(service, "commands", runtime.id))
    ]
    await ParkedRecordStore(service.mongo, "scheduler", "commands").park_records(
        processed_records, "KeyError", replay=False
    )
    [row] = await run_ops("parked", "list")
    assert (row["key"], row["count"], row["cause"]) == (runtime.id, len(processed_records), "KeyError")
    assert '"type":"want"' in await run_ops("parked", "show", "Commands", runtime.id, text=True)

    await run_ops("parked", "replay", "commands", runtime.id)

    await wait_until(lambda: run_ops("parked", "list"), lambda rows: not rows)
    await team.owner.post_comment(issue, "@Ada two")
    assert [item["body"][-3:] for item in (await runtime.start_next_run())["comments"]] == ["two"]
    assert "no key parked" in await run_ops("parked", "skip", "commands", runtime.id, "--yes", code=2)


async def test_waiting_lists_oldest_delivery_with_wait_reason(run_ops, team):
    await team.owner.create_agent("Ada", await team.add_runtime(connect=False))
    issue = await team.owner.create_issue()
    first = await team.owner.post_comment(issue, "@Ada one")
    await team.owner.post_comment(issue, "@Ada two")

    [row] = [item for item in await run_ops("waiting", "--limit", "500") if item["workspace_id"] == team.id]

    assert (row["trigger_id"], row["agent_name"], row["reason"]) == (first["id"], "Ada", "runtime_offline")
    assert "runtime_offline" in await run_ops("waiting", "--limit", "500", text=True)


async def test_republish_restores_lost_records_without_duplicate_runs(run_ops, stack, stack_operator, team):
    runtime, service = await team.add_runtime(), stack_operator.service
    await team.owner.create_agent("Ada", runtime)
    issue = await team.owner.create_issue()
    await team.owner.post_comment(issue, "@Ada done long ago")
    await runtime.finish_run(await runtime.start_next_run())

    async def wait_for_empty_backlog(*sections):
        def is_done(report):
            return not any(
                row.get("records") or row.get("commits") for section in sections for row in report[section]
            )

        await wait_until(lambda: run_ops("lag"), is_done)

    await stack.stop("router")
    try:
        lost = await team.owner.post(f"/v1/issues/{issue['id']}/comments", {"body": "@Ada lost"})
        await wait_for_empty_backlog("unsent")
        assert (await run_ops("lag"))["unread"][0]["records"] >= 1
        await truncate_topics(service, "triggers", "issues")
    finally:
        await stack.start("router")
    await wait_for_empty_backlog("unread")
    assert await read_values(service, "issues", issue["id"]) == []

    assert (await run_ops("republish", "--yes"))["commits"] > 0

    assert [item["id"] for item in (await runtime.start_next_run())["comments"]] == [lost["id"]]
    await wait_for_empty_backlog("unsent", "unread")
    sequences = [
        int(json.loads(item)["sequence"]) for item in await read_values(service, "issues", issue["id"])
    ]
    assert list(dict.fromkeys(sequences)) == list(range(1, max(sequences) + 1))
    assert (len(runtime.get_frames("task")), await run_ops("parked", "list")) == (2, [])
    assert "UNSENT" in await run_ops("lag", text=True)
