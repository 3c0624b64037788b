"""The queries and indexes of timeline entries."""

from collections.abc import Iterable

from callup_chassis.mongo.client import Collection
from callup_chassis.mongo.queries import NON_EMPTY_STRING, Document
from callup_chassis.serialization import parse_document
from callup_comments.core.database import Database
from callup_comments.core.identity_map import IdentityMap
from callup_comments.core.pagination import Paginator, SortField, SortOrder
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.timeline.models import EntryDeliveries, StoredEntry

ERASED_ENTRY_FIELDS: Document = {
    "deleted": True,
    "body": "",
    "fields": [],
    "attachments": [],
    "held_in": None,
}
_LISTED_FILTER = {"deleted": {"$in": [False, True]}, "$nor": [{"deleted": True, "tombstone": {"$ne": True}}]}
"""Matches live entries and tombstones. Naming both values of `deleted` lets the index provide the order."""
_DELIVERIES_PROJECTION = dict.fromkeys(EntryDeliveries.model_fields, 1)

type EntryPage = tuple[list[StoredEntry], str | None]
"""One page, and the cursor of the next."""


class EntryMap(IdentityMap[StoredEntry]):
    """Load the issue first: its version covers its entries."""

    model = StoredEntry

    def get_collection(self, db: Database) -> Collection:
        return db.entries


async def create_indexes(db: Database) -> None:
    await db.entries.create_index({"issue_id": 1, "deleted": 1, "type": 1, "number": 1})
    partial_indexes = (
        {"thread_id": 1, "number": 1},
        {"run_id": 1},
        {"held_in": 1, "_id": 1},
        {"parent_id": 1, "deleted": 1, "tombstone": 1},
        {"attachments.id": 1},
    )
    for keys in partial_indexes:
        # Each covers only the entries in which its first field is set.
        await db.entries.create_index(keys, partialFilterExpression={next(iter(keys)): NON_EMPTY_STRING})


async def find_entry(db: Database, entry_id: str, *, include_body: bool = True) -> StoredEntry | None:
    document = await db.entries.find_one({"_id": entry_id}, None if include_body else {"body": 0})
    return parse_document(StoredEntry, document) if document else None


async def find_deleted_entry_ids(db: Database, entry_ids: set[str]) -> set[str]:
    documents = await db.entries.find_by_ids(entry_ids, {"deleted": 1})
    return {entry_id for entry_id, document in documents.items() if document["deleted"]}


async def list_entries(db: Database, paginator: Paginator, issue_id: str, order: SortOrder) -> EntryPage:
    query = {"issue_id": issue_id, **_LISTED_FILTER, "type": {"$in": ["comment", "change"]}}
    return await _read_page(db, paginator, query, "number", order)


async def list_comments(
    db: Database, paginator: Paginator, issue_id: str, order: SortOrder, thread_id: str | None
) -> EntryPage:
    query: Document = {"issue_id": issue_id, "type": "comment", **_LISTED_FILTER}
    if thread_id:
        query["$or"] = [{"_id": thread_id}, {"thread_id": NON_EMPTY_STRING | {"$eq": thread_id}}]
    return await _read_page(db, paginator, query, "number", order)


async def list_held_entries(db: Database, paginator: Paginator, list_ids: list[str]) -> EntryPage:
    # The projection of a delivery can set `held_in` on a comment that is being deleted.
    query = {"held_in": NON_EMPTY_STRING | {"$in": list_ids}, "deleted": False}
    return await _read_page(db, paginator, query, "_id", "oldest")


async def list_initial_comments_of_run(
    db: Database, paginator: Paginator, *, issue_id: str, agent_id: str, run_id: str
) -> EntryPage:
    """The comments that the run started with, which excludes steers."""
    delivery = f"deliveries.{agent_id}"
    is_initial = {
        f"{delivery}.run_id": run_id,
        f"{delivery}.steer": False,
        f"{delivery}.state": {"$in": ["waiting", "delivered"]},
    }
    query = {
        "issue_id": issue_id,
        "deleted": False,
        "type": "comment",
        "$or": [is_initial, {f"{delivery}.retry_run_id": run_id}],
    }
    return await _read_page(db, paginator, query, "number", "oldest")


async def find_first_trigger_of_run(
    db: Database, *, issue_id: str, agent_id: str, run_id: str
) -> StoredEntry | None:
    """Without its body."""
    delivered_in_run = [{f"deliveries.{agent_id}.{name}": run_id} for name in ("run_id", "retry_run_id")]
    query = {"issue_id": issue_id, "$or": delivered_in_run}
    documents = await db.entries.find(query, {"body": 0}, sort={"number": 1}, limit=1)
    return parse_document(StoredEntry, documents[0]) if documents else None


async def load_first_comment_prefixes(db: Database, issue_ids: list[str], length: int) -> dict[str, str]:
    """By issue id: the first `length` characters of entry number 1, if that is a live comment."""
    documents = await db.entries.find(
        {"issue_id": {"$in": issue_ids}, "deleted": False, "type": "comment", "number": 1},
        {"issue_id": 1, "body": {"$substrCP": ["$body", 0, length]}},
    )
    return {document["issue_id"]: document["body"] for document in documents}


async def has_comment_by_run(db: Database, issue_id: str, run_id: str) -> bool:
    query = {"run_id": NON_EMPTY_STRING | {"$eq": run_id}, "issue_id": issue_id, "type": "comment"}
    return await _has_match(db, query)


async def has_listed_replies(db: Database, parent_id: str, excluded_ids: list[str]) -> bool:
    query = {
        "parent_id": NON_EMPTY_STRING | {"$eq": parent_id},
        "$or": [{"deleted": False}, {"deleted": True, "tombstone": True}],
        "_id": {"$nin": excluded_ids},
    }
    return await _has_match(db, query)


async def is_attachment_in_use(db: Database, attachment_id: str, excluded_ids: list[str]) -> bool:
    query = {"attachments.id": NON_EMPTY_STRING | {"$eq": attachment_id}, "_id": {"$nin": excluded_ids}}
    return await _has_match(db, query)


def erase_entry(uow: UnitOfWork, entry_id: str, *, is_tombstone: bool) -> None:
    update = {"$set": ERASED_ENTRY_FIELDS | {"tombstone": is_tombstone}}
    uow.transaction.update(uow.db.entries, {"_id": entry_id}, update)


async def load_entry_deliveries(db: Database, entry_ids: set[str]) -> dict[str, EntryDeliveries]:
    documents = await db.entries.find_by_ids(entry_ids, _DELIVERIES_PROJECTION)
    return {entry_id: parse_document(EntryDeliveries, document) for entry_id, document in documents.items()}


def save_deliveries(uow: UnitOfWork, entry: EntryDeliveries, agent_ids: Iterable[str], list_id: str) -> None:
    """Writes only the deliveries to `agent_ids`. `list_id` is that of the entry's issue."""
    fields: Document = {
        f"deliveries.{agent_id}": entry.deliveries[agent_id].model_dump() for agent_id in agent_ids
    }
    fields["held_in"] = list_id if entry.is_held else None
    uow.transaction.update(uow.db.entries, {"_id": entry.id}, {"$set": fields})


async def _read_page(
    db: Database, paginator: Paginator, query: Document, sort_field: SortField, order: SortOrder
) -> EntryPage:
    documents, next_cursor = await paginator.read_page(db.entries, query, sort_field, order)
    return [parse_document(StoredEntry, document) for document in documents], next_cursor


async def _has_match(db: Database, query: Document) -> bool:
    return await db.entries.find_one(query, {"_id": 1}) is not None
