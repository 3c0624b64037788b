"""A mixed load of mentions, replies, steers, restarts, edits and revocations, recorded in a history."""

import asyncio
import hashlib
import itertools
import json
import random
import uuid
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiokafka import AIOKafkaConsumer

from callup_local.credentials import build_kafka_arguments
from tests.chaos.checker import TERMINAL_STATES
from tests.chaos.history import History
from tests.chaos.simulated_runtime import SimulatedRuntime
from tests.support.api import ApiError, Client, format_mention
from tests.support.team import create_team
from tests.support.waiting import wait_until

_ACTION_WEIGHTS = {
    "mention": 50,
    "reply": 15,
    "steer": 15,
    "restart": 5,
    "edit": 7,
    "remove_mention": 3,
    "burst": 5,
}
_KINDS_THAT_MAY_NOT_RUN = ("remove_mention", "before_revocation", "after_revocation")
_RUNTIME_COUNT = 8
_REQUEST_TIMEOUT_SECONDS = 10
_MAX_CONCURRENT_PROBES = 64
_MAX_CATCH_UP_SECONDS = 5


class RetryingClient(Client):
    """Retries a request with the same Idempotency-Key until it gets a final response."""

    def __init__(self, http, url, token, member_id, history):
        super().__init__(http, url, token, member_id)
        self._history = history

    async def send(self, method, path, body=None, **options):
        headers = {"Idempotency-Key": str(uuid.uuid4())} if method == "POST" else {}
        while True:
            try:
                async with asyncio.timeout(_REQUEST_TIMEOUT_SECONDS):
                    status, content = await super().send(method, path, body, headers=headers, **options)
            except (aiohttp.ClientError, OSError) as error:
                status = type(error).__name__
            else:
                if status not in (408, 429, 503):
                    return status, content
            self._history.add_entry("retried", cause=status)
            await asyncio.sleep(1 if status in (429, 503) else 0.2)

    async def request(self, method, path, body=None, **options):
        """Every request of the load is valid, so an error is recorded for the checker."""
        try:
            return await super().request(method, path, body, **options)
        except ApiError as error:
            self._history.add_entry("rejected", request=path, status=f"{error.status} {error.problem}")
            raise


