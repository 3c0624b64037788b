"""The event stream: its events, their audience, and resuming after a disconnect."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from tests.support.factories import build_issue_path
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS

pytestmark = pytest.mark.usefixtures("no_scans")


class EventStream:
    def __init__(self, lines):
        self._lines = lines

    async def read_event(self):
        """The next event, with its `position`, or None once the server has ended the stream."""
        fields = {}
        while line := await asyncio.wait_for(self._lines.readline(), DEFAULT_TIMEOUT_SECONDS):
            name, _, value = line.decode().strip().partition(": ")
            if not line.strip() and "data" in fields:
                return json.loads(fields["data"]) | {"position": fields["id"]}
            fields[name] = value
        return None

    async def read_until(self, event_type, subject_id=None):
        events = [await self.read_event()]
        while not (events[-1]["type"] == event_type and subject_id in (None, events[-1]["id"])):
            events.append(await self.read_event())
        return events


@asynccontextmanager
async def open_stream(client, after=None, **params):
    headers = {"Authorization": f"Bearer {client.token}"} | ({"Last-Event-ID": after} if after else {})
    async with client.http.get(f"{client.url}/v1/stream", headers=headers, params=params) as response:
        stream = EventStream(response.content)
        stream.start_event = await stream.read_event()
        assert stream.start_event["type"] == "ready"
        if after is None:
            # A busy replica may still be sending earlier events, so start after a marker event.
            await client.post("/v1/inbox/mark", {"ids": []})
            stream.start_event = (await stream.read_until("inbox.updated"))[-1]
        yield stream


async def test_stream_reports_a_run_from_its_comment_to_its_reply(team, runtime, ada, issue):
    await runtime.connect()
    async with open_stream(team.owner, issue_id=issue["key"]) as stream:
        await team.owner.create_issue("Another")
        comment = await team.owner.post_comment(issue, "@Ada go")
        await runtime.finish_run(await runtime.start_next_run(), output="Done.")

        events = await stream.read_until("inbox.updated")

    assert (events[0]["type"], events[0]["id"]) == ("comment.created", comment["id"])
    assert {"delivery.updated", "run.updated", "run.finished"} <= {event["type"] for event in events}
    assert {event["issue_id"] for event in events} == {issue["id"], None}


async def test_stream_resumes_from_any_position_without_loss_or_duplicates(team):
    async with open_stream(team.owner) as stream:
        await asyncio.gather(*(team.owner.create_issue() for _ in range(2)))
        last = await team.owner.create_issue()
        events = [stream.start_event, *await stream.read_until("change.created", last["change_id"])]

    for index, event in enumerate(list(events)):
        async with open_stream(team.owner, event["position"]) as stream:
            newest = await team.owner.create_issue()
            resumed_events = await stream.read_until("change.created", newest["change_id"])
        assert resumed_events[:-2] == events[index + 1 :]
        events += resumed_events[-2:]


@pytest.mark.parametrize("position", ["00.~", "8200.~", f"82.000000.{'0' * 28}"])
async def test_unavailable_position_yields_a_reset(team, position):
    async with open_stream(team.owner, position) as stream:
        assert (await stream.read_event())["type"] == "reset"


async def test_future_position_does_not_suppress_events(team):
    async with open_stream(team.owner, "FF.~") as stream:
        await stream.read_until("issue.created", (await team.owner.create_issue())["id"])


async def test_member_receives_no_private_event_live_or_replayed(team, other_team, issue):
    bob = await team.add_member("Bob")
    await team.add_member("Cat")
    async with open_stream(bob) as stream:
        runtime = await team.add_runtime()
        secret = await team.owner.create_agent("Secret", runtime, access="only_me")
        token, foreign_issue = await team.owner.post("/v1/tokens", {}), await other_team.owner.create_issue()
        await team.owner.post_comment(issue, "@Cat private-text")
        last = await team.owner.create_issue()
        live_events = await stream.read_until("issue.created", last["id"])
    async with open_stream(bob, stream.start_event["position"]) as stream:
        assert await stream.read_until("issue.created", last["id"]) == live_events

    for private_value in (
        runtime.id,
        secret["id"],
        token["id"],
        foreign_issue["id"],
        "inbox.updated",
        "private-text",
    ):
        assert private_value not in str(live_events)


@pytest.mark.parametrize("revoked_resource", ["token", "member"])
async def test_revocation_ends_the_stream_before_any_later_event(team, revoked_resource):
    bob = await team.add_member("Bob")
    async with open_stream(bob) as stream:
        if revoked_resource == "token":
            await bob.delete(f"/v1/tokens/{(await bob.list_all('/v1/tokens'))[0]['id']}")
        else:
            await team.owner.delete(f"/v1/members/{bob.id}")
        await team.owner.create_issue()

        assert await stream.read_event() is None


async def test_stream_opened_while_the_last_one_closes_stays_open(team, issue):
    for _ in range(15):
        async with open_stream(team.owner) as stream:
            comment = await team.owner.post(build_issue_path(issue, "/comments"), {"body": "a"})
            await stream.read_until("comment.created", comment["id"])
        await team.owner.post(build_issue_path(issue, "/comments"), {"body": "b"})
