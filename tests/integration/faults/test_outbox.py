"""The outbox and its transactions, with replicas that crash."""

import asyncio
import time

import pytest
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest
from pymongo import MongoClient

from callup_chassis.errors import WriteConflictError
from callup_chassis.kafka.records import ProducerRecord
from callup_chassis.outbox.transaction import Transaction, VersionedDocument
from callup_contracts import limits
from tests.integration.faults.topics import read_values
from tests.support.waiting import wait_until


async def commit_values(service, outbox, document, *values, transaction_id=None):
    transaction = Transaction()
    transaction.id = transaction_id or transaction.id
    transaction.compare_and_set(service.mongo.get_collection("router", "documents"), "document", document, {})
    transaction.records += [ProducerRecord("triggers", "document", value) for value in values]
    await outbox.commit(transaction)
    return transaction.id


async def wait_for_distinct_values(service, count):
    """Duplicates are removed, because delivery is at least once."""

    async def read_distinct_values():
        return list(dict.fromkeys(await read_values(service, "triggers")))

    return await wait_until(read_distinct_values, lambda distinct_values: len(distinct_values) >= count)


@pytest.mark.parametrize("orphaned_count", [1, 30])
async def test_orphaned_rows_are_published_first_despite_clock_skew(
    create_service, run_in_background, orphaned_count
):
    crashed, surviving, document = await create_service(), await create_service(), VersionedDocument()
    crashed_outbox, outbox = await crashed.create_outbox(), await surviving.create_outbox()
    values = [b"%d" % index for index in range(orphaned_count + 1)]
    for index, value in enumerate(values[:-1]):
        await commit_values(crashed, crashed_outbox, document, value, transaction_id=f"ff{99 - index}")

    await commit_values(surviving, outbox, document, values[-1])
    run_in_background(outbox.run)

    assert await wait_for_distinct_values(surviving, len(values)) == values


async def test_alternating_replicas_preserve_record_order(create_service, run_in_background):
    services, document = [await create_service(), await create_service()], VersionedDocument()
    outboxes = [await service.create_outbox() for service in services]
    run_in_background(*(outbox.run for outbox in outboxes))
    values = [b"%d" % index for index in range(40)]

    for index, value in enumerate(values):
        await commit_values(services[index % 2], outboxes[index % 2], document, value)

    assert await wait_for_distinct_values(services[0], len(values)) == values


async def test_row_is_not_marked_sent_before_its_predecessor(create_service, run_in_background, monkeypatch):
    """Otherwise another replica would send the key's next record ahead of an unacknowledged one."""
    stalled, other, document = await create_service(), await create_service(), VersionedDocument()
    enqueue_records = stalled.kafka.enqueue_records

    async def enqueue_without_acknowledgement(records, _refusal_count):
        return asyncio.Future() if list(records) else await enqueue_records([])

    monkeypatch.setattr(stalled.kafka, "enqueue_records", enqueue_without_acknowledgement)
    outbox, other_outbox = await stalled.create_outbox(), await other.create_outbox()
    run_in_background(outbox.run)
    await commit_values(stalled, outbox, document, b"first")
    await commit_values(stalled, outbox, document)
    # Time for several rounds of marking, none of which may mark anything.
    await asyncio.sleep(0.3)

    await commit_values(other, other_outbox, document, b"second")

    assert len(await outbox.rows.find({"unsent": True})) == 3
    run_in_background(other_outbox.run)
    assert await wait_for_distinct_values(other, 2) == [b"first", b"second"]


async def test_transaction_with_large_records_is_published_completely(create_service, run_in_background):
    service = await create_service()
    outbox = await service.create_outbox()
    run_in_background(outbox.run)
    values = [bytes([index]) * (7 * limits.MIB) for index in range(3)]

    await commit_values(service, outbox, VersionedDocument(), *values)

    assert await wait_for_distinct_values(service, 3) == values


async def test_oversized_record_is_not_stored(create_service):
    service = await create_service()
    outbox = await service.create_outbox()

    with pytest.raises(ValueError, match="Kafka would refuse"):
        await commit_values(service, outbox, VersionedDocument(), b"x" * limits.MAX_RECORD_BYTES)

    assert (
        await outbox.rows.find({}) == await service.mongo.get_collection("router", "documents").find({}) == []
    )


async def test_record_with_future_timestamp_is_accepted(create_service):
    service = await create_service()
    name = service.kafka.topic_names["triggers"]

    await service.kafka._producer.send_and_wait(
        name, b"early", b"k", timestamp_ms=int(time.time() + 9000) * 1000
    )

    assert await read_values(service, "triggers") == [b"early"]


async def test_abandoned_transaction_is_aborted(create_service):
    service, document = await create_service(), VersionedDocument()
    outbox, settings = await service.create_outbox(), service.settings
    await commit_values(service, outbox, document)

    async def try_commit():
        try:
            return await commit_values(service, outbox, document.model_copy())
        except WriteConflictError:
            return None

    with (
        MongoClient(
            settings.mongo_url.get_secret_value(), appname=f"{settings.prefix}-router"
        ) as stalled_client,
        stalled_client.start_session() as session,
    ):
        collection = stalled_client[f"{settings.prefix}_router"].documents
        session.start_transaction()
        collection.update_one({"_id": "document"}, {"$set": {"abandoned": True}}, session=session)

        # MongoDB itself would keep the document locked for 60 s.
        await wait_until(try_commit, timeout=45)

        assert "abandoned" not in collection.find_one()


async def test_request_on_closed_socket_raises_connection_error(create_service):
    client = (await create_service()).kafka.admin._client
    connection = next(connection for connection in client._conns.values() if connection.connected())
    connection._writer.transport.abort()

    with pytest.raises(KafkaConnectionError):
        connection.send(MetadataRequest([]))
