"""An API client and a fake runtime, for tests and benchmarks.

Both use aiohttp, because they are also the benchmarks' load generator.
"""

import asyncio
import json
from collections import defaultdict

import aiohttp

from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until


class ApiError(AssertionError):
    def __init__(self, method, path, status, problem):
        super().__init__(f"{method} {path}: {status} {problem}")
        self.status, self.problem = status, problem


def format_mention(record, kind="agent"):
    return f"[@{record['name']}](mention://{kind}/{record['id']})"


class Client:
    """Sends requests with one bearer token, or anonymously if `token` is None."""

    def __init__(self, http, url, token, member_id=None, name=None):
        self.http, self.url, self.token, self.id, self.name = http, url, token, member_id, name

    async def send(self, method, path, body=None, *, headers=None, data=None, **params):
        """Returns the status and the body, which is parsed if it is JSON. `params` is the query string."""
        headers = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | (headers or {})
        params = {
            name: str(value).lower() if isinstance(value, bool) else value for name, value in params.items()
        }
        async with self.http.request(
            method, self.url + path, json=body, data=data, headers=headers, params=params
        ) as response:
            content = await response.read()
            return response.status, json.loads(content) if "json" in response.content_type else content

    async def request(self, method, path, body=None, **options):
        """Returns the body, or raises ApiError for a status of 400 or above."""
        status, content = await self.send(method, path, body, **options)
        if status >= 400:
            raise ApiError(method, path, status, content)
        return content

    async def expect_error(self, method, path, body=None, **options):
        """Returns the problem document of a request that must fail."""
        status, problem = await self.send(method, path, body, **options)
        assert status >= 400, f"Expected an error, but {method} {path} returned {status}: {problem}"
        assert problem["status"] == status
        return problem

    async def get(self, path, **params):
        return await self.request("GET", path, **params)

    async def post(self, path, body=None, **options):
        return await self.request("POST", path, body, **options)

    async def patch(self, path, body, **options):
        return await self.request("PATCH", path, body, **options)

    async def delete(self, path):
        await self.request("DELETE", path)

    async def list_all(self, path, **params):
        """The items of every page."""
        items, cursor = [], {}
        while True:
            page = await self.get(path, **params, **cursor)
            items += page["items"]
            if page["next"] is None:
                return items
            cursor = {"cursor": page["next"]}

    async def create_issue(self, title="A failing test", **fields):
        return await self.post("/v1/issues", {"title": title, **fields})

    async def create_agent(self, name, runtime=None, **fields):
        binding = {"runtime_id": runtime.id} if runtime else {}
        return await self.post("/v1/agents", {"name": name, "access": "workspace", **binding, **fields})

    async def post_comment(self, issue, body, **fields):
        """Returns the comment once it has been routed, with its deliveries."""
        comment = await self.post(f"/v1/issues/{issue['id']}/comments", {"body": body, **fields}, wait=True)
        if comment["routed"]:
            return comment
        return comment | {"deliveries": await self.wait_for_routing(comment["id"])}

    async def preview_comment(self, issue, body, **fields):
        return await self.post(f"/v1/issues/{issue['id']}/comments/preview", {"body": body, **fields})

    async def wait_for_routing(self, trigger_id):
        """Returns all deliveries of a comment or a change."""
        explanation = await wait_until(
            lambda: self.get(f"/v1/triggers/{trigger_id}/explanation"),
            lambda explanation: explanation["rule"],
        )
        return explanation["entry"]["deliveries"]

    async def wait_for_delivery(self, trigger, agent=None, **expected):
        """Returns the delivery once it has the `expected` fields. `trigger` is a comment or a trigger id."""
        trigger_id = trigger if isinstance(trigger, str) else trigger["id"]

        async def get_delivery():
            for delivery in (await self.get(f"/v1/triggers/{trigger_id}"))["deliveries"]:
                if agent is None or delivery["agent_id"] == agent["id"]:
                    return delivery
            return None

        return await wait_until(
            get_delivery,
            lambda delivery: delivery and expected.items() <= delivery.items(),
        )

    async def wait_for_run(self, run_id, **expected):
        """Returns the run once it has the `expected` fields."""
        return await wait_until(
            lambda: self.get(f"/v1/runs/{run_id}"),
            lambda run: expected.items() <= run.items(),
        )


