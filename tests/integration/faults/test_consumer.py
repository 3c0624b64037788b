"""A consumer's handling of each kind of failure, and the operator's repairs."""

import pytest
from pydantic import TypeAdapter

from callup_chassis.errors import TransientError, WriteConflictError
from callup_chassis.kafka import consumer as kafka_consumer
from callup_chassis.kafka.records import ProducerRecord
from callup_ops.pipeline_admin import PipelineAdmin
from tests.support.waiting import wait_until


class RecordingHandler:
    """Events are strings, keyed by their first character. A batch is recorded atomically."""

    def __init__(self, service, errors_by_event):
        self.service, self.errors_by_event, self.handled_events, self.failure_count = (
            service,
            errors_by_event,
            [],
            0,
        )
        self.admin = PipelineAdmin(service)
        self.consumer = service.create_consumer("triggers", TypeAdapter(str), self._handle_events)

    async def _handle_events(self, events):
        for event in self.errors_by_event.keys() & events:
            self.failure_count += 1
            raise self.errors_by_event[event]
        self.handled_events += events

    async def publish_events(self, *events):
        await self.service.kafka.publish(
            ProducerRecord("triggers", event[0], f'"{event}"'.encode()) for event in events
        )

    async def wait_for_parked_keys(self, **expected):
        async def read_counts():
            return {row.key: row.count for row in await self.admin.list_parked_keys()}

        await wait_until(read_counts, expected.__eq__)
        return await self.admin.list_parked_keys()


@pytest.fixture
def start_consumer(create_service, run_in_background):
    async def start_recorder(errors_by_event=None, **settings):
        recorder = RecordingHandler(await create_service(**settings), errors_by_event or {})
        run_in_background(recorder.consumer.run)
        await recorder.service.kafka.broker.start()
        return recorder

    return start_recorder


async def test_handler_error_parks_key_from_failed_record_and_replay_keeps_order(start_consumer):
    recorder = await start_consumer({"a2": KeyError()})
    await recorder.publish_events("a1", "b1", "a2", "a3", "b2")
    await recorder.wait_for_parked_keys(a=2)
    await recorder.publish_events("a4", "b3")
    [row] = await recorder.wait_for_parked_keys(a=3)
    await wait_until(lambda: "b3" in recorder.handled_events)
    assert (sorted(recorder.handled_events), row.cause, row.replay) == (
        ["a1", "b1", "b2", "b3"],
        "KeyError",
        False,
    )

    recorder.errors_by_event = {"a3": ValueError()}
    await recorder.admin.replay_key("triggers", "a")
    await wait_until(recorder.admin.list_parked_keys, lambda rows: rows[0].cause == "ValueError")
    recorder.errors_by_event = {}
    await recorder.admin.replay_key("triggers", "a")
    await recorder.publish_events("a5")

    await wait_until(lambda: "a5" in recorder.handled_events)
    await recorder.wait_for_parked_keys()
    assert [event for event in recorder.handled_events if event[0] == "a"] == ["a1", "a2", "a3", "a4", "a5"]


async def test_key_stays_parked_after_rebalance_until_its_record_is_skipped(start_consumer):
    first = await start_consumer({"a1": KeyError()}, instance_id="first")
    await first.publish_events("a1", "a2")
    await first.wait_for_parked_keys(a=2)
    await first.consumer.stop()
    [group] = await first.service.kafka.admin.describe_consumer_groups(
        [f"{first.service.settings.prefix}.router.triggers"]
    )
    assert group.groups[0][5] == [], "a clean stop leaves the group, even with an instance id"

    second = await start_consumer(instance_id="second")
    await second.publish_events("a3", "b1")
    await wait_until(lambda: second.handled_events)
    assert second.handled_events == ["b1"]
    await second.admin.skip_parked_record("triggers", "a")

    await wait_until(lambda: second.handled_events == ["b1", "a2", "a3"])
    assert [entry.content.value async for entry in second.admin.iterate_dead_letters()] == [b'"a1"']


async def test_transient_error_keeps_offset_uncommitted(start_consumer):
    recorder = await start_consumer({"a1": TransientError()})
    await recorder.publish_events("a1", "b1")
    await wait_until(lambda: recorder.failure_count > 3)
    assert (recorder.handled_events, await recorder.admin.list_parked_keys()) == ([], [])
    assert (await recorder.admin.get_consumer_lag())[0].records == 2

    recorder.errors_by_event = {}

    await wait_until(recorder.admin.get_consumer_lag, lambda rows: rows[0].records == 0)
    assert recorder.handled_events == ["a1", "b1"]


async def test_persistent_write_conflict_parks_key_and_replays_automatically(start_consumer, monkeypatch):
    monkeypatch.setattr(kafka_consumer, "_CONFLICT_TIMEOUT_SECONDS", 0.1)
    recorder = await start_consumer({"a1": WriteConflictError()})
    await recorder.publish_events("a1", "b1", "a2")
    await recorder.wait_for_parked_keys(a=2)
    await wait_until(lambda: recorder.handled_events == ["b1"])

    recorder.errors_by_event = {}

    await wait_until(lambda: recorder.handled_events == ["b1", "a1", "a2"])
