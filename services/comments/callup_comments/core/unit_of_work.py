"""The unit of work: the documents that one transaction has loaded, and all that it writes and publishes."""

from collections import defaultdict
from collections.abc import MutableMapping
from datetime import datetime
from typing import Any, NamedTuple, cast

from pydantic import BaseModel

from callup_chassis.clock import get_current_time
from callup_chassis.observability.trace_context import build_event_traceparent
from callup_chassis.outbox.transaction import Transaction
from callup_comments.core.counters import CounterMap
from callup_comments.core.database import Database
from callup_comments.core.identity_map import CachedIdentityMap, IdentityMap
from callup_contracts import public
from callup_contracts.api.event_stream import LiveType
from callup_contracts.directory import DirectoryRecord
from callup_contracts.topics import PublicTopic

type DocumentCaches = defaultdict[type[IdentityMap[Any]], MutableMapping[str, Any]]


class StreamNotification(NamedTuple):
    """An event for the live stream. An outbox row stores it as an array, in `notes`."""

    workspace_id: str
    event_type: LiveType
    issue_id: str | None
    subject_id: str | None
    audience: list[str] | None
    """The ids of the members who receive it. None means all members of the workspace."""


class UnitOfWork:
    """Changes to the documents of an identity map are detected and written. Stage others on `transaction`.

    Load a versioned document before the documents that its version covers, such as an issue before its
    entries: the compare-and-set on that version then detects concurrent changes to both.
    """

    def __init__(self, db: Database, caches: DocumentCaches) -> None:
        self.db = db
        self.transaction = Transaction()
        self.now: datetime = get_current_time()
        self._caches = caches
        self._maps: dict[type[IdentityMap[Any]], IdentityMap[Any]] = {}
        self._referenced_revisions: set[tuple[str, int]] = set()
        self._staged_count_at_savepoint = 0

    @property
    def counters(self) -> CounterMap:
        return self.get_map(CounterMap)

    def get_map[Map: IdentityMap[Any]](self, map_type: type[Map]) -> Map:
        if map_type not in self._maps:
            self._maps[map_type] = map_type(self.db, self.transaction, self._caches[map_type])
        return cast("Map", self._maps[map_type])

    def add_reference(self, record: DirectoryRecord) -> None:
        """Declare that this transaction stores the id of a directory record, which must not have changed.

        MongoDB detects only write-write conflicts, so the check increments the record's `reference_version`.
        """
        if (record.id, record.revision) not in self._referenced_revisions:
            self._referenced_revisions.add((record.id, record.revision))
            unchanged = {"_id": record.id, "revision": record.revision}
            self.transaction.update(self.db.directory, unchanged, {"$inc": {"reference_version": 1}})

    async def forbid_new_references(self, record: DirectoryRecord) -> None:
        """Make the commit fail if `add_reference(record)` commits first. Call it before querying for uses."""
        doc = await self.db.directory.find_one({"_id": record.id}, {"reference_version": 1}) or {}
        unchanged = {"_id": record.id, "reference_version": doc.get("reference_version")}
        self.transaction.update(self.db.directory, unchanged, {"$inc": {"reference_version": 1}})

    def publish_event(
        self,
        topic: PublicTopic,
        event_class: type[public.Envelope],
        event_type: str,
        data: BaseModel,
        *,
        workspace_id: str,
        subject: str,
        sequence: int,
        trace_id: str,
    ) -> None:
        """Stage a public event. `event_type` has no `callup.` prefix, and `subject` is the Kafka key."""
        event_id = f"{topic}:{subject}:{sequence}"
        envelope = {
            "id": event_id,
            "source": f"/workspaces/{workspace_id}",
            "type": f"callup.{event_type}",
            "subject": subject,
            "sequence": f"{sequence:012d}",
            "time": self.now,
            "traceparent": build_event_traceparent(trace_id=trace_id, event_id=event_id),
            "data": data,
        }
        self.transaction.publish(topic, subject, event_class.model_validate(envelope))

    def notify_streams(
        self,
        workspace_id: str,
        event_type: LiveType,
        *,
        issue_id: str | None = None,
        subject_id: str | None = None,
        audience: list[str] | None = None,
    ) -> None:
        """Stage an event for the live stream. Without `audience`, all members of the workspace receive it."""
        self.transaction.notes.append(
            StreamNotification(workspace_id, event_type, issue_id, subject_id, audience)
        )

    def set_savepoint(self) -> None:
        """Set the baseline for `has_changes_since_savepoint`. There is no rollback to a savepoint."""
        self._staged_count_at_savepoint = self._count_staged_operations()
        for identity_map in self._maps.values():
            identity_map.set_savepoint()

    def has_changes_since_savepoint(self) -> bool:
        return self._count_staged_operations() != self._staged_count_at_savepoint or any(
            identity_map.has_changes_since_savepoint() for identity_map in self._maps.values()
        )

    def lock_cached_documents(self) -> None:
        """Make the commit fail if any document of a `CachedIdentityMap` has changed since it was loaded."""
        for identity_map in self._list_cached_maps():
            identity_map.lock_loaded()

    async def flush(self) -> Transaction:
        """Stage the changes of all identity maps, and return the complete transaction. Call it once."""
        for identity_map in self._maps.values():
            await identity_map.flush()
        return self.transaction

    def update_caches(self) -> None:
        for identity_map in self._list_cached_maps():
            identity_map.update_cache()

    def invalidate_caches(self) -> None:
        for identity_map in self._list_cached_maps():
            identity_map.invalidate_cache()

    def _list_cached_maps(self) -> list[CachedIdentityMap[Any]]:
        return [candidate for candidate in self._maps.values() if isinstance(candidate, CachedIdentityMap)]

    def _count_staged_operations(self) -> int:
        return len(self.transaction.writes) + len(self.transaction.records) + len(self.transaction.notes)
