"""One scenario that produces every type of public event, on a stack with metrics, traces and debug logs."""

import json
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiokafka import AIOKafkaConsumer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from callup_contracts.topics import build_topic_name
from callup_local.credentials import build_kafka_arguments
from callup_local.data_directory import find_free_port, lock_data_directory
from tests.support.servers import drop_topics_and_databases
from tests.support.stack import Stack
from tests.support.team import create_team
from tests.support.waiting import wait_until

PRIVATE_MARKER = "hushhush"
"""Part of every text that must not appear in events, logs, metrics and spans."""
TRACE_ID, UNSAMPLED_TRACE_ID, CALLER_SPAN_ID = "a1" * 8 + "01" * 8, "a2" * 8 + "fe" * 8, "00f067aa0ba902b7"


@pytest.fixture(scope="package")
async def scenario(servers, tmp_path_factory):
    async with AsyncExitStack() as exit_stack:
        exports, traces_url = await start_trace_collector(exit_stack)
        data_directory = exit_stack.enter_context(lock_data_directory(tmp_path_factory.mktemp("events")))
        env = {"CALLUP_LOG_LEVEL": "debug", "CALLUP_TRACES_URL": traces_url, "CALLUP_TRACES_SAMPLE": "0.5"}
        stack = Stack(data_directory, servers, env, dedicated_servers=False)
        ports = {name: data_directory.allocate_port(f"{name}-metrics") for name in stack.children}
        for name, child in stack.children.items():
            child.env = {**child.env, "CALLUP_METRICS_PORT": str(ports[name])}
        exit_stack.push_async_callback(drop_topics_and_databases, stack.settings)
        await stack.run_bootstrap("setup")
        await exit_stack.enter_async_context(stack.run_processes())
        team = await exit_stack.enter_async_context(create_team(stack))
        result = await run_scenario(team)
        result.records = await read_public_records(stack, result)
        result.events = [json.loads(record.value) for record in result.records]
        result.stack, result.team, result.exports, result.metrics_ports = stack, team, exports, ports
        result.private_marker, result.trace_id, result.unsampled_trace_id = (
            PRIVATE_MARKER,
            TRACE_ID,
            UNSAMPLED_TRACE_ID,
        )
        result.caller_span_id = CALLER_SPAN_ID
        yield result


async def start_trace_collector(exit_stack):
    """Returns the list that receives the OTLP requests, and the collector's URL."""
    exports, app, port = [], web.Application(), find_free_port()

    async def receive_export(request):
        exports.append(ExportTraceServiceRequest.FromString(await request.read()))
        return web.Response(content_type="application/x-protobuf")

    app.router.add_post("/v1/traces", receive_export)
    runner = web.AppRunner(app)
    await runner.setup()
    exit_stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", port).start()
    return exports, f"http://127.0.0.1:{port}/v1/traces"


async def run_scenario(team):
    owner, mel, runtime = team.owner, await team.add_member("Mel"), await team.add_runtime()
    ada = await owner.create_agent(
        "Ada",
        runtime,
        instructions=f"{PRIVATE_MARKER} instructions",
        environment={"API_KEY": f"{PRIVATE_MARKER}-key"},
        skills=[{"name": "deploy", "content": f"{PRIVATE_MARKER} skill"}],
        mcp_servers=[{"name": "wiki", "url": "https://wiki.example", "headers": {"X-Key": PRIVATE_MARKER}}],
    )
    await owner.post("/v1/squads", {"name": "Crew", "leader_id": ada["id"], "instructions": PRIVATE_MARKER})
    chat = await owner.post("/v1/chats", {"agent_id": ada["id"]})
    await owner.post(f"/v1/chats/{chat['id']}/messages", {"body": f"{PRIVATE_MARKER} question"})
    chat_task = await runtime.start_next_run()
    await runtime.finish_run(chat_task, output=f"{PRIVATE_MARKER} answer")

    issue, tasks = await owner.create_issue("Café menu"), []
    failure = {
        "outcome": "failed",
        "reason": f"{PRIVATE_MARKER} in a reason",
        "message": f"{PRIVATE_MARKER} message",
    }
    success = {"output": "Done.", "usage": {"input_tokens": 10, "cost_usd": 1.25}}
    for trace_id, finish_fields in ((UNSAMPLED_TRACE_ID, failure), (TRACE_ID, success)):
        headers = {"traceparent": f"00-{trace_id}-{CALLER_SPAN_ID}-01"}
        comment = await owner.post(f"/v1/issues/{issue['id']}/comments", {"body": "@Ada go"}, headers=headers)
        tasks.append(task := await runtime.start_next_run())
        step = {"index": 1, "kind": "tool_result", "text": f"{PRIVATE_MARKER} step"}
        await runtime.send("steps", run_id=task["run_id"], steps=[step])
        approval = {"id": "a", "tool": "Bash", "detail": f"echo {PRIVATE_MARKER}"}
        await runtime.send("approval_request", run_id=task["run_id"], approval=approval)
        await owner.wait_for_run(task["run_id"], needs_approval=True)
        await runtime.finish_run(task, **finish_fields)

    await owner.patch(f"/v1/issues/{issue['id']}", {"priority": "high"})
    deleted_issue = await owner.create_issue("A mistake")
    note = await owner.post_comment(deleted_issue, "/note \x1b[31m one")
    await owner.patch(f"/v1/comments/{note['id']}", {"body": "/note two"})
    await owner.delete(f"/v1/comments/{note['id']}")
    await owner.delete(f"/v1/issues/{deleted_issue['id']}")
    tokens = [owner.token, mel.token, runtime.token, *(task["token"] for task in (chat_task, *tasks))]
    return SimpleNamespace(
        issue=issue, comment=comment, chat=chat, chat_task=chat_task, tasks=tasks, tokens=tokens, ada=ada
    )


async def read_public_records(stack, result):
    topics = [build_topic_name(topic, stack.settings.prefix) for topic in ("issues", "runs", "directory")]
    records = []
    async with AIOKafkaConsumer(
        *topics, **build_kafka_arguments(stack.settings), auto_offset_reset="earliest"
    ) as reader:

        async def poll_event_types():
            records.extend(
                record
                for partition_records in (await reader.getmany(timeout_ms=200)).values()
                for record in partition_records
            )
            return [
                event["type"]
                for event in {record.value: json.loads(record.value) for record in records}.values()
            ]

        def is_complete(event_types):
            final_types = {"callup.issue.deleted", "callup.squad.updated"}
            return final_types <= set(event_types) and event_types.count("callup.run.finished") == len(
                result.tasks
            )

        await wait_until(poll_event_types, is_complete)
    return records
