"""The router's database."""

import asyncio
from collections.abc import Iterable

from callup_chassis.mongo.client import Mongo
from callup_chassis.mongo.queries import NON_EMPTY_STRING, build_prefix_filter
from callup_chassis.outbox.transaction import Transaction
from callup_chassis.serialization import dump_document, encode_json, parse_document
from callup_contracts.messaging.triggers import (
    TRIGGER_ADAPTER,
    ChangeFacts,
    CommentFacts,
    CommentsDeleted,
    CommentWritten,
    DeliveryActionRequested,
    Trigger,
)
from callup_router.models import (
    BufferedTrigger,
    IssueCursor,
    RoutingDecision,
    build_buffered_trigger_id,
    build_decision_id,
)
from callup_router.processor import RoutingBatch

_BUFFER_PAGE_SIZE = 1000


class RouterRepository:
    def __init__(self, mongo: Mongo) -> None:
        self._cursors = mongo.get_collection("router", "cursors")
        self._decisions = mongo.get_collection("router", "routes")
        self._buffered_triggers = mongo.get_collection("router", "early")

    async def create_indexes(self) -> None:
        await self._decisions.create_index(
            {"brings_to": 1, "order": 1}, partialFilterExpression={"brings_to": NON_EMPTY_STRING}
        )

    async def load_cursors(self, issue_ids: list[str]) -> dict[str, IssueCursor]:
        """An issue with no stored cursor gets a new one."""
        documents = await self._cursors.find_by_ids(issue_ids)
        return {
            issue_id: parse_document(IssueCursor, documents[issue_id])
            if issue_id in documents
            else IssueCursor(id=issue_id)
            for issue_id in issue_ids
        }

    async def load_buffered_triggers(self, issue_id: str) -> list[Trigger]:
        documents = await self._buffered_triggers.find(
            {"_id": build_prefix_filter(issue_id)}, sort={"_id": 1}, limit=_BUFFER_PAGE_SIZE
        )
        return [
            TRIGGER_ADAPTER.validate_json(parse_document(BufferedTrigger, document).trigger)
            for document in documents
        ]

    async def find_decision(self, issue_id: str, trigger_id: str) -> RoutingDecision | None:
        document = await self._decisions.find_one({"_id": build_decision_id(issue_id, trigger_id)})
        return parse_document(RoutingDecision, document) if document else None

    async def load_batch(self, triggers: list[Trigger]) -> RoutingBatch:
        """Load the stored decisions that `triggers` change or depend on."""
        query = _DecisionQuery()
        for trigger in triggers:
            if isinstance(trigger, CommentsDeleted):
                query.add_entries(trigger.issue_id, trigger.comment_ids)
            elif isinstance(trigger, DeliveryActionRequested):
                query.add_entries(trigger.issue_id, [trigger.trigger_id])
            elif isinstance(trigger, CommentWritten):
                query.add_thread_context(trigger.issue_id, trigger.facts)
                if trigger.edit:
                    query.add_entries(trigger.issue_id, [trigger.trigger_id])
        return await self._load_decisions(query)

    async def load_preview_batch(
        self, issue_id: str, all_facts: Iterable[CommentFacts | ChangeFacts]
    ) -> RoutingBatch:
        query = _DecisionQuery()
        for facts in all_facts:
            query.add_thread_context(issue_id, facts)
        return await self._load_decisions(query)

    def write_batch(self, transaction: Transaction, batch: RoutingBatch) -> None:
        for decision in batch.added.values():
            transaction.insert(self._decisions, dump_document(decision))
        for decision in batch.changed.values():
            transaction.update(self._decisions, {"_id": decision.id}, {"$set": dump_document(decision)})
        if batch.removed_ids:
            transaction.delete(self._decisions, {"_id": {"$in": batch.removed_ids}})
        for command in batch.commands:
            transaction.publish("commands", command.runtime_id, command)
        for result in batch.results:
            transaction.publish("results", result.issue_id, result)

    def write_cursor(
        self, transaction: Transaction, cursor: IssueCursor, early_triggers: list[Trigger]
    ) -> None:
        """Store `cursor`, delete the buffered triggers that it has passed, and buffer `early_triggers`."""
        if cursor.has_early:
            processed_ids = {
                "$gt": f"{cursor.id}:",
                "$lte": build_buffered_trigger_id(cursor.id, cursor.number),
            }
            transaction.delete(self._buffered_triggers, {"_id": processed_ids})
        for trigger in early_triggers:
            buffered = BufferedTrigger(
                id=build_buffered_trigger_id(cursor.id, trigger.number), trigger=encode_json(trigger)
            )
            transaction.update(
                self._buffered_triggers,
                {"_id": buffered.id},
                {"$set": buffered.model_dump(exclude={"id"})},
                upsert=True,
            )
        cursor.has_early = cursor.has_early or bool(early_triggers)
        fields = {"number": cursor.number, "runtime_ids": cursor.runtime_ids, "has_early": cursor.has_early}
        transaction.compare_and_set(self._cursors, cursor.id, cursor, fields)

    async def _load_decisions(self, query: _DecisionQuery) -> RoutingBatch:
        if not query.decision_ids:
            return RoutingBatch({})
        pages = await asyncio.gather(
            self._decisions.find({"_id": {"$in": list(query.decision_ids)}}),
            *(
                self._decisions.find({"brings_to": thread_id}, sort={"order": 1}, limit=1)
                for thread_id in query.thread_ids
            ),
        )
        return RoutingBatch(
            {
                document["_id"]: parse_document(RoutingDecision, document)
                for page in pages
                for document in page
            }
        )


class _DecisionQuery:
    """Selects decisions by id, and the first reply with a participant in each of `thread_ids`."""

    def __init__(self) -> None:
        self.decision_ids: set[str] = set()
        self.thread_ids: set[str] = set()

    def add_entries(self, issue_id: str, trigger_ids: Iterable[str]) -> None:
        self.decision_ids.update(build_decision_id(issue_id, trigger_id) for trigger_id in trigger_ids)

    def add_thread_context(self, issue_id: str, facts: CommentFacts | ChangeFacts) -> None:
        if isinstance(facts, CommentFacts) and facts.parent_id and facts.thread_id:
            self.add_entries(issue_id, [facts.parent_id, facts.thread_id])
            self.thread_ids.add(facts.thread_id)
