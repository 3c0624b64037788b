"""Writes and indexes of the `directory` collection, and the queries that `DirectoryCache` cannot serve."""

import bson

from callup_chassis.http.problems import build_invalid_error
from callup_chassis.mongo.queries import Document
from callup_chassis.serialization import dump_document, parse_document
from callup_comments.core.database import Database
from callup_comments.core.unit_of_work import UnitOfWork
from callup_contracts.directory import DirectoryRecord, Member, Workspace, normalize_name


async def create_indexes(db: Database) -> None:
    await db.directory.create_index({"workspace_id": 1, "revision": 1})
    await db.directory.create_index({"kind": 1}, partialFilterExpression={"kind": "workspace"})
    await db.directory.create_index({"member_name": 1}, sparse=True)


def upsert_record(uow: UnitOfWork, record: DirectoryRecord) -> None:
    doc = dump_document(record)
    if isinstance(record, Member):
        doc["member_name"] = normalize_name(record.name)
    try:
        bson.encode(doc)
    except bson.InvalidDocument:
        raise build_invalid_error("A key in the request contains a NUL character.") from None
    uow.transaction.update(uow.db.directory, {"_id": doc.pop("_id")}, {"$set": doc}, upsert=True)


async def find_member_workspace_ids(db: Database, name: str) -> dict[str, str]:
    """Return the workspace id by member id, for the members with this name in all workspaces."""
    docs = await db.directory.find(
        {"member_name": normalize_name(name), "removed": False}, {"workspace_id": 1}
    )
    return {doc["_id"]: doc["workspace_id"] for doc in docs}


async def find_workspaces(db: Database, *, workspace_id: str | None = None, limit: int) -> list[Workspace]:
    query: Document = {"kind": "workspace"}
    if workspace_id is not None:
        query["_id"] = workspace_id
    return [parse_document(Workspace, doc) for doc in await db.directory.find(query, limit=limit)]
