"""A runtime that follows docs/runtime-protocol.md, with a short delay in place of a coding tool."""

import asyncio
import itertools
import json
from contextlib import suppress

import aiohttp

_RESEND_INTERVAL_SECONDS = 5


class SimulatedRuntime:
    def __init__(self, http, record, history, rng):
        self.id = record["id"]
        self.received_comment_ids = set()
        self._http, self._record, self._history, self._rng = http, record, history, rng
        self._steer_ids_by_executing_run = {}
        self._unacknowledged_reports = {}
        self._refs = itertools.count()
        self._send_queue = asyncio.Queue()

    @property
    def is_idle(self):
        return not self._steer_ids_by_executing_run and not self._unacknowledged_reports

    async def run_forever(self):
        url, headers = self._record["connect_url"], {"Authorization": f"Bearer {self._record['token']}"}
        while True:
            with suppress(aiohttp.ClientError, OSError):
                socket = await asyncio.wait_for(self._http.ws_connect(url, headers=headers, heartbeat=6), 5)
                async with socket:
                    await self._serve_connection(socket)
            await asyncio.sleep(self._rng.uniform(0.1, 0.5))

    async def _serve_connection(self, socket):
        self._send_queue = asyncio.Queue()
        active_run_ids = list(self._get_active_run_ids())
        hello = {"type": "hello", "capacity": 100, "steering": True, "active_run_ids": active_run_ids}
        for frame in (hello, *self._unacknowledged_reports.values()):
            self._send_queue.put_nowait(frame)
        tasks = [
            asyncio.create_task(self._send_frames(socket, self._send_queue)),
            asyncio.create_task(self._resend_reports()),
        ]
        try:
            async for message in socket:
                if message.type == aiohttp.WSMsgType.TEXT:
                    self._handle_frame(json.loads(message.data))
        finally:
            for task in tasks:
                task.cancel()

    async def _resend_reports(self):
        """An acknowledgement can be lost while the socket stays open."""
        while True:
            overdue_refs = set(self._unacknowledged_reports)
            await asyncio.sleep(_RESEND_INTERVAL_SECONDS)
            for ref, frame in self._unacknowledged_reports.items():
                if ref in overdue_refs:
                    self._send_queue.put_nowait(frame)

    async def _send_frames(self, socket, queue):
        with suppress(aiohttp.ClientError, OSError):
            while True:
                await socket.send_json(await queue.get())

    def _get_active_run_ids(self):
        reports = self._unacknowledged_reports.values()
        finishing_run_ids = (frame["run_id"] for frame in reports if frame["type"] == "finished")
        return {*self._steer_ids_by_executing_run, *finishing_run_ids}

    def _handle_frame(self, frame):
        run_id = frame.get("run_id")
        steer_ids = self._steer_ids_by_executing_run.get(run_id)
        is_executing = steer_ids is not None
        match frame["type"]:
            case "ack" | "rejected":
                self._unacknowledged_reports.pop(frame.get("ref"), None)
            case "task" if run_id not in self._get_active_run_ids():
                self._start_run(frame)
            case "steer" if is_executing and frame["steer_id"] not in steer_ids:
                steer_ids.add(frame["steer_id"])
                self._record_comments("steered", run_id, [frame["comment_id"]])
                self._send_report("steer_read", run_id, comment_id=frame["comment_id"], step=1)
            case "stop" if is_executing:
                # A real tool does not exit instantly, and the next run must wait until it has.
                asyncio.get_running_loop().call_later(0.03, self._end_run, run_id, "cancelled")
            case "stop" if run_id not in self._get_active_run_ids():
                self._send_report("finished", run_id, outcome="cancelled")

    def _start_run(self, task):
        run_id, comment_ids = task["run_id"], [comment["id"] for comment in task["comments"]]
        self._steer_ids_by_executing_run[run_id] = set()
        self._record_comments(
            "started", run_id, comment_ids, issue_id=task["issue"]["id"], agent_id=task["agent_id"]
        )
        self._send_report("started", run_id)
        duration_seconds = self._rng.choice((0, 0.02, 0.1, 0.3))
        asyncio.get_running_loop().call_later(duration_seconds, self._end_run, run_id, "completed")

    def _record_comments(self, entry_type, run_id, comment_ids, **fields):
        self.received_comment_ids.update(comment_ids)
        self._history.add_entry(entry_type, run_id=run_id, comment_ids=comment_ids, **fields)

    def _end_run(self, run_id, outcome):
        if self._steer_ids_by_executing_run.pop(run_id, None) is None:
            return
        has_output = outcome == "completed" and self._rng.random() < 0.2
        self._history.add_entry("ended", run_id=run_id, output_marker=run_id if has_output else None)
        self._send_report(
            "finished", run_id, outcome=outcome, output=f"output #{run_id}" if has_output else None
        )

    def _send_report(self, frame_type, run_id, **fields):
        ref = str(next(self._refs))
        frame = self._unacknowledged_reports[ref] = {
            "type": frame_type,
            "run_id": run_id,
            "ref": ref,
            **fields,
        }
        self._send_queue.put_nowait(frame)
