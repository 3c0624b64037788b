"""The queries and indexes of inbox items."""

from callup_chassis.mongo.queries import Document
from callup_chassis.serialization import parse_document
from callup_comments.core.database import Database, build_sort_key
from callup_comments.core.pagination import Paginator
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.inbox.models import BaseInboxItem, MemberInboxItem, StoredInboxItem
from callup_contracts.directory import Member


async def create_indexes(db: Database) -> None:
    await db.inbox.create_index({"to": 1, "place": 1})
    await db.inbox.create_index({"issue_id": 1, "comment_id": 1})


async def set_retention(db: Database, days: int) -> None:
    await db.inbox.set_ttl("created_at", days * 24 * 3600)


def insert_item_once(uow: UnitOfWork, item: StoredInboxItem) -> None:
    update = {"$setOnInsert": item.model_dump(exclude={"id"})}
    uow.transaction.update(uow.db.inbox, {"_id": item.id}, update, upsert=True)


async def list_items(
    db: Database, paginator: Paginator, member: Member, *, only_unread: bool
) -> tuple[list[MemberInboxItem], str | None]:
    """One page, newest first, and the cursor of the next."""
    query = _build_member_filter(member)
    if only_unread:
        query["read_by"] = {"$ne": member.id}
    projection = dict.fromkeys(BaseInboxItem.model_fields, 1) | {"read": {"$in": [member.id, "$read_by"]}}
    documents, next_cursor = await paginator.read_page(db.inbox, query, "place", "newest", projection)
    return [parse_document(MemberInboxItem, document) for document in documents], next_cursor


async def mark_items(db: Database, member: Member, item_ids: list[str] | None, *, is_read: bool) -> None:
    """With `item_ids` as None, marks all of the member's items."""
    query = _build_member_filter(member)
    if item_ids is not None:
        query["_id"] = {"$in": item_ids}
    await db.inbox.update(query, {"$addToSet" if is_read else "$pull": {"read_by": member.id}})


def _build_member_filter(member: Member) -> Document:
    """Excludes the items for the whole workspace that predate the member."""
    return {
        "to": {"$in": [member.id, member.workspace_id]},
        "place": {"$gte": build_sort_key(member.created_at, "")},
        "author.id": {"$ne": member.id},
    }
