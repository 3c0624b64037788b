"""The queries of trigger repair. They read the router's database too."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from callup_chassis.mongo.client import Mongo
from callup_chassis.mongo.queries import NON_EMPTY_STRING, Document, build_prefix_filter
from callup_chassis.serialization import parse_document
from callup_comments.core.database import Database
from callup_comments.issues.models import StoredIssue
from callup_comments.timeline.models import StoredEntry
from callup_comments.trigger_repair.models import IssueTriggerCount, TriggerGap
from callup_contracts.messaging.triggers import TRIGGER_ADAPTER, Trigger

_ISSUE_PROJECTION = {"outbox_id": 1, "triggers": 1}
_PAGE_SIZE = 2000


class IssueScanPage(NamedTuple):
    issues: list[IssueTriggerCount]
    next_position: str | None
    """The outbox id after which the next page starts. None after the last page."""


class TriggerRepairRepository:
    def __init__(self, db: Database, mongo: Mongo) -> None:
        self._db = db
        self._outbox = mongo.get_collection("comments", "outbox")
        self._gaps = mongo.get_collection("comments", "trigger_gaps")
        self._router_cursors = mongo.get_collection("router", "cursors")
        self._routes = mongo.get_collection("router", "routes")
        self._buffered_triggers = mongo.get_collection("router", "early")
        self._parked_records = {name: mongo.get_collection(name, "parked") for name in ("comments", "router")}

    async def create_indexes(self) -> None:
        # An outbox id starts with its commit's time. The index covers `scan_issues`.
        await self._db.issues.create_index({"outbox_id": 1, "triggers": 1, "_id": 1})

    async def scan_issues(self, after: str, until: str | None = None) -> IssueScanPage:
        """The issues with triggers whose last commit has an outbox id in the range (`after`, `until`]."""
        id_range = {"$gt": after} if until is None else {"$gt": after, "$lte": until}
        documents = await self._db.issues.find(
            {"outbox_id": id_range}, _ISSUE_PROJECTION, sort={"outbox_id": 1}, limit=_PAGE_SIZE
        )
        next_position = documents[-1]["outbox_id"] if len(documents) == _PAGE_SIZE else None
        if next_position:
            # One commit can write many issues, and the page can end among them.
            documents += await self._db.issues.find({"outbox_id": next_position}, _ISSUE_PROJECTION)
        issues = [
            parse_document(IssueTriggerCount, document) for document in documents if document.get("triggers")
        ]
        return IssueScanPage(issues=issues, next_position=next_position)

    async def load_trigger_counts(self, issue_ids: list[str]) -> dict[str, IssueTriggerCount]:
        documents = await self._db.issues.find_by_ids(issue_ids, _ISSUE_PROJECTION)
        return {
            issue_id: parse_document(IssueTriggerCount, document) for issue_id, document in documents.items()
        }

    async def load_routed_numbers(self, issue_ids: list[str]) -> dict[str, int]:
        """The number of the last trigger that the router has processed, by issue id."""
        cursors = await self._router_cursors.find_by_ids(issue_ids, {"number": 1})
        return {issue_id: cursors[issue_id]["number"] if issue_id in cursors else 0 for issue_id in issue_ids}

    async def get_routed_number(self, issue_id: str) -> int:
        return (await self.load_routed_numbers([issue_id]))[issue_id]

    async def is_entry_routed(self, issue_id: str, entry_id: str) -> bool:
        return await self._routes.find_one({"_id": f"{issue_id}:{entry_id}"}, {"_id": 1}) is not None

    async def is_trigger_buffered(self, issue_id: str, number: int) -> bool:
        return (
            await self._buffered_triggers.find_one({"_id": f"{issue_id}:{number:012d}"}, {"_id": 1})
            is not None
        )

    async def iterate_buffered_triggers(self, issue_id: str) -> AsyncIterator[Trigger]:
        """Loads one at a time, because each can be large."""
        for id_filter in await self._buffered_triggers.find(
            {"_id": build_prefix_filter(issue_id)}, {"_id": 1}
        ):
            if document := await self._buffered_triggers.find_one(id_filter):
                yield TRIGGER_ADAPTER.validate_json(document["trigger"])

    async def find_parked_issue_ids(self, service_name: str, issue_ids: list[str]) -> set[str]:
        rows = await self._parked_records[service_name].aggregate(
            [{"$match": {"topic": "triggers", "key": {"$in": issue_ids}}}, {"$group": {"_id": "$key"}}]
        )
        return {row["_id"] for row in rows}

    async def list_gaps(self) -> list[TriggerGap]:
        return [
            parse_document(TriggerGap, document)
            for document in await self._gaps.find({"_id": NON_EMPTY_STRING})
        ]

    async def count_gaps(self) -> int:
        return len(await self._gaps.find({"_id": NON_EMPTY_STRING}, {"_id": 1}))

    async def record_gap(self, issue_id: str, number: int) -> None:
        fields = {"missing_number": number, "detected_at": {"$ifNull": ["$detected_at", "$$NOW"]}}
        await self._gaps.upsert({"_id": issue_id}, [{"$set": fields}])

    async def delete_gaps(self, issue_ids: list[str]) -> None:
        await self._gaps.delete({"_id": {"$in": issue_ids}})

    async def find_unsent_row_ids(self, row_ids: set[str]) -> set[str]:
        rows = await self._outbox.find({"_id": {"$in": list(row_ids)}, "unsent": True}, {"_id": 1})
        return {row["_id"] for row in rows}

    async def find_trigger_row_ids(self, issue_ids: list[str]) -> dict[str, list[str]]:
        """By issue id. This reads every published outbox row, which is acceptable because losses are rare."""
        trigger_filter = {"0": "triggers", "1": {"$in": issue_ids}}
        pipeline: list[Document] = [
            {"$match": {"sent_at": {"$type": "date"}, "records": {"$elemMatch": trigger_filter}}},
            {"$unwind": "$records"},
            {"$match": {f"records.{index}": value for index, value in trigger_filter.items()}},
            {"$group": {"_id": {"$arrayElemAt": ["$records", 1]}, "row_ids": {"$addToSet": "$_id"}}},
        ]
        return {
            row["_id"]: row["row_ids"] for row in await self._outbox.without_timeout().aggregate(pipeline)
        }

    async def load_row_triggers(self, issue_id: str, row_id: str) -> list[Trigger]:
        row = await self._outbox.find_one({"_id": row_id}, {"records": 1})
        return [
            TRIGGER_ADAPTER.validate_json(value)
            for topic, key, value in (row["records"] if row else [])
            if (topic, key) == ("triggers", issue_id)
        ]

    async def is_comment_deleted(self, issue_id: str, comment_id: str) -> bool:
        """Alone or with its issue."""
        entry = await self._db.entries.find_one({"_id": comment_id, "deleted": False}, {"_id": 1})
        issue = await self._db.issues.find_one({"_id": issue_id, "deleted": False}, {"_id": 1})
        return entry is None or issue is None

    async def find_entry_by_trigger_number(self, issue_id: str, number: int) -> StoredEntry | None:
        document = await self._db.entries.find_one(
            {"issue_id": issue_id, "deleted": False, "trigger_number": number}
        )
        return parse_document(StoredEntry, document) if document else None

    async def list_comment_ids_edited_after(self, issue_id: str, number: int) -> list[str]:
        """In timeline order. `number` is a trigger number."""
        query = {
            "issue_id": issue_id,
            "deleted": False,
            "edited_at": {"$ne": None},
            "trigger_number": {"$gt": number},
        }
        return [
            document["_id"] for document in await self._db.entries.find(query, {"_id": 1}, sort={"number": 1})
        ]

    async def list_deleted_comment_ids(self, issue: StoredIssue) -> list[str]:
        query: Document = {"issue_id": issue.id, "type": "comment"}
        if not issue.deleted:
            query["deleted"] = True
        return [document["_id"] for document in await self._db.entries.find(query, {"_id": 1})]

    async def has_later_reassignment(self, entry: StoredEntry) -> bool:
        query = {
            "issue_id": entry.issue_id,
            "deleted": False,
            "type": "change",
            "number": {"$gt": entry.number},
            "fields.field": "assignee",
        }
        return await self._db.entries.find_one(query, {"_id": 1}) is not None
