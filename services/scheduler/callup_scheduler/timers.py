"""Processes the queues whose `next_due_at` has passed."""

import asyncio
import time
from typing import NamedTuple

from callup_chassis.clock import get_current_time
from callup_chassis.errors import TransientError, WriteConflictError
from callup_chassis.kafka.consumer import BatchConsumer
from callup_chassis.observability.logs import log
from callup_contracts.messaging.commands import Command
from callup_scheduler.consumer import CommandConsumer
from callup_scheduler.repository import RuntimeKey, SchedulerRepository

_POLL_INTERVAL_SECONDS = 0.5
_BUSY_POLL_INTERVAL_SECONDS = 0.005
_MAX_TIMERS_PER_BATCH = 200
_MAX_BACKOFF_SECONDS = 60


class _Backoff(NamedTuple):
    delay_seconds: float
    retry_at: float


class TimerPoller:
    """Timers are stored in MongoDB, so the next owner of a partition finds them."""

    def __init__(
        self,
        repository: SchedulerRepository,
        consumer: CommandConsumer,
        kafka_consumer: BatchConsumer[Command],
    ) -> None:
        self._repository, self._consumer, self._kafka_consumer = repository, consumer, kafka_consumer
        self._backoffs: dict[RuntimeKey, _Backoff] = {}
        """For the runtimes whose last attempt failed."""

    async def run_timer_loop(self) -> None:
        while True:
            due_keys = []
            try:
                due_keys = await self._list_due_runtimes()
                if due_keys:
                    await self._fire_timers(due_keys[:_MAX_TIMERS_PER_BATCH])
            except TransientError as error:
                log.warning("timers delayed", cause=str(error))
            await asyncio.sleep(_BUSY_POLL_INTERVAL_SECONDS if due_keys else _POLL_INTERVAL_SECONDS)

    async def _list_due_runtimes(self) -> list[RuntimeKey]:
        """Return the due runtimes in this replica's partitions, except those in backoff."""
        all_keys = await self._repository.list_due_runtimes(get_current_time())
        keys = [key for key in all_keys if self._kafka_consumer.owns_key(key.runtime_id)]
        self._backoffs = {key: self._backoffs[key] for key in keys if key in self._backoffs}
        now = time.monotonic()
        return [key for key in keys if key not in self._backoffs or self._backoffs[key].retry_at <= now]

    async def _fire_timers(self, keys: list[RuntimeKey]) -> None:
        """A timer that fails is isolated by bisection, and backs off without holding the consumer's lock."""
        try:
            async with self._kafka_consumer.lock:
                await self._consumer.process_and_commit({key: [] for key in keys})
        except Exception as error:
            is_conflict = isinstance(error, WriteConflictError)
            if isinstance(error, TransientError) and not is_conflict:
                raise
            if len(keys) > 1:
                await self._fire_timers(keys[::2])
                await self._fire_timers(keys[1::2])
                return
            [key] = keys
            delay_seconds = _POLL_INTERVAL_SECONDS
            if not is_conflict:
                if previous := self._backoffs.get(key):
                    delay_seconds = min(2 * previous.delay_seconds, _MAX_BACKOFF_SECONDS)
                log.exception("timer failed", runtime_id=key.runtime_id, retry_in_seconds=delay_seconds)
            self._backoffs[key] = _Backoff(delay_seconds, time.monotonic() + delay_seconds)
        else:
            for key in keys:
                self._backoffs.pop(key, None)
