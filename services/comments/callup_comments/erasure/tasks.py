"""Erases every copy in MongoDB of what a deletion has hidden, in bounded steps outside the write path.

Records that are still in Kafka create new copies later. The job repeats until the router has caught up, and
each later write of the scheduler yields a result, for which `runs.projector` enqueues another job.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from callup_chassis.mongo.client import Mongo
from callup_chassis.serialization import encode_json
from callup_comments.core.database import Database
from callup_comments.core.jobs import NextStep
from callup_comments.erasure.models import ErasureJob
from callup_comments.erasure.redaction import get_reporting_run_id, parse_record, redact_record
from callup_comments.erasure.repository import (
    LARGE_DOCUMENT_BATCH_SIZE,
    RUN_BATCH_SIZE,
    SERVICE_NAMES,
    ErasureRepository,
    StoredRecord,
)
from callup_contracts.messaging.content_keys import get_content_key

_MAX_REPEAT_DELAY_SECONDS = 60

type Stage = Callable[[ErasureJob], Awaitable[bool]]
"""Erases one batch, and returns whether more may remain. It may update the job's `cursor`."""


class Eraser:
    def __init__(self, db: Database, mongo: Mongo) -> None:
        self._repository = ErasureRepository(db, mongo)
        # Stored jobs refer to a stage by index.
        self._stages: list[Stage] = [
            self._begin_pass,
            self._erase_entries,
            self._repository.delete_attachments,
            self._delete_unfinished_uploads,
            self._erase_runs,
            self._repository.delete_inbox_items,
            self._repository.erase_stored_responses,
            self._delete_routes,
            self._redact_buffered_triggers,
            *(partial(self._redact_outbox, service_name) for service_name in SERVICE_NAMES),
            *(partial(self._redact_parked_records, service_name) for service_name in SERVICE_NAMES),
            self._request_runtime_erasures,
        ]

    async def run_step(self, job: ErasureJob) -> NextStep | None:
        while job.stage_index < len(self._stages):
            if await self._stages[job.stage_index](job):
                return NextStep(job=job)
            job.stage_index, job.cursor = job.stage_index + 1, ""
        if job.pipeline_drained and not job.has_parked_records:
            return None
        job.stage_index, job.repeat_count = 0, job.repeat_count + 1
        delay_seconds = min(0.25 * 2 ** min(job.repeat_count, 10), _MAX_REPEAT_DELAY_SECONDS)
        return NextStep(job=job, delay_seconds=delay_seconds)

    async def _begin_pass(self, job: ErasureJob) -> bool:
        routed_number = await self._repository.get_routed_trigger_number(job.issue_id)
        job.pipeline_drained = routed_number >= job.trigger_number
        job.has_parked_records = False
        if job.whole_issue:
            await self._repository.invalidate_run_counter(job.issue_id)
        await self._repository.erase_deliveries(job.entry_ids)
        return False

    async def _erase_entries(self, job: ErasureJob) -> bool:
        return job.whole_issue and await self._repository.erase_entries(job.issue_id)

    async def _delete_unfinished_uploads(self, job: ErasureJob) -> bool:
        return job.whole_issue and await self._repository.delete_unfinished_uploads(job)

    async def _erase_runs(self, job: ErasureJob) -> bool:
        """Runs are kept for their usage, without their steps, failure messages and approvals."""
        runs = await self._repository.list_runs(job.issue_id, job.cursor) if job.whole_issue else []
        if not runs:
            return False
        run_ids = [run.id for run in runs]
        if await self._repository.delete_steps(run_ids):
            return True
        await self._repository.erase_run_texts(run_ids)
        job.cursor = runs[-1].place
        return len(runs) == RUN_BATCH_SIZE

    async def _delete_routes(self, job: ErasureJob) -> bool:
        """The router needs an issue's routes until it has processed the deletion."""
        return job.whole_issue and job.pipeline_drained and await self._repository.delete_routes(job.issue_id)

    async def _redact_buffered_triggers(self, job: ErasureJob) -> bool:
        records = await self._repository.list_buffered_triggers(job)
        for record in records:
            if (value := _redact_value(job, record)) != record.value:
                await self._repository.replace_buffered_trigger(record, value)
        return len(records) == RUN_BATCH_SIZE

    async def _redact_outbox(self, service_name: str, job: ErasureJob) -> bool:
        rows = await self._repository.list_outbox_rows(service_name, job)
        encoded_issue_id = job.issue_id.encode()
        for row in rows:
            values_by_index = {
                index: value
                for index, record in enumerate(row.records)
                if encoded_issue_id in record.value and (value := _redact_value(job, record)) != record.value
            }
            content_keys = [key for key in row.content_keys if job.covers_key(key)]
            await self._repository.redact_outbox_row(service_name, row.id, values_by_index, content_keys)
        return len(rows) == LARGE_DOCUMENT_BATCH_SIZE

    async def _redact_parked_records(self, service_name: str, job: ErasureJob) -> bool:
        """Parked records are rare, so all are examined."""
        records = await self._repository.list_parked_records(service_name, job)
        if not records:
            return False
        record_keys = {job.issue_id, *await self._repository.list_routed_runtime_ids(job.issue_id)}
        for record in records:
            # More records of this issue may be parked behind this one later.
            job.has_parked_records |= record.key in record_keys
            value = _redact_value(job, record)
            message = parse_record(record.topic, record.value)
            run_id = get_reporting_run_id(message) if job.whole_issue else None
            if message and run_id and await self._repository.is_run_of_issue(run_id, job.issue_id):
                value = encode_json(redact_record(message, whole_issue=True))
            if value != record.value:
                await self._repository.replace_parked_record(service_name, record, value)
        return len(records) == LARGE_DOCUMENT_BATCH_SIZE

    async def _request_runtime_erasures(self, job: ErasureJob) -> bool:
        """A deleted comment affects only the runs that could have read it."""
        runs = await self._repository.list_runs(job.issue_id, job.cursor)
        if not runs:
            return False
        job.cursor, has_more = runs[-1].place, len(runs) == RUN_BATCH_SIZE
        if not job.whole_issue:
            creation_times = await self._repository.list_entry_creation_times(job.entry_ids)
            runs = [run for run in runs if any(map(run.has_executed_since, creation_times))]
        for runtime_id, agent_id in {(run.runtime_id, run.agent_id) for run in runs}:
            await self._repository.request_runtime_erasure(runtime_id, job.issue_id, agent_id)
        return has_more


def _redact_value(job: ErasureJob, record: StoredRecord) -> bytes:
    message = parse_record(record.topic, record.value)
    if message is None or not job.covers_key(get_content_key(message)):
        return record.value
    return encode_json(redact_record(message, whole_issue=job.whole_issue))
