"""Generated input for the API, the WebSocket and the event decoders.

The seed is fixed. `CALLUP_TEST_FUZZ=N` multiplies the number of examples by N.
"""

import asyncio
import json
import os
import random
import sys
from contextlib import suppress

from pydantic import ValidationError

from callup_chassis.kafka.dead_letters import DeadLetter, build_dead_letter, describe_validation_error
from callup_chassis.kafka.records import ConsumedRecord
from callup_contracts.frames import RUNTIME_FRAME
from callup_contracts.messaging.commands import COMMAND_ADAPTER
from callup_contracts.messaging.results import RESULT_ADAPTER, STEP_BATCH_ADAPTER
from callup_contracts.messaging.tasks import GATEWAY_ENVELOPE_ADAPTER
from callup_contracts.messaging.triggers import TRIGGER_ADAPTER
from callup_contracts.public import PUBLIC_EVENT
from callup_ops.pipeline_admin import PipelineAdmin
from tests.integration.faults.topics import read_values

ITERATION_MULTIPLIER = int(os.environ.get("CALLUP_TEST_FUZZ", "1"))
EDGE_VALUES = [
    None,
    True,
    -1,
    0,
    2**31,
    2**63,
    10**30,
    1e308,
    "",
    " ",
    "\0",
    "$x",
    "a.b",
    "é" * 5000,
    [],
    {},
    [[]],
]
EDGE_VALUES += ["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", {"$gt": ""}]


def mutate_json(rng, value):
    """Return the JSON `value` with one element, at any depth, removed or replaced by an edge value."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.05:
        return rng.choice(EDGE_VALUES)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = mutate_json(rng, copy[key])
    return copy


async def test_corrupted_record_is_decoded_or_dead_lettered(stack_operator, team):
    runtime, rng = await team.add_runtime(), random.Random(1)
    await team.owner.create_agent("Ada", runtime)
    await team.owner.post_comment(await team.owner.create_issue(), "@Ada go")
    task = await runtime.start_next_run()
    await runtime.send("steps", run_id=task["run_id"], steps=[{"index": 1, "kind": "message"}])
    await runtime.finish_run(task, output="Done")
    decoders = {
        "triggers": TRIGGER_ADAPTER,
        "commands": COMMAND_ADAPTER,
        "tasks": GATEWAY_ENVELOPE_ADAPTER,
        "results": RESULT_ADAPTER,
    }

    for topic, decoder in (decoders | {"steps": STEP_BATCH_ADAPTER, "issues": PUBLIC_EVENT}).items():
        valid_values = [
            value
            for value in await read_values(stack_operator.service, topic)
            if value and runtime.id.encode() in value
        ]
        valid_values += [
            value
            for value in await read_values(stack_operator.service, topic)
            if value and team.id.encode() in value
        ]
        for _ in range(500 * ITERATION_MULTIPLIER):
            value = rng.choice(valid_values)
            index = rng.randrange(len(value))
            corrupted_values = (value[:index] + rng.randbytes(2) + value[index + 1 :], value[:index])
            value = rng.choice(
                (*corrupted_values, *[json.dumps(mutate_json(rng, json.loads(value))).encode()] * 4)
            )
            try:
                decoder.validate_json(value)
            except ValidationError as error:
                dead_letter = build_dead_letter(
                    topic, ConsumedRecord("key", value, 0, 0), describe_validation_error(error)
                )
                assert DeadLetter.model_validate_json(dead_letter.value).value == value


async def test_mutated_frames_crash_no_service_and_park_no_key(stack, stack_operator, team):
    """Only frames that pass validation reach the scheduler, the projections and the database."""
    runtime, rng = await team.add_runtime(), random.Random(1)
    await team.owner.create_agent("Ada", runtime)
    usage = {"input_tokens": 1, "output_tokens": 1, "cached_tokens": 1, "cost_usd": 0.1}
    timestamp, failure_fields = (
        "2030-01-01T00:00:00Z",
        {"outcome": "failed", "reason": "quota", "message": "m", "output": "o"},
    )
    progress_frames = [
        {"type": "usage", "usage": usage},
        {
            "type": "steps",
            "steps": [{"index": 1, "kind": "message", "text": "t", "tool": "t", "at": timestamp}],
        },
        {"type": "steer_read", "comment_id": "c", "step": 1},
        {"type": "approval_request", "approval": {"id": "a", "tool": "t", "detail": "d"}},
    ]
    finished_frame = {"type": "finished", "retry_at": timestamp, "usage": usage, **failure_fields}
    hello = {
        "type": "hello",
        "capacity": 5,
        "active_run_ids": ["r"],
        "tools": [{"name": "x", "version": "1"}],
    }

    def build_valid_mutation(frame):
        while True:
            with suppress(ValidationError):
                RUNTIME_FRAME.validate_json(text := json.dumps(mutate_json(rng, frame)))
                return text

    for _ in range(12 * ITERATION_MULTIPLIER):
        await team.owner.post_comment(await team.owner.create_issue(), "@Ada go")
        run = {"run_id": (await runtime.start_next_run())["run_id"], "ref": "r"}
        for frame in (*progress_frames * 8, finished_frame):
            await runtime.socket.send_str(build_valid_mutation(frame | run))
        await runtime.send("finished", outcome="cancelled", **run)
        await runtime.wait_for_pending_frames()
        other_runtime = await team.add_runtime(connect=False)
        await other_runtime.connect(
            **{key: value for key, value in json.loads(build_valid_mutation(hello)).items() if key != "type"}
        )
        await other_runtime.socket.send_bytes(rng.randbytes(50))
        assert await other_runtime.wait_for_close() == 4400

    assert await PipelineAdmin(stack_operator.service).list_parked_keys() == []
    assert all(child.is_running for child in stack.children.values())


async def test_schemathesis_finds_no_server_error(stack, team, tmp_path):
    await team.owner.create_agent("Ada", await team.add_runtime())
    await team.owner.post_comment(await team.owner.create_issue(), "@Ada go")
    (tmp_path / "schemathesis.toml").write_text(
        f'headers = {{ Authorization = "Bearer {team.owner.token}" }}\n'
        '[[operations]]\ninclude-path-regex = "^/v1/issues/"\nparameters = { "path.issue" = "CAL-1" }\n'
    )
    options = {
        "--checks": "not_a_server_error,status_code_conformance,response_schema_conformance",
        "--phases": "fuzzing" if ITERATION_MULTIPLIER == 1 else "coverage,fuzzing,stateful",
        "--max-examples": 2 * ITERATION_MULTIPLIER,
        "--seed": 1,
        "--request-timeout": 60,
        "--max-redirects": 0,
        "--suppress-health-check": "all",
        "--generation-database": "none",
        # The stream never ends. The others would revoke the token or delete the issue that all use.
        "--exclude-name-regex": r"/v1/stream|^DELETE /v1/(tokens|members|issues)/|^PUT /v1/me",
    }
    arguments = [f"{name}={value}" for name, value in options.items()]
    command = (sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run")
    run = await asyncio.create_subprocess_exec(
        *command, f"{stack.url}/openapi.json", *arguments, cwd=tmp_path, stdout=asyncio.subprocess.PIPE
    )
    output = (await run.communicate())[0].decode()

    assert run.returncode == 0, output[-20_000:]
    await team.owner.get("/v1/me")
