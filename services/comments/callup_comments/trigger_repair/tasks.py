"""Detects triggers that Kafka lost before the router read them, and publishes them again.

An issue counts its triggers, and the router's cursor counts those that it has processed. A difference is a
loss if it remains after the outbox has published the triggers and the router has read past them.
"""

import asyncio
import math
import time
from dataclasses import dataclass, field
from itertools import batched

from callup_chassis.errors import ConfigurationError, TransientError
from callup_chassis.kafka.offsets import read_consumer_offsets
from callup_chassis.kafka.records import ProducerRecord
from callup_chassis.observability.gauges import GaugeSample
from callup_chassis.observability.logs import log
from callup_chassis.serialization import encode_json
from callup_chassis.service import Service
from callup_comments.core.database import Database
from callup_comments.issues import repository as issues_repository
from callup_comments.trigger_repair.models import IssueTriggerCount
from callup_comments.trigger_repair.rebuilder import TriggerRebuilder
from callup_comments.trigger_repair.repository import TriggerRepairRepository
from callup_contracts.messaging.triggers import CommentWritten, Trigger

_ROUND_INTERVAL_SECONDS = 3
_SCAN_DELAY_NS = 3 * 10**9
"""An issue is checked this long after its last commit, when its triggers are normally routed."""
_FULL_SCAN_INTERVAL_SECONDS = 600
_RECENT_PAGES_PER_ROUND = 5
_MAX_LAGGING_ISSUES = 10_000
_ISSUES_PER_OUTBOX_SCAN = 500
_MAX_CONCURRENT_REPAIRS = 8
_REPUBLISH_INTERVAL_SECONDS = 60
_ROUTER_TIMEOUT_SECONDS = 1


@dataclass(kw_only=True)
class _LaggingIssue:
    """An issue whose router cursor was behind its trigger count. The fields describe it at that time."""

    trigger_count: int
    outbox_id: str
    end_offset: int | None = None
    """The end of the issue's partition, read after the row `outbox_id` was published."""
    published_number: int = 0
    republish_at: float = 0


@dataclass
class _TriggerCopies:
    """The copies of an issue's unprocessed triggers that MongoDB still has."""

    row_ids: dict[int, str] = field(default_factory=dict)
    """The outbox row of each trigger number."""
    comment_ids: set[str] = field(default_factory=set)
    """The comments whose first trigger is in the outbox or in the router's buffer."""

    def add_trigger(self, trigger: Trigger) -> None:
        if isinstance(trigger, CommentWritten) and not trigger.edit:
            self.comment_ids.add(trigger.trigger_id)