class Load:
    def __init__(self, team, seed, rate):
        self.history = History()
        self.comment_count = 0
        self.is_paused = False
        self.tasks = []
        self._team, self._rng, self._rate = team, random.Random(seed), rate
        self._owner = self._create_client(team.owner.token, team.owner.id)
        self._runtimes, self._agents, self._issues, self._writer_tasks = [], [], [], []
        self._restricted_agent = None
        self._used_pairs, self._thread_root_ids = {}, {}
        self._markers = itertools.count()
        self._is_writing = True
        self._pending_comment_ids = {}
        """By marker, comments that must reach a run. The id is None until the API acknowledges one."""
        self._consumed_events = set()

    async def start(self, settings, issue_count, writer_count):
        """Returns once a comment has reached every runtime and the writers have started."""
        self.tasks.append(asyncio.create_task(self._consume_events(settings)))
        for index in range(_RUNTIME_COUNT):
            record = await self._owner.post("/v1/runtimes", {"name": f"runtime {index}"})
            runtime = SimulatedRuntime(self._team.http, record, self.history, self._rng)
            self._runtimes.append(runtime)
            self.tasks.append(asyncio.create_task(runtime.run_forever()))
            self._agents.append(
                await self._owner.create_agent(f"Agent{index}", runtime, max_concurrent_runs=50)
            )
        self._restricted_agent = await self._owner.create_agent(
            "Restricted", self._runtimes[0], access="specific_people"
        )
        self._issues = [await self._owner.create_issue(f"Issue {index}") for index in range(issue_count)]
        # One issue per agent: without fencing, concurrent comments on one issue would fail the set-up.
        await self._post_and_wait_for_runs(
            list(zip(itertools.cycle(self._issues), self._agents)), "probe", 120
        )
        interval_seconds = writer_count / self._rate
        self._writer_tasks = [
            asyncio.create_task(self._run_writer(interval_seconds)) for _ in range(writer_count)
        ]
        self._writer_tasks.append(asyncio.create_task(self._run_revocations()))
        self.tasks += self._writer_tasks

    async def probe_agents(self, timeout=120):
        """Mention each runtime's agent. Returns once these and all earlier comments have reached a run."""
        pairs = [(self._rng.choice(self._issues), agent) for agent in self._agents]
        await self._post_and_wait_for_runs(pairs, "probe", timeout)

    async def wait_for_comments(self, count):
        """Returns once `count` more comments have been acknowledged."""
        expected_count = self.comment_count + count
        await wait_until(lambda: self.comment_count, lambda actual_count: actual_count >= expected_count)

    async def finish(self, timeout):
        """Stop writing, drain, and record the API's final state. The checker reports a drain's timeout."""
        self._is_writing = False
        with suppress(TimeoutError, AssertionError):
            async with asyncio.timeout(timeout):
                await asyncio.gather(*self._writer_tasks)
                await self._post_and_wait_for_runs(list(self._used_pairs.values()), "last", timeout)
                await wait_until(self._is_drained, timeout=timeout)
        expected_events = set()
        for issue in self._issues:
            for comment in await self._owner.list_all(f"/v1/issues/{issue['id']}/comments", limit=500):
                marker = comment["body"].rpartition("#")[2]
                self.history.add_entry(
                    "comment", id=comment["id"], marker=marker, deliveries=comment["deliveries"]
                )
                expected_events.add(("callup.comment.created", comment["id"]))
            for run in await self._owner.list_all(f"/v1/issues/{issue['id']}/runs", limit=500):
                self.history.add_entry("run", id=run["id"], state=run["state"], reason=run["reason"])
                if run["state"] in TERMINAL_STATES:
                    expected_events.add(("callup.run.finished", run["id"]))
        with suppress(AssertionError):
            await wait_until(lambda: expected_events <= self._consumed_events, timeout=timeout / 2)

    async def _consume_events(self, settings):
        """Reads the public topics as an external consumer does."""
        topics = [f"{settings.prefix}.{name}.v1" for name in ("issues", "runs", "directory")]
        async with AIOKafkaConsumer(
            *topics, auto_offset_reset="earliest", request_timeout_ms=5000, **build_kafka_arguments(settings)
        ) as consumer:
            while True:
                for record in itertools.chain(*(await consumer.getmany(timeout_ms=1000)).values()):
                    self._record_event(record)
                await asyncio.sleep(0.2)

    def _record_event(self, record):
        if f'"/workspaces/{self._team.id}"'.encode() not in (record.value or b""):
            return
        event = json.loads(record.value)
        self.history.add_entry(
            "event",
            topic=record.topic,
            key=record.key.decode(),
            sequence=int(event["sequence"]),
            event_type=event["type"],
            resource_id=event["data"].get("id"),
            digest=hashlib.blake2b(record.value, digest_size=6).hexdigest(),
        )
        self._consumed_events.add((event["type"], event["data"].get("id")))

    async def _is_drained(self):
        """A run's projection changes last, and its output is posted in the same transaction."""
        if not all(runtime.is_idle for runtime in self._runtimes):
            return False
        for entry in self.history.list_entries("started"):
            if ("callup.run.finished", entry["run_id"]) not in self._consumed_events:
                return False
        return not (await self._owner.get("/v1/runs", active=True, limit=1))["items"]

    async def _post_and_wait_for_runs(self, pairs, kind, timeout):
        semaphore = asyncio.Semaphore(_MAX_CONCURRENT_PROBES)

        async def post_probe(issue, agent):
            async with semaphore:
                await self._post_comment(self._owner, issue, agent, kind)

        await asyncio.gather(*(post_probe(issue, agent) for issue, agent in pairs))
        pending_markers = set(self._pending_comment_ids)

        def update_pending_markers():
            for marker in list(pending_markers):
                comment_id = self._pending_comment_ids[marker]
                if any(comment_id in runtime.received_comment_ids for runtime in self._runtimes):
                    pending_markers.remove(marker)
                    del self._pending_comment_ids[marker]
            return pending_markers

        await wait_until(update_pending_markers, lambda markers: not markers, timeout)

    async def _run_writer(self, interval_seconds):
        due_at = self.history.elapsed_seconds + self._rng.random() * interval_seconds
        while self._is_writing:
            await asyncio.sleep(due_at - self.history.elapsed_seconds)
            due_at = max(due_at, self.history.elapsed_seconds - _MAX_CATCH_UP_SECONDS)
            due_at += interval_seconds * self._rng.uniform(0.5, 1.5)
            if self.is_paused:
                continue
            issue_index = self._rng.randrange(len(self._issues))
            agent = self._agents[(issue_index + self._rng.randrange(2)) % len(self._agents)]
            [kind] = self._rng.choices([*_ACTION_WEIGHTS], _ACTION_WEIGHTS.values())
            with suppress(ApiError):
                await self._perform_action(self._issues[issue_index], agent, kind)

    async def _perform_action(self, issue, agent, kind):
        root_id = self._thread_root_ids.get((issue["id"], agent["id"]))
        if kind == "reply" and root_id:
            await self._post_comment(self._owner, issue, agent, kind, parent_id=root_id)
            return
        delivery_choice = kind if kind in ("steer", "restart") else "after"
        if kind in ("steer", "restart", "burst"):
            await self._post_comment(self._owner, issue, agent, "mention")
        posted = await self._post_comment(self._owner, issue, agent, kind, delivery_choice)
        if kind == "mention":
            self._thread_root_ids[issue["id"], agent["id"]] = posted["id"]
        elif kind in ("edit", "remove_mention"):
            mention_removed = kind == "remove_mention"
            body = f"{'' if mention_removed else format_mention(agent)} edited #{posted['marker']}"
            await self._owner.patch(f"/v1/comments/{posted['id']}", {"body": body})
            self.history.add_entry("edited", id=posted["id"], mention_removed=mention_removed)

    async def _run_revocations(self):
        """Repeatedly, a new member gets Access, uses it, loses it, and immediately tries again."""
        agent, issue = self._restricted_agent, self._issues[0]
        agent_path, guest_numbers = f"/v1/agents/{agent['id']}", itertools.count()
        while self._is_writing:
            name = f"Guest{next(guest_numbers)}"
            with suppress(ApiError):
                code = (await self._owner.post("/v1/invitations", {}))["code"]
                member = await self._create_client(None).post("/v1/members", {"code": code, "name": name})
                guest = self._create_client(member["token"], member["id"])
                await self._owner.patch(agent_path, {"allowed_member_ids": [guest.id]})
                await self._post_comment(guest, issue, agent, "before_revocation")
                await asyncio.sleep(self._rng.choice((0, 0.5)))
                await self._owner.patch(agent_path, {"allowed_member_ids": []})
                self.history.add_entry("revoked", member_id=guest.id, agent_id=agent["id"])
                await self._post_comment(guest, issue, agent, "after_revocation")
            await asyncio.sleep(1)
            while self.is_paused:
                await asyncio.sleep(1)

    async def _post_comment(self, member, issue, agent, kind, delivery_choice="after", parent_id=None):
        """Returns the history entry."""
        marker, sent_at = str(next(self._markers)), self.history.elapsed_seconds
        body = f"{'' if parent_id else format_mention(agent)} please #{marker}"
        request = {"body": body, "parent_id": parent_id, "delivery": {agent["id"]: delivery_choice}}
        self._used_pairs[issue["id"], agent["id"]] = issue, agent
        must_run = kind not in _KINDS_THAT_MAY_NOT_RUN
        if must_run:
            self._pending_comment_ids[marker] = None
        comment = await member.post(f"/v1/issues/{issue['id']}/comments", request)
        if must_run:
            self._pending_comment_ids[marker] = comment["id"]
        self.comment_count += 1
        return self.history.add_entry(
            "posted",
            id=comment["id"],
            marker=marker,
            sent_at=sent_at,
            issue_id=issue["id"],
            agent_id=agent["id"],
            member_id=member.id,
            kind=kind,
        )

    def _create_client(self, token, member_id=None):
        return RetryingClient(self._team.http, self._team.url, token, member_id, self.history)


@asynccontextmanager
async def run_load(stack, *, seed=0, rate=40, writer_count=8, issue_count=16):
    """`rate` is in actions per second, each of one or two comments."""
    async with create_team(stack) as team:
        load = Load(team, seed, rate)
        try:
            await load.start(stack.settings, issue_count, writer_count)
            yield load
        finally:
            for task in load.tasks:
                task.cancel()
            for result in await asyncio.gather(*load.tasks, return_exceptions=True):
                if isinstance(result, Exception) and not isinstance(result, ApiError):
                    raise result
