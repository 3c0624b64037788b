"""Identity maps: the documents of one collection that a unit of work has loaded or added.

A map keeps a snapshot of each document as it was loaded, and writes the fields that differ from it. To change
a document, assign to its fields. A list or dict field may also be modified in place, one level deep: the
models nested in a tracked document must be frozen.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, MutableMapping
from typing import Any, ClassVar

from pydantic import BaseModel

from callup_chassis.mongo.client import Collection
from callup_chassis.mongo.queries import Document
from callup_chassis.outbox.transaction import Transaction, VersionedDocument
from callup_chassis.serialization import dump_document, parse_document
from callup_comments.core.database import Database

type _Snapshot = dict[str, Any]

_MUTABLE_TYPES = frozenset({list, dict, set})


class IdentityMap[Model: BaseModel](ABC):
    """For documents that have no version, because another document's version covers them.

    A subclass sets `model` and implements `get_collection`. `UnitOfWork.get_map` instantiates it.
    """

    model: type[Model]
    projection: ClassVar[Document | None] = None

    def __init__(self, db: Database, transaction: Transaction, cache: MutableMapping[str, Model]) -> None:
        self._collection = self.get_collection(db)
        self._transaction = transaction
        self._cache = cache
        self._documents: dict[str, Model | None] = {}
        self._snapshots: dict[str, _Snapshot] = {}
        """The stored state by id. A document without a snapshot is new."""
        self._savepoint_snapshots: dict[str, _Snapshot] = {}
        """The state of each document at its first access since `set_savepoint`."""
        self._has_staged_since_savepoint = False

    @abstractmethod
    def get_collection(self, db: Database) -> Collection: ...

    @property
    def loaded_ids(self) -> list[str]:
        """Every id that was requested or added, including those that match no document."""
        return list(self._documents)

    async def load(self, document_ids: Iterable[str]) -> None:
        """Load the documents that are not yet in the map, in one query."""
        await self._load_missing(document_ids, self.projection)

    async def prefetch(self, document_ids: Iterable[str], partial_ids: Iterable[str]) -> None:
        """Load the documents that the writes of a group commit have declared."""
        await self.load([*document_ids, *partial_ids])

    async def get(self, document_id: str) -> Model | None:
        if document_id not in self._documents:
            await self.load([document_id])
        return self.get_loaded(document_id)

    def get_loaded(self, document_id: str) -> Model | None:
        """Like `get`, but raises KeyError if `document_id` has not been loaded."""
        document = self._documents[document_id]
        if document is not None and document_id not in self._savepoint_snapshots:
            self._savepoint_snapshots[document_id] = _take_snapshot(document)
        return document

    def list_loaded(self) -> list[Model]:
        return [document for document_id in self._documents if (document := self.get_loaded(document_id))]

    def add(self, document: Model) -> None:
        """Insert `document` with the field values that it has when the unit of work is flushed."""
        self._documents[_get_id(document)] = document
        self._has_staged_since_savepoint = True

    def set_savepoint(self) -> None:
        self._savepoint_snapshots.clear()
        self._has_staged_since_savepoint = False

    def has_changes_since_savepoint(self) -> bool:
        return self._has_staged_since_savepoint or any(
            vars(self._documents[document_id]) != snapshot
            for document_id, snapshot in self._savepoint_snapshots.items()
        )

    async def flush(self) -> None:
        """Stage a write for each new or changed document."""
        for document_id, document in self._documents.items():
            if document is None:
                continue
            if document_id not in self._snapshots:
                self._transaction.insert(self._collection, dump_document(document))
            elif changed_fields := self._get_changed_fields(document_id, document):
                update = {"$set": document.model_dump(include=changed_fields)}
                self._transaction.update(self._collection, {"_id": document_id}, update)

    async def _load_missing(self, document_ids: Iterable[str], projection: Document | None) -> set[str]:
        """Return the ids that were queried."""
        missing_ids = {document_id for document_id in document_ids if document_id not in self._documents}
        docs = await self._collection.find_by_ids(missing_ids, projection)
        for document_id in missing_ids:
            self._track_document(document_id, self._parse_document(document_id, docs.get(document_id)))
        return missing_ids

    def _parse_document(self, document_id: str, doc: Document | None) -> Model | None:
        return parse_document(self.model, doc) if doc else None

    def _track_document(self, document_id: str, document: Model | None) -> None:
        self._documents[document_id] = document
        if document is not None:
            self._snapshots[document_id] = _take_snapshot(document)

    def _get_changed_fields(self, document_id: str, document: Model) -> set[str]:
        snapshot = self._snapshots[document_id]
        return {name for name, value in vars(document).items() if value != snapshot[name]}


class VersionedIdentityMap[Model: VersionedDocument](IdentityMap[Model]):
    """Writes by compare-and-set: the commit fails if a written document's `version` has changed."""

    def __init__(self, db: Database, transaction: Transaction, cache: MutableMapping[str, Model]) -> None:
        super().__init__(db, transaction, cache)
        self._locked_ids: set[str] = set()

    def lock(self, document: Model) -> None:
        """Increment the document's version even if no field changes (an optimistic force-increment lock)."""
        self._locked_ids.add(_get_id(document))
        self._has_staged_since_savepoint = True

    async def build_stored_fields(self, document: Model, fields: Document) -> Document:
        """Override this to add derived fields. `fields` has the changed fields, or all of a new document."""
        return fields

    async def flush(self) -> None:
        for document_id, document in self._documents.items():
            if document is None:
                continue
            is_added = document_id not in self._snapshots
            changed_fields = set() if is_added else self._get_changed_fields(document_id, document)
            if not (is_added or changed_fields or document_id in self._locked_ids):
                continue
            if document.version:
                fields = document.model_dump(include=changed_fields)
            else:
                fields = document.model_dump(exclude={"id"})
            fields = await self.build_stored_fields(document, fields)
            self._transaction.compare_and_set(self._collection, document_id, document, fields)


