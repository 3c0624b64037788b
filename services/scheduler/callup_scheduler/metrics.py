"""Gauges of the runs that are ready for dispatch."""

import time

from callup_chassis.observability.gauges import GaugeSample
from callup_scheduler.repository import SchedulerRepository


async def read_queue_gauges(repository: SchedulerRepository) -> list[GaugeSample]:
    backlogs = await repository.list_backlogs()
    now = time.time()
    samples = []
    for label, is_online in (("online", True), ("offline", False)):
        selected = [backlog for backlog in backlogs if backlog.is_online == is_online]
        oldest_timestamp = min((backlog.oldest_asked_at.timestamp() for backlog in selected), default=now)
        samples += [
            GaugeSample(
                name="callup_waiting_runs",
                description="Queued runs that are ready for dispatch.",
                value=sum(backlog.run_count for backlog in selected),
                labels={"runtime": label},
            ),
            GaugeSample(
                name="callup_oldest_wait_seconds",
                description="Age of the oldest queued run that is ready for dispatch.",
                value=max(0, now - oldest_timestamp),
                labels={"runtime": label},
            ),
        ]
    return samples
