"""Durable jobs: work that follows a commit. A job is stored in that transaction, and any replica finishes it.

A job runs in bounded steps. A step may run twice, also on two replicas at a time, so it must be idempotent.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, ClassVar

from pydantic import BaseModel

from callup_chassis.clock import get_current_time
from callup_chassis.errors import TransientError
from callup_chassis.mongo.client import Collection
from callup_chassis.mongo.queries import Document
from callup_chassis.observability.logs import log
from callup_chassis.serialization import parse_document
from callup_comments.core.database import Database
from callup_comments.core.unit_of_work import UnitOfWork
from callup_contracts.ids import generate_id

_POLL_SECONDS = 0.25
_MAX_CONCURRENT_STEPS = 4
_MAX_RETRY_SECONDS = 300
_LEASE_SECONDS = 30


class DurableJob(BaseModel):
    """A job's arguments and its progress so far."""

    kind: ClassVar[str]
    """Stored with the job, to select its handler."""


class StoredJob(BaseModel):
    id: str
    kind: str
    state: Document
    """The fields of the `DurableJob`."""
    due_at: datetime
    failure_count: int = 0
    lease_id: str | None = None


class NextStep(BaseModel):
    job: DurableJob
    delay_seconds: float = 0


type StepHandler[Job: DurableJob] = Callable[[Job], Awaitable[NextStep | None]]
"""Runs one step, and returns None when the job is complete."""


def build_job_document(job: DurableJob, due_at: datetime) -> Document:
    """Return the fields of a `StoredJob` that has not failed, except `_id` and `lease_id`."""
    return {"kind": job.kind, "state": job.model_dump(), "due_at": due_at, "failure_count": 0}


def enqueue_job(uow: UnitOfWork, job: DurableJob) -> None:
    """Store `job` if and only if `uow` commits."""
    uow.transaction.insert(uow.db.jobs, {"_id": generate_id(), **build_job_document(job, uow.now)})


async def create_indexes(db: Database) -> None:
    await db.jobs.create_index({"due_at": 1})


class JobRunner:
    """Runs steps in `due_at` order. A lease postpones `due_at`, so a crashed replica's job is due again."""

    def __init__(self, jobs: Collection, lease_seconds: float = _LEASE_SECONDS) -> None:
        self._jobs, self._lease_seconds = jobs, lease_seconds
        self._handlers: dict[str, tuple[type[DurableJob], StepHandler[Any]]] = {}
        self._running_steps: set[asyncio.Task[None]] = set()
        self._step_finished = asyncio.Event()

    def register[Job: DurableJob](self, job_type: type[Job], handler: StepHandler[Job]) -> None:
        self._handlers[job_type.kind] = (job_type, handler)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                self._step_finished.clear()
                try:
                    await self._start_due_steps(group)
                except Exception as error:
                    log.warning("job polling failed", cause=_describe_error(error))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._step_finished.wait(), _POLL_SECONDS)

    async def _start_due_steps(self, group: asyncio.TaskGroup) -> None:
        free_count = _MAX_CONCURRENT_STEPS - len(self._running_steps)
        if not free_count:
            return
        # During a rolling upgrade, an unknown kind is left for a replica that has its handler.
        due = {"due_at": {"$lte": get_current_time()}, "kind": {"$in": list(self._handlers)}}
        for document in await self._jobs.find(due, sort={"due_at": 1}, limit=free_count):
            lease = {
                "lease_id": generate_id(),
                "due_at": get_current_time() + timedelta(seconds=self._lease_seconds),
            }
            unchanged = {"_id": document["_id"], "due_at": document["due_at"]}
            if await self._jobs.update(unchanged, {"$set": lease}):
                step = group.create_task(self._run_step(parse_document(StoredJob, document | lease)))
                self._running_steps.add(step)
                step.add_done_callback(self._release_slot)

    def _release_slot(self, step: asyncio.Task[None]) -> None:
        self._running_steps.discard(step)
        self._step_finished.set()

    async def _run_step(self, stored_job: StoredJob) -> None:
        job_type, handler = self._handlers[stored_job.kind]
        leased = {"_id": stored_job.id, "lease_id": stored_job.lease_id}
        try:
            async with asyncio.timeout(self._lease_seconds):
                next_step = await handler(job_type.model_validate(stored_job.state))
            if next_step is None:
                await self._jobs.delete(leased)
            else:
                due_at = get_current_time() + timedelta(seconds=next_step.delay_seconds)
                await self._jobs.update(leased, {"$set": build_job_document(next_step.job, due_at)})
        except Exception as error:
            failure_count = stored_job.failure_count + 1
            log.warning(
                "job step failed",
                job_id=stored_job.id,
                kind=stored_job.kind,
                failure_count=failure_count,
                cause=_describe_error(error),
                exc_info=not isinstance(error, TransientError | TimeoutError),
            )
            delay = timedelta(seconds=min(0.1 * 2 ** min(failure_count, 20), _MAX_RETRY_SECONDS))
            # If this write fails too, the lease expires instead.
            with suppress(Exception):
                await self._jobs.update(
                    leased, {"$set": {"failure_count": failure_count, "due_at": get_current_time() + delay}}
                )


def _describe_error(error: Exception) -> str:
    """Only the message of a `TransientError` is known to quote no document."""
    return str(error) if isinstance(error, TransientError) else type(error).__name__
