"""The stored form of outbox rows."""

from callup_chassis.kafka.records import ProducerRecord
from callup_chassis.outbox.rows import OutboxRow, build_rows
from callup_chassis.outbox.transaction import Transaction
from callup_contracts import limits

TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"


def test_untraced_row_has_no_traceparents_field_and_is_readable():
    transaction = Transaction()
    transaction.records.append(ProducerRecord("triggers", "key", b"value"))
    transaction.predecessor_ids.add("previous")

    [document] = [row.to_unsent_document() for row in build_rows(transaction)]

    assert document == {
        "_id": transaction.id,
        "after": ["previous"],
        "records": [("triggers", "key", b"value")],
        "notes": [],
        "unsent": True,
        "size": 105,
    }
    assert OutboxRow.from_document(document).records == transaction.records


def test_traceparent_stays_with_its_record():
    transaction = Transaction()
    transaction.records += [
        ProducerRecord("issues", "key", b"untraced"),
        ProducerRecord("triggers", "key", b"traced", traceparent=TRACEPARENT),
    ]

    [row] = build_rows(transaction)

    assert OutboxRow.from_document(row.to_unsent_document()).records == transaction.records


def test_large_transaction_is_split_into_a_chain_that_ends_with_its_id():
    transaction = Transaction()
    transaction.records += [ProducerRecord("triggers", key, bytes(5 * limits.MIB)) for key in "abc"]
    transaction.content_keys[1] = "comment"
    transaction.predecessor_ids.add("previous")
    transaction.notes.append("note")

    rows = build_rows(transaction)

    assert [(row.id, row.predecessor_ids, row.content_keys, row.notes) for row in rows] == [
        (f"{transaction.id}-0", ["previous"], set(), None),
        (f"{transaction.id}-1", [f"{transaction.id}-0"], {"comment"}, None),
        (transaction.id, [f"{transaction.id}-1"], set(), ["note"]),
    ]
