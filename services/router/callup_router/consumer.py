"""Routes a batch of triggers, and commits the decisions in one transaction."""

from collections import defaultdict

from cachetools import LRUCache

from callup_chassis.directory_cache import DirectoryCache
from callup_chassis.observability.logs import log
from callup_chassis.outbox.relay import Outbox
from callup_chassis.outbox.transaction import Transaction
from callup_contracts.messaging.triggers import Trigger
from callup_router.models import IssueCursor
from callup_router.processor import process_trigger
from callup_router.repository import RouterRepository
from callup_router.sequencing import SequencedBatch, sequence_triggers

_MAX_CACHED_CURSORS = 20_000


class TriggerConsumer:
    def __init__(self, repository: RouterRepository, directories: DirectoryCache, outbox: Outbox) -> None:
        self._repository, self._directories, self._outbox = repository, directories, outbox
        self._cursor_cache: LRUCache[str, IssueCursor] = LRUCache(_MAX_CACHED_CURSORS)
        """By issue id. A stale entry is harmless: its compare-and-set fails."""
        self._is_optimistic = True
        """False after a failed batch, so that the retry reads every cursor from the database."""

    async def handle_batch(self, triggers: list[Trigger]) -> None:
        try:
            while triggers:
                triggers = await self._process_and_commit(triggers)
        except BaseException:
            self._cursor_cache.clear()
            self._is_optimistic = False
            raise
        self._is_optimistic = True

    async def _process_and_commit(self, triggers: list[Trigger]) -> list[Trigger]:
        """Commit the triggers that can share a transaction, and return those that need another."""
        directories = await self._directories.get_at_min_revision(
            (trigger.workspace_id, trigger.revision) for trigger in triggers
        )
        triggers_by_issue: dict[str, list[Trigger]] = defaultdict(list)
        for trigger in triggers:
            if trigger.workspace_id in directories:
                triggers_by_issue[trigger.issue_id].append(trigger)
        cursors = await self._load_cursors(triggers_by_issue)
        sequences = {
            issue_id: await self._sequence_with_buffered(cursors[issue_id], issue_triggers)
            for issue_id, issue_triggers in triggers_by_issue.items()
        }
        ready_triggers = [trigger for sequence in sequences.values() for trigger in sequence.ready]
        batch = await self._repository.load_batch(ready_triggers)
        for trigger in ready_triggers:
            process_trigger(trigger, cursors[trigger.issue_id], directories[trigger.workspace_id], batch)
        transaction = Transaction()
        for issue_id, sequence in sequences.items():
            if sequence.ready or sequence.early:
                self._repository.write_cursor(transaction, cursors[issue_id], sequence.early)
        self._repository.write_batch(transaction, batch)
        await self._outbox.commit(transaction)
        self._cursor_cache.update(cursors)
        for trigger in ready_triggers:
            log.info(
                "trigger routed", trace_id=trigger.trace_id, issue_id=trigger.issue_id, type=trigger.type
            )
        # Repeating an issue's last trigger, as a duplicate, makes the next pass check its buffer again.
        repeated_triggers = [
            sequence.ready[-1]
            for issue_id, sequence in sequences.items()
            if sequence.ready and cursors[issue_id].has_early
        ]
        return repeated_triggers + [
            trigger for sequence in sequences.values() for trigger in sequence.deferred
        ]

    async def _load_cursors(self, triggers_by_issue: dict[str, list[Trigger]]) -> dict[str, IssueCursor]:
        """Skip the read if an issue's first trigger follows its cached cursor, or has the number 1."""
        cursors = {}
        for issue_id, triggers in triggers_by_issue.items():
            cursor = self._cursor_cache.get(issue_id) or IssueCursor(id=issue_id)
            if self._is_optimistic and triggers[0].number == cursor.number + 1:
                cursors[issue_id] = cursor
        remaining_ids = [issue_id for issue_id in triggers_by_issue if issue_id not in cursors]
        return cursors | await self._repository.load_cursors(remaining_ids)

    async def _sequence_with_buffered(self, cursor: IssueCursor, triggers: list[Trigger]) -> SequencedBatch:
        """The result's `early` contains only the triggers that are not buffered yet."""
        buffered_triggers = (
            await self._repository.load_buffered_triggers(cursor.id) if cursor.has_early else []
        )
        cursor.has_early = bool(buffered_triggers)
        sequence = sequence_triggers(cursor.number, [*buffered_triggers, *triggers])
        buffered_numbers = {trigger.number for trigger in buffered_triggers}
        sequence.early = [trigger for trigger in sequence.early if trigger.number not in buffered_numbers]
        if sequence.early:
            log.warning(
                "triggers out of order", issue_id=cursor.id, missing=cursor.number + len(sequence.ready) + 1
            )
        return sequence