class CachedIdentityMap[Model: VersionedDocument](VersionedIdentityMap[Model]):
    """Also offers partial copies, which omit large fields and can come from this replica's cache."""

    partial_projection: ClassVar[Document]
    partial_writable_fields: ClassVar[frozenset[str]]
    """The only fields that may change in a partial copy."""

    def __init__(self, db: Database, transaction: Transaction, cache: MutableMapping[str, Model]) -> None:
        super().__init__(db, transaction, cache)
        self._partial_ids: set[str] = set()

    @abstractmethod
    def build_partial_copy(self, document: Model) -> Model:
        """Return `document` as `partial_projection` would load it."""

    async def load_partial(self, document_ids: Iterable[str]) -> None:
        self._partial_ids |= await self._load_missing(document_ids, self.partial_projection)

    def load_cached(self, document_ids: Iterable[str]) -> None:
        """Use cached partial copies where they exist. Only for work whose commit fails if one is stale."""
        for document_id in document_ids:
            if document_id not in self._documents and (cached := self._cache.get(document_id)):
                self._track_document(document_id, cached.model_copy())
                self._partial_ids.add(document_id)

    async def prefetch(self, document_ids: Iterable[str], partial_ids: Iterable[str]) -> None:
        partial_ids = list(partial_ids)
        await self.load(document_ids)
        self.load_cached(partial_ids)
        await self.load_partial(partial_ids)

    def lock_loaded(self) -> None:
        for document in self._documents.values():
            if document is not None:
                self.lock(document)

    def update_cache(self) -> None:
        """Call after the commit. Another unit of work may have cached a newer version since the load."""
        for document_id, document in self._documents.items():
            if document and document.version >= self._cache.get(document_id, document).version:
                self._cache[document_id] = self.build_partial_copy(document)

    def invalidate_cache(self) -> None:
        for document_id in self._documents:
            self._cache.pop(document_id, None)

    def _get_changed_fields(self, document_id: str, document: Model) -> set[str]:
        changed_fields = super()._get_changed_fields(document_id, document)
        if document_id in self._partial_ids and not changed_fields <= self.partial_writable_fields:
            raise RuntimeError(
                f"Cannot change {sorted(changed_fields - self.partial_writable_fields)} of "
                f"{self.model.__name__} {document_id}: only a partial copy was loaded."
            )
        return changed_fields


def _get_id(document: BaseModel) -> str:
    document_id: str = vars(document)["id"]
    return document_id


def _take_snapshot(document: BaseModel) -> _Snapshot:
    snapshot = vars(document).copy()
    if _MUTABLE_TYPES.isdisjoint(map(type, snapshot.values())):
        return snapshot
    return {
        name: value.copy() if type(value) in _MUTABLE_TYPES else value for name, value in snapshot.items()
    }