class TriggerRepairer:
    """Every replica may run one: the router drops a trigger number that it has already processed."""

    def __init__(self, service: Service, db: Database) -> None:
        self._service = service
        self._db = db
        self._repository = TriggerRepairRepository(db, service.mongo)
        self._lagging_issues: dict[str, _LaggingIssue] = {}
        self._recent_position = _get_scan_upper_bound()
        self._full_scan_position = ""
        self._next_full_scan_at = -math.inf

    async def run(self) -> None:
        has_indexes = False
        while True:
            try:
                if not has_indexes:
                    await self._repository.create_indexes()
                    has_indexes = True
                await self.run_round()
            except (TransientError, ConfigurationError) as error:
                log.warning("trigger check failed", cause=str(error))
            except Exception:
                log.exception("trigger check raised an unexpected error")
            await asyncio.sleep(_ROUND_INTERVAL_SECONDS)

    async def read_gauges(self) -> list[GaugeSample]:
        gap_count = await self._repository.count_gaps()
        description = "Issues with an unrepaired lost trigger."
        return [GaugeSample(name="callup_trigger_gaps", description=description, value=gap_count)]

    async def run_round(self) -> None:
        await self._scan_issues()
        await self._drop_resolved_issues()
        lost_numbers = await self._find_lost_triggers()
        due_ids = [
            issue_id
            for issue_id in lost_numbers
            if self._lagging_issues[issue_id].republish_at <= time.monotonic()
        ]
        for issue_id in due_ids:
            await self._repository.record_gap(issue_id, lost_numbers[issue_id])
        for issue_ids in batched(due_ids, _ISSUES_PER_OUTBOX_SCAN, strict=False):
            row_ids = await self._repository.find_trigger_row_ids(list(issue_ids))
            for group in batched(issue_ids, _MAX_CONCURRENT_REPAIRS, strict=False):
                await asyncio.gather(
                    *(self._try_repair(issue_id, row_ids.get(issue_id, [])) for issue_id in group)
                )
        if due_ids:
            await self._drop_resolved_issues()

    async def _scan_issues(self) -> None:
        """The full scan finds what predates this process, and commits that were stamped by a wrong clock."""
        if len(self._lagging_issues) >= _MAX_LAGGING_ISSUES:
            return
        upper_bound = _get_scan_upper_bound()
        for _ in range(_RECENT_PAGES_PER_ROUND):
            position = await self._scan_page(self._recent_position, upper_bound)
            self._recent_position = position or upper_bound
            if position is None:
                break
        if time.monotonic() >= self._next_full_scan_at:
            self._full_scan_position = await self._scan_page(self._full_scan_position) or ""
            if not self._full_scan_position:
                self._next_full_scan_at = time.monotonic() + _FULL_SCAN_INTERVAL_SECONDS

    async def _scan_page(self, after: str, until: str | None = None) -> str | None:
        """Returns the outbox id after which the next page starts, or None after the last page."""
        page = await self._repository.scan_issues(after, until)
        routed_numbers = await self._repository.load_routed_numbers([issue.id for issue in page.issues])
        for issue in page.issues:
            self._track_if_lagging(issue, routed_numbers[issue.id])
        return page.next_position

    def _track_if_lagging(self, issue: IssueTriggerCount, routed_number: int) -> None:
        if routed_number < issue.triggers and issue.id not in self._lagging_issues:
            self._lagging_issues[issue.id] = _LaggingIssue(
                trigger_count=issue.triggers, outbox_id=issue.outbox_id
            )

    async def _drop_resolved_issues(self) -> None:
        gaps = await self._repository.list_gaps()
        routed_numbers = await self._repository.load_routed_numbers(
            [*self._lagging_issues, *(gap.id for gap in gaps)]
        )
        if closed_gap_ids := [gap.id for gap in gaps if routed_numbers[gap.id] >= gap.missing_number]:
            await self._repository.delete_gaps(closed_gap_ids)
        resolved_ids = [
            issue_id
            for issue_id, lagging in self._lagging_issues.items()
            if routed_numbers[issue_id] >= lagging.trigger_count
        ]
        # The scan skips a tracked issue, so the triggers that it has gained since are checked here.
        issues = await self._repository.load_trigger_counts(resolved_ids)
        for issue_id in resolved_ids:
            del self._lagging_issues[issue_id]
            if issue := issues.get(issue_id):
                self._track_if_lagging(issue, routed_numbers[issue_id])
        for issue_id, lagging in self._lagging_issues.items():
            if 0 < lagging.published_number <= routed_numbers.get(issue_id, 0):
                lagging.republish_at = 0

    async def _find_lost_triggers(self) -> dict[str, int]:
        """The first lost trigger number by issue id.

        The reads are in the order of a trigger's stages, so one that advances meanwhile is not reported.
        """
        if not self._lagging_issues:
            return {}
        # A row is marked as sent only after all rows that precede it.
        unsent_row_ids = await self._repository.find_unsent_row_ids(
            {lagging.outbox_id for lagging in self._lagging_issues.values()}
        )
        refused_ids = await self._repository.find_parked_issue_ids("comments", list(self._lagging_issues))
        published_issues = {
            issue_id: lagging
            for issue_id, lagging in self._lagging_issues.items()
            if lagging.outbox_id not in unsent_row_ids and issue_id not in refused_ids
        }
        if not published_issues:
            return {}
        offsets, drained_ids = await read_consumer_offsets(self._service.kafka, "triggers"), []
        for issue_id, lagging in published_issues.items():
            partition = offsets[self._service.kafka.get_partition(issue_id)]
            # Offsets restart from 0 on a new Kafka cluster.
            if lagging.end_offset is None or lagging.end_offset > partition.end:
                lagging.end_offset = partition.end
            if partition.committed >= lagging.end_offset:
                drained_ids.append(issue_id)
        parked_ids = await self._repository.find_parked_issue_ids("router", list(self._lagging_issues))
        routed_numbers = await self._repository.load_routed_numbers(drained_ids)
        return {
            issue_id: routed_numbers[issue_id] + 1
            for issue_id in drained_ids
            if issue_id not in parked_ids
            and routed_numbers[issue_id] < published_issues[issue_id].trigger_count
        }

    async def _try_repair(self, issue_id: str, row_ids: list[str]) -> None:
        try:
            await self._repair_issue(issue_id, row_ids)
        except TransientError as error:
            log.warning("trigger repair will be retried", issue_id=issue_id, cause=str(error))
        except Exception:
            self._lagging_issues[issue_id].republish_at = time.monotonic() + _REPUBLISH_INTERVAL_SECONDS
            log.exception("trigger repair hit a bug", issue_id=issue_id)

    async def _repair_issue(self, issue_id: str, row_ids: list[str]) -> None:
        """One trigger at a time: the router may have buffered the next, and a rebuild reads its routes."""
        lagging = self._lagging_issues[issue_id]
        copies = await self._load_trigger_copies(issue_id, row_ids)
        while True:
            number = await self._repository.get_routed_number(issue_id) + 1
            if number > lagging.trigger_count:
                return
            await self._repository.record_gap(issue_id, number)
            trigger = await self._load_outbox_copy(issue_id, number, copies)
            source = "outbox" if trigger else "timeline"
            trigger = trigger or await self._rebuild_trigger(issue_id, number, copies)
            lagging.published_number, lagging.end_offset = number, None
            lagging.republish_at = time.monotonic() + _REPUBLISH_INTERVAL_SECONDS
            await self._service.kafka.publish(
                [ProducerRecord(topic="triggers", key=issue_id, value=encode_json(trigger))]
            )
            log.error("lost trigger published again", issue_id=issue_id, number=number, source=source)
            if not await self._wait_for_router(issue_id, number):
                return

    async def _wait_for_router(self, issue_id: str, number: int) -> bool:
        """Whether the router has processed `number`, and does not have the next trigger in its buffer."""
        deadline = time.monotonic() + _ROUTER_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            await asyncio.sleep(0.02)
            routed_number = await self._repository.get_routed_number(issue_id)
            if routed_number >= number and not await self._repository.is_trigger_buffered(
                issue_id, routed_number + 1
            ):
                return await self._repository.get_routed_number(issue_id) == routed_number
        return False

    async def _load_trigger_copies(self, issue_id: str, row_ids: list[str]) -> _TriggerCopies:
        copies = _TriggerCopies()
        for row_id in row_ids:
            for trigger in await self._repository.load_row_triggers(issue_id, row_id):
                copies.row_ids[trigger.number] = row_id
                copies.add_trigger(trigger)
        async for trigger in self._repository.iterate_buffered_triggers(issue_id):
            copies.add_trigger(trigger)
        return copies

    async def _load_outbox_copy(self, issue_id: str, number: int, copies: _TriggerCopies) -> Trigger | None:
        if number not in copies.row_ids:
            return None
        triggers = await self._repository.load_row_triggers(issue_id, copies.row_ids[number])
        trigger = next((candidate for candidate in triggers if candidate.number == number), None)
        # A comment that has been deleted since must not start a run.
        if isinstance(trigger, CommentWritten) and await self._repository.is_comment_deleted(
            issue_id, trigger.trigger_id
        ):
            return None
        return trigger

    async def _rebuild_trigger(self, issue_id: str, number: int, copies: _TriggerCopies) -> Trigger:
        issue = await issues_repository.find_issue(self._db, issue_id)
        if issue is None:
            raise LookupError(f"Issue {issue_id} has triggers but no document.")
        directories = await self._service.directories.get_latest_many([issue.workspace_id])
        rebuilder = TriggerRebuilder(
            db=self._db,
            repository=self._repository,
            directory=directories[issue.workspace_id],
            issue=issue,
            number=number,
        )
        return await rebuilder.rebuild_trigger(copies.comment_ids)


def _get_scan_upper_bound() -> str:
    """The prefix of the outbox id of a commit from `_SCAN_DELAY_NS` ago."""
    return f"{time.time_ns() - _SCAN_DELAY_NS:016x}"
