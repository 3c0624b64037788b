"""A record that Kafka refuses is parked with its key, and the service keeps running."""

import pytest

from callup_chassis.kafka.aiokafka_internals import set_topic_setting
from callup_chassis.kafka.client import RecordRefusedError
from callup_chassis.kafka.records import ProducerRecord
from callup_chassis.outbox.transaction import Transaction, VersionedDocument
from callup_ops.pipeline_admin import PipelineAdmin
from tests.integration.faults.topics import read_values
from tests.support.waiting import wait_until

LARGE_VALUE = b"x" * 100_000


async def lower_size_limit(service):
    """Returns once the broker refuses LARGE_VALUE on `issues`."""
    name = service.kafka.topic_names["issues"]
    assert await set_topic_setting(service.kafka.admin, name, "max.message.bytes", "50000") == (0, None)

    async def is_refused():
        try:
            await service.kafka.publish([ProducerRecord("issues", "probe", LARGE_VALUE)])
        except RecordRefusedError:
            return True
        return False

    await wait_until(is_refused)


async def test_refused_record_delays_only_its_key_until_setup_raises_the_limit(
    create_service, run_in_background
):
    first, second, document = (
        await create_service("comments"),
        await create_service("comments"),
        VersionedDocument(),
    )
    first_outbox, second_outbox, admin = (
        await first.create_outbox(),
        await second.create_outbox(),
        PipelineAdmin(first),
    )
    run_in_background(
        first_outbox.run, second_outbox.run, first.kafka.monitor_producer, second.kafka.monitor_producer
    )
    await lower_size_limit(first)

    async def commit_records(outbox, **values_by_key):
        transaction = Transaction()
        transaction.compare_and_set(
            first.mongo.get_collection("comments", "documents"), "document", document, {}
        )
        transaction.records += [ProducerRecord("issues", key, value) for key, value in values_by_key.items()]
        await outbox.commit(transaction)

    async def read_distinct(key):
        return list(dict.fromkeys(await read_values(first, "issues", key)))

    await commit_records(first_outbox, a=LARGE_VALUE, b=b"b1")
    await commit_records(first_outbox, a=b"a2", b=b"b2")
    await wait_until(lambda: first_outbox.rows.find({"unsent": True}), lambda rows: not rows)
    await commit_records(second_outbox, a=b"a3", b=b"b3")

    assert await wait_until(lambda: read_distinct("b"), lambda values: b"b3" in values) == [
        b"b1",
        b"b2",
        b"b3",
    ]
    assert await read_distinct("a") == []
    [refused] = await admin.list_refused_keys()
    assert (refused.service, refused.topic, refused.key, refused.count) == (
        "comments",
        "issues",
        "a",
        3,
    )
    assert "max.message.bytes" in refused.cause

    await first.kafka.create_topics()

    await wait_until(admin.list_refused_keys, lambda rows: not rows)
    await commit_records(second_outbox, a=b"a4")
    expected = [LARGE_VALUE, b"a2", b"a3", b"a4"]
    assert await wait_until(lambda: read_distinct("a"), lambda values: b"a4" in values) == expected


async def test_records_queued_behind_a_refused_batch_do_not_overtake_it(create_service):
    service = await create_service("comments")
    await lower_size_limit(service)
    # The first value fills a batch, so the second one is in the next batch.
    records = [ProducerRecord("issues", "a", LARGE_VALUE * 6), ProducerRecord("issues", "a", b"second")]

    with pytest.raises(RecordRefusedError):
        await (await service.kafka.enqueue_records(records, service.kafka.refusal_count))
    await service.kafka.publish([ProducerRecord("issues", "a", b"after the refusal")])

    assert await read_values(service, "issues", "a") == [b"after the refusal"]


async def test_producer_recovers_when_the_broker_rejects_its_sequence_number(create_service):
    service = await create_service("comments")
    await service.kafka.publish([ProducerRecord("issues", "a", b"first")])
    sequence_numbers = service.kafka._producer._txn_manager._sequence_numbers
    for partition in sequence_numbers:
        sequence_numbers[partition] += 10

    with pytest.raises(RecordRefusedError, match="OutOfOrderSequenceNumber"):
        await service.kafka.publish([ProducerRecord("issues", "a", b"refused")])
    await service.kafka.publish([ProducerRecord("issues", "a", b"second")])

    assert await read_values(service, "issues", "a") == [b"first", b"second"]
