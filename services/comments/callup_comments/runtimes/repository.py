"""Queries of the `presence` collection."""

from collections.abc import Iterable

from callup_chassis.serialization import parse_document
from callup_comments.core.database import Database
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.runtimes.models import StoredPresence


async def load_presence(db: Database, runtime_ids: Iterable[str]) -> dict[str, StoredPresence]:
    """Return the presence by runtime id. A runtime that has never connected has none."""
    docs = await db.presence.find_by_ids(set(runtime_ids))
    return {runtime_id: parse_document(StoredPresence, doc) for runtime_id, doc in docs.items()}


async def load_presence_versions(db: Database, runtime_ids: Iterable[str]) -> dict[str, int]:
    docs = await db.presence.find_by_ids(set(runtime_ids), {"version": 1})
    return {runtime_id: doc["version"] for runtime_id, doc in docs.items()}


async def find_online_runtime_ids(db: Database, runtime_ids: Iterable[str]) -> set[str]:
    docs = await db.presence.find({"_id": {"$in": list(runtime_ids)}, "online": True}, {"_id": 1})
    return {doc["_id"] for doc in docs}


def upsert_presence(uow: UnitOfWork, presence: StoredPresence) -> None:
    """The commit fails if the stored version is not lower than `presence.version`."""
    outdated = {"_id": presence.id, "version": {"$lt": presence.version}}
    uow.transaction.update(
        uow.db.presence, outdated, {"$set": presence.model_dump(exclude={"id"})}, upsert=True
    )
