"""Named counters. Each has a version, so it can also serve as an optimistic lock for other documents."""

from callup_chassis.mongo.client import Collection
from callup_chassis.mongo.queries import Document
from callup_chassis.outbox.transaction import VersionedDocument
from callup_chassis.serialization import parse_document
from callup_comments.core.database import Database
from callup_comments.core.identity_map import VersionedIdentityMap


class Counter(VersionedDocument):
    id: str
    count: int = 0


class CounterMap(VersionedIdentityMap[Counter]):
    """A counter that is not stored loads with `count` 0. Load it before the documents that it covers."""

    model = Counter

    def get_collection(self, db: Database) -> Collection:
        return db.counters

    def increment(self, counter_id: str) -> int:
        """Return the new count of a loaded counter."""
        counter = self._require_loaded(counter_id)
        counter.count += 1
        return counter.count

    def increment_version(self, counter_id: str) -> int:
        """Return the version that a loaded counter will have after the commit, however often it is called."""
        counter = self._require_loaded(counter_id)
        self.lock(counter)
        return counter.version + 1

    def _require_loaded(self, counter_id: str) -> Counter:
        counter = self.get_loaded(counter_id)
        if counter is None:
            raise KeyError(counter_id)
        return counter

    def _parse_document(self, document_id: str, doc: Document | None) -> Counter:
        return parse_document(Counter, doc) if doc else Counter(id=document_id)
