"""The set-up of the run tests: a workspace owner, the agent Ada on a fake runtime, and one issue."""

from typing import NamedTuple

from tests.support.waiting import wait_until


def extract_ids(items):
    return [item["id"] for item in items]


class StartedRun(NamedTuple):
    comment: dict
    task: dict


class RunScenario:
    def __init__(self, team, runtime, agent, issue):
        self.team, self.owner, self.runtime, self.agent, self.issue = team, team.owner, runtime, agent, issue

    async def mention_agent(self, mode=None, *, author=None, issue=None, text="go", **fields):
        """Return the comment, extended with the `run_id` of its delivery."""
        delivery = {self.agent["id"]: mode} if mode else {}
        comment = await (author or self.owner).post_comment(
            issue or self.issue, f"@Ada {text}", delivery=delivery, **fields
        )
        return comment | {"run_id": comment["deliveries"][0]["run_id"]}

    async def start_run(self, **options):
        """Mention the agent, and start the resulting run on the runtime."""
        return StartedRun(await self.mention_agent(**options), await self.runtime.start_next_run())

    async def update_agent(self, **fields):
        await self.owner.patch(f"/v1/agents/{self.agent['id']}", fields)

    async def disconnect_runtime(self):
        await self.runtime.disconnect()
        await self.runtime.wait_for_presence(online=False)

    async def stop_run(self, run):
        await self.owner.post(f"/v1/runs/{run['run_id']}/stop")
        return await self.owner.wait_for_run(run["run_id"], state="cancelled")

    async def retry_run(self, run):
        """Return the successor's id."""
        await self.owner.post(f"/v1/runs/{run['run_id']}/retry")
        retried_run = await wait_until(
            lambda: self.owner.wait_for_run(run["run_id"]), lambda latest: latest["retried_as"]
        )
        return retried_run["retried_as"]

    def build_delivery_path(self, comment, action, agent=None):
        return f"/v1/triggers/{comment['id']}/deliveries/{(agent or self.agent)['id']}/{action}"

    async def list_received_tasks(self):
        """Return the runtime's `task` frames, once the scheduler has processed all of its reports."""
        await self.runtime.wait_for_pending_frames()
        # Within a batch, tasks are sent after the acknowledgements, so a second round trip is needed.
        await self.runtime.wait_for_pending_frames()
        return self.runtime.get_frames("task")

    async def send_report(self, frame_type, **fields):
        """Return the `ack` or `rejected` response."""
        ref = f"ref{len(self.runtime.frames)}"
        await self.runtime.send(frame_type, ref=ref, **fields)

        def find_response():
            return next((frame for frame in self.runtime.frames if frame.get("ref") == ref), None)

        return await wait_until(find_response)

    async def list_comments(self):
        return await self.owner.list_all(f"/v1/issues/{self.issue['id']}/comments")

    async def wait_for_inbox_items(self, kind, member=None):
        async def list_items():
            return [
                item for item in await (member or self.owner).list_all("/v1/inbox") if item["kind"] == kind
            ]

        return await wait_until(list_items)

    async def wait_for_steps(self, task, min_count):
        path = f"/v1/runs/{task['run_id']}/steps"
        return await wait_until(
            lambda: self.owner.list_all(path, limit=500), lambda steps: len(steps) >= min_count
        )
