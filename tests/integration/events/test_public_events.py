"""The public topics, as an external consumer reads them."""

import asyncio
import json
import sys
from collections import defaultdict

import pytest
from cloudevents.core.bindings.kafka import KafkaMessage, from_kafka_event
from jsonschema import Draft7Validator
from pydantic import ValidationError

from callup_contracts.public import read_event
from callup_local.credentials import build_kafka_arguments
from tests.deploy.programs import CALLUP_EXECUTABLE, run_callup, run_program
from tests.support.paths import ROOT
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS

SCHEMAS = {path.stem: json.loads(path.read_bytes()) for path in (ROOT / "contracts/schemas").iterdir()}
CHANNELS = json.loads((ROOT / "contracts/asyncapi.json").read_bytes())["channels"]


def test_cloudevents_sdk_parses_every_event_type(scenario):
    parsed = [
        from_kafka_event(KafkaMessage(dict(record.headers), record.key, record.value))
        for record in scenario.records
    ]

    assert {event.get_type() for event in parsed} == set(SCHEMAS)
    assert [event.get_subject() for event in parsed] == [record.key.decode() for record in scenario.records]
    assert [event.get_data() for event in parsed] == [event["data"] for event in scenario.events]


def test_events_match_their_schema_and_channel(scenario):
    for record, event in zip(scenario.records, scenario.events, strict=True):
        schema = SCHEMAS[event["type"]]
        Draft7Validator(schema).validate(event)
        assert event["data"].keys() == schema["properties"]["data"]["properties"].keys()
        assert event["type"] in CHANNELS[record.topic.split(".")[1]]["messages"]
        assert read_event(record.value).id == event["id"]


def test_sequences_are_contiguous_per_subject(scenario):
    sequences = defaultdict(dict)
    for record, event in zip(scenario.records, scenario.events, strict=True):
        sequences[record.topic, record.key].setdefault(int(event["sequence"]), event)

    for events_by_sequence in sequences.values():
        assert list(events_by_sequence) == list(range(1, len(events_by_sequence) + 1))


def test_run_finished_event_has_trace_id_of_its_comment(scenario):
    [finished_event] = [
        event
        for event in scenario.events
        if event["type"] == "callup.run.finished" and event["data"]["state"] == "completed"
    ]

    assert finished_event["traceparent"].split("-")[1] == scenario.trace_id


def test_read_event_ignores_unknown_types_and_rejects_invalid_data(scenario):
    event = scenario.events[0]

    assert read_event(json.dumps(event | {"type": "callup.moon.rose"}).encode()) is None
    assert read_event(json.dumps(event | {"mood": "new"}).encode()).id == event["id"]
    with pytest.raises(ValidationError):
        read_event(json.dumps(event | {"data": {}}).encode())


def test_events_logs_and_spans_contain_no_private_text(scenario):
    settings = scenario.stack.settings
    secrets = [scenario.private_marker, *scenario.tokens, settings.secret_keys[0].get_secret_value()]
    secrets += [
        secret.get_secret_value() for secret in (settings.kafka_password, settings.mongo_url) if secret
    ]
    events = json.dumps(scenario.events)
    logs = {name: scenario.stack.read_log(name) for name in scenario.stack.children}

    assert scenario.private_marker in json.dumps(scenario.tasks[0]), "the marker must reach the runtime"
    for source, text in (logs | {"events": events, "spans": str(scenario.exports)}).items():
        assert [secret for secret in secrets if secret in text] == [], source
    assert scenario.chat["id"] not in events
    assert scenario.chat_task["run_id"] not in events


async def test_example_report_is_idempotent_across_restarts_and_replays(scenario, tmp_path):
    credentials = tmp_path / "credentials.json"
    credentials.write_text(json.dumps({"kafka": build_kafka_arguments(scenario.stack.settings)}))
    prefix = scenario.stack.settings.prefix

    async def run_report(group):
        command = sys.executable, ROOT / "examples/cost_report.py", credentials, tmp_path / "report.db"
        return (
            await asyncio.to_thread(run_program, *command, "--prefix", prefix, "--group", prefix + group)
        ).stdout

    first, restarted, replayed = await run_report("a"), await run_report("a"), await run_report("b")

    assert first.splitlines()[1].split("\t")[:5] == ["Ada", "2", "1", "1.25", "1"]
    assert first == restarted == replayed


async def test_tail_needs_only_kafka_settings_and_escapes_control_characters(scenario):
    env = {name: value for name, value in scenario.stack.env.items() if "KAFKA" in name or "PREFIX" in name}

    finished_runs = await run_callup(
        "events", "tail", "runs", "--type", "Run.Finished", "--no-follow", "-o", "json", env=env
    )
    issues = await run_callup("events", "tail", "issues", "--no-follow", env=env)
    wrong_prefix = await run_callup("events", "tail", env=env | {"CALLUP_PREFIX": "nothing"}, status=None)

    assert {json.loads(line)["data"]["id"] for line in finished_runs.stdout.splitlines()} == {
        task["run_id"] for task in scenario.tasks
    }
    assert "CAL-1 Café menu" in issues.stdout
    assert r"/note \x1b[31m one" in issues.stdout
    assert wrong_prefix.returncode
    assert len(wrong_prefix.stderr.splitlines()) == 1


async def test_tail_follows_from_latest_offset(scenario):
    pipe = asyncio.subprocess.PIPE
    tail = await asyncio.create_subprocess_exec(
        CALLUP_EXECUTABLE, "events", "tail", "issues", env=scenario.stack.env, stdout=pipe, stderr=pipe
    )
    try:
        async with asyncio.timeout(DEFAULT_TIMEOUT_SECONDS):
            assert b"Waiting" in await tail.stderr.readline()
            issue = await scenario.team.owner.create_issue("Just now")
            assert issue["id"].encode() in await tail.stdout.readline()
    finally:
        tail.terminate()
        await tail.communicate()
