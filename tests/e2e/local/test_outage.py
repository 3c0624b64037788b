"""A comment that is posted while Kafka is down."""

import asyncio
import json

import aiohttp

from tests.support.api import Client
from tests.support.waiting import wait_until


async def test_comment_posted_during_kafka_outage_runs_once_after_recovery(private_stack):
    stack = await private_stack(dedicated_servers=True)
    owner = json.loads(await stack.run_bootstrap("owner", "--workspace", "Acme", "--name", "Mia"))
    api = Client(aiohttp, stack.url, owner["token"])
    runtime = await api.request("POST", "/v1/runtimes", {"name": "laptop"})
    await api.request("POST", "/v1/agents", {"name": "Ada", "runtime_id": runtime["id"]})
    issue = f"/v1/issues/{(await api.request('POST', '/v1/issues', {'title': 'Outage'}))['id']}"

    await stack.kill("kafka-1")
    during = await api.request("POST", f"{issue}/comments", {"body": "@Ada are you there?"})
    assert await api.list_all(f"{issue}/runs") == []
    await stack.start("kafka-1")

    headers = {"Authorization": f"Bearer {runtime['token']}"}
    async with (
        asyncio.timeout(120),
        aiohttp.ClientSession() as http,
        http.ws_connect(runtime["connect_url"], headers=headers) as socket,
    ):

        async def complete_next_task():
            while (task := await socket.receive_json())["type"] != "task":
                pass
            await socket.send_json({"type": "started", "run_id": task["run_id"]})
            await socket.send_json({"type": "finished", "run_id": task["run_id"], "outcome": "completed"})
            return [comment["id"] for comment in task["comments"]]

        await socket.send_json({"type": "hello", "capacity": 5, "steering": False, "active_run_ids": []})
        assert await complete_next_task() == [during["id"]]
        # An issue's triggers keep their order, so a duplicate would come before this one or with it.
        after = await api.request("POST", f"{issue}/comments", {"body": "@Ada and now?"})
        assert await complete_next_task() == [after["id"]]

        async def has_two_completed_runs():
            return [run["state"] for run in await api.list_all(f"{issue}/runs")] == ["completed"] * 2

        await wait_until(has_two_completed_runs)
