"""The queries and indexes of quick actions."""

from callup_chassis.serialization import parse_document
from callup_comments.core.database import Database, build_sort_key
from callup_comments.core.pagination import Paginator
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.quick_actions.models import StoredQuickAction


async def create_indexes(db: Database) -> None:
    await db.quick_actions.create_index({"listed_in": 1, "place": 1})


async def find_quick_action(db: Database, action_id: str, list_ids: list[str]) -> StoredQuickAction | None:
    document = await db.quick_actions.find_one({"_id": action_id, "listed_in": {"$in": list_ids}})
    return parse_document(StoredQuickAction, document) if document else None


async def list_quick_actions(
    db: Database, paginator: Paginator, list_ids: list[str]
) -> tuple[list[StoredQuickAction], str | None]:
    """One page, oldest first, and the cursor of the next."""
    query = {"listed_in": {"$in": list_ids}}
    documents, next_cursor = await paginator.read_page(db.quick_actions, query, "place", "oldest")
    return [parse_document(StoredQuickAction, document) for document in documents], next_cursor


def save_quick_action(uow: UnitOfWork, workspace_id: str, action: StoredQuickAction) -> None:
    fields = action.model_dump(exclude={"id"})
    fields["listed_in"] = workspace_id if action.shared else action.owner_id
    fields["place"] = build_sort_key(action.created_at, action.id)
    uow.transaction.compare_and_set(uow.db.quick_actions, action.id, action, fields)


def delete_quick_action(uow: UnitOfWork, action: StoredQuickAction) -> None:
    # A delete that matches nothing is not a conflict, so compare the version with an update first.
    uow.transaction.compare_and_set(uow.db.quick_actions, action.id, action, {})
    uow.transaction.delete(uow.db.quick_actions, {"_id": action.id})