class FakeRuntime:
    """A gateway connection that sends only the frames that a test asks for.

    `frames` holds every frame received, over all connections.
    """

    def __init__(self, owner, record):
        self.owner, self.id, self.token = owner, record["id"], record["token"]
        self.connect_url = record["connect_url"]
        self.frames = []
        self.socket = self._reader_task = None
        self._unread_frames = defaultdict(asyncio.Queue)

    async def connect(self, **hello_fields):
        """Returns once the API reports the runtime as online."""
        await self.disconnect()
        headers = {"Authorization": f"Bearer {self.token}"}
        self.socket = await self.owner.http.ws_connect(self.connect_url, headers=headers)
        self._reader_task = asyncio.create_task(self._read_frames(self.socket))
        await self.send("hello", **{"capacity": 20, "steering": True, "active_run_ids": []} | hello_fields)
        await self.receive_frame("welcome")
        await self.wait_for_presence(online=True)
        return self

    async def disconnect(self):
        if self.socket:
            await self.socket.close()
            await self._reader_task
            self.socket = None

    async def wait_for_close(self):
        """Returns the code with which the gateway closes the socket."""
        await self._wait_for(self._reader_task, "the socket to close", DEFAULT_TIMEOUT_SECONDS)
        return self.socket.close_code

    async def wait_for_presence(self, *, online):
        await wait_until(
            lambda: self.owner.get(f"/v1/runtimes/{self.id}"),
            lambda runtime: runtime["online"] == online,
        )

    async def send(self, frame_type, /, **fields):
        await self.socket.send_json({"type": frame_type, **fields})

    async def receive_frame(self, frame_type, timeout=DEFAULT_TIMEOUT_SECONDS):
        """Returns the oldest unread frame of `frame_type`."""
        return await self._wait_for(self._unread_frames[frame_type].get(), f"a {frame_type!r} frame", timeout)

    def get_frames(self, frame_type):
        return [frame for frame in self.frames if frame["type"] == frame_type]

    async def start_next_run(self):
        """Receive a task, and return it once the API reports its run as running."""
        return await self.start_run(await self.receive_frame("task"))

    async def start_run(self, task):
        await self.send("started", run_id=task["run_id"])
        await self.owner.wait_for_run(task["run_id"], state="running")
        return task

    async def finish_run(self, task, outcome="completed", **fields):
        """Returns the run once the API reports `outcome` as its state."""
        await self.send("finished", run_id=task["run_id"], outcome=outcome, **fields)
        return await self.owner.wait_for_run(task["run_id"], state=outcome)

    async def wait_for_pending_frames(self):
        """Returns once every frame that the scheduler has published so far has arrived.

        The scheduler rejects a report for an unknown run, and the rejection is ordered after those frames.
        """
        await self.send("started", run_id="none", ref="barrier")
        while (await self.receive_frame("rejected"))["ref"] != "barrier":
            pass

    async def _wait_for(self, awaitable, expected, timeout):
        try:
            return await asyncio.wait_for(awaitable, timeout)
        except TimeoutError:
            last_frames = str(self.frames[-5:])[-3000:]
            raise TimeoutError(
                f"Timed out after {timeout} s.\nExpected: {expected}\nLast frames: {last_frames}"
            ) from None

    async def _read_frames(self, socket):
        async for message in socket:
            if message.type == aiohttp.WSMsgType.TEXT:
                frame = message.json()
                self.frames.append(frame)
                self._unread_frames[frame["type"]].put_nowait(frame)
