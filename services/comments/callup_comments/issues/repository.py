"""The queries and indexes of issues."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from callup_chassis.mongo.client import Collection
from callup_chassis.mongo.queries import Document
from callup_chassis.serialization import parse_document
from callup_comments.core.database import Database
from callup_comments.core.identity_map import CachedIdentityMap
from callup_comments.core.pagination import Paginator
from callup_comments.issues.models import StoredIssue
from callup_comments.search.repository import build_search_filter
from callup_comments.search.terms import TermIndexer
from callup_contracts.states import Priority, StatusCategory

_WITHOUT_TERMS: Document = {"terms": 0, "unindexed_terms": 0}
_WITHOUT_DESCRIPTION: Document = _WITHOUT_TERMS | {"description": 0}
_TEXT_LENGTHS: Document = {name: {"$strLenBytes": f"${name}"} for name in ("title", "description")}


class TextLengths(NamedTuple):
    """Of an issue, in bytes."""

    title: int = 0
    description: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class IssueCriteria:
    """An issue must match every field that is not None."""

    workspace_id: str
    status_id: str | None = None
    category: StatusCategory | None = None
    priority: Priority | None = None
    assignee_ids: list[str | None] | None = None
    """None in the list matches an issue without an assignee."""
    project_ids: list[str | None] | None = None
    """None in the list matches an issue without a project."""
    number: int | None = None
    search_text: str | None = None


class IssueMap(CachedIdentityMap[StoredIssue]):
    """A partial copy has no description, and can only be appended to."""

    model = StoredIssue
    projection = _WITHOUT_TERMS
    partial_projection = _WITHOUT_DESCRIPTION
    partial_writable_fields = frozenset({"entries", "triggers", "events"})

    @cached_property
    def _term_indexer(self) -> TermIndexer:
        return TermIndexer()

    def get_collection(self, db: Database) -> Collection:
        return db.issues

    def build_partial_copy(self, document: StoredIssue) -> StoredIssue:
        return document.model_copy(update={"description": ""}) if document.description else document

    async def build_stored_fields(self, document: StoredIssue, fields: Document) -> Document:
        if "deleted" in fields:
            fields["listed_in"] = None if document.deleted else document.list_id
        if not document.chat and ("title" in fields or "description" in fields):
            fields |= await self._term_indexer.build_fields(document.title, document.description)
        return fields


async def create_indexes(db: Database) -> None:
    await db.issues.create_index({"listed_in": 1, "number": 1})
    for field_name in ("status_id", "category", "priority", "assignee.id", "project_id", "terms"):
        await db.issues.create_index({"listed_in": 1, field_name: 1, "number": 1})


async def find_issue(db: Database, issue_id: str) -> StoredIssue | None:
    document = await db.issues.find_one({"_id": issue_id}, _WITHOUT_TERMS)
    return parse_document(StoredIssue, document) if document else None


async def load_issue_summaries(db: Database, issue_ids: Iterable[str]) -> dict[str, StoredIssue]:
    """By id, without descriptions."""
    documents = await db.issues.find_by_ids(set(issue_ids), _WITHOUT_DESCRIPTION)
    return {issue_id: parse_document(StoredIssue, document) for issue_id, document in documents.items()}


async def find_issue_ids_by_number(db: Database, workspace_id: str, numbers: list[int]) -> dict[int, str]:
    documents = await db.issues.find({"listed_in": workspace_id, "number": {"$in": numbers}}, {"number": 1})
    return {document["number"]: document["_id"] for document in documents}


async def find_deleted_issue_ids(db: Database, issue_ids: set[str]) -> set[str]:
    documents = await db.issues.find_by_ids(issue_ids, {"deleted": 1})
    return {issue_id for issue_id, document in documents.items() if document["deleted"]}


async def list_issues(
    db: Database, paginator: Paginator, criteria: IssueCriteria
) -> tuple[list[StoredIssue], str | None]:
    """One page without descriptions, newest first, and the cursor of the next."""
    conditions = {
        "status_id": criteria.status_id,
        "category": criteria.category,
        "priority": criteria.priority,
        "assignee.id": criteria.assignee_ids and {"$in": criteria.assignee_ids},
        "project_id": criteria.project_ids and {"$in": criteria.project_ids},
        "number": criteria.number and {"$eq": criteria.number},
        "listed_in": criteria.workspace_id,
    }
    query: Document = {field_name: condition for field_name, condition in conditions.items() if condition}
    if criteria.search_text:
        query |= await build_search_filter(db.issues, criteria.workspace_id, criteria.search_text)
    documents, next_cursor = await paginator.read_page(
        db.issues, query, "number", "newest", _WITHOUT_DESCRIPTION
    )
    return [parse_document(StoredIssue, document) for document in documents], next_cursor


async def list_chats(
    db: Database, paginator: Paginator, member_id: str
) -> tuple[list[StoredIssue], str | None]:
    """One page, newest first, and the cursor of the next."""
    query = {"listed_in": member_id}
    documents, next_cursor = await paginator.read_page(db.issues, query, "number", "newest", _WITHOUT_TERMS)
    return [parse_document(StoredIssue, document) for document in documents], next_cursor


async def is_status_in_use(db: Database, workspace_id: str, status_id: str) -> bool:
    return (
        await db.issues.find_one({"listed_in": workspace_id, "status_id": status_id}, {"_id": 1}) is not None
    )


async def load_text_lengths(db: Database, issue_ids: list[str]) -> dict[str, TextLengths]:
    return _parse_text_lengths((await db.issues.find_by_ids(issue_ids, _TEXT_LENGTHS)).values())


async def load_text_lengths_by_assignee(
    db: Database, workspace_id: str, assignee_id: str, limit: int
) -> dict[str, TextLengths]:
    query = {"listed_in": workspace_id, "assignee.id": assignee_id}
    return _parse_text_lengths(await db.issues.find(query, _TEXT_LENGTHS, limit=limit))


def _parse_text_lengths(documents: Iterable[Document]) -> dict[str, TextLengths]:
    return {
        document["_id"]: TextLengths(title=document["title"], description=document["description"])
        for document in documents
    }
