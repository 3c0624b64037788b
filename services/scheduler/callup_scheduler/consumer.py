"""Runs a batch of commands through the core, and commits all changes in one transaction."""

from collections import defaultdict

from cachetools import LRUCache

from callup_chassis.clock import get_current_time
from callup_chassis.errors import WriteConflictError
from callup_chassis.kafka.client import Kafka
from callup_chassis.kafka.records import build_record
from callup_chassis.observability.logs import log
from callup_chassis.outbox.relay import Outbox
from callup_chassis.outbox.transaction import Transaction
from callup_contracts.messaging.commands import Command
from callup_scheduler.core.processor import process_commands
from callup_scheduler.core.queue import RunQueue
from callup_scheduler.core.reads import Operation, ReadResult
from callup_scheduler.core.results import build_presence, build_progress_records
from callup_scheduler.repository import RuntimeKey, SchedulerRepository, VersionedQueue

_MAX_CACHED_QUEUES = 5000


class CommandConsumer:
    def __init__(self, repository: SchedulerRepository, outbox: Outbox, kafka: Kafka) -> None:
        self._repository, self._outbox, self._kafka = repository, outbox, kafka
        self._cache: LRUCache[str, VersionedQueue] = LRUCache(_MAX_CACHED_QUEUES)
        """By runtime id. A stale entry is harmless: its compare-and-set on the runtime's document fails."""

    async def handle_batch(self, commands: list[Command]) -> None:
        commands_by_runtime: dict[RuntimeKey, list[Command]] = defaultdict(list)
        for command in commands:
            commands_by_runtime[RuntimeKey(command.runtime_id, command.workspace_id)].append(command)
        try:
            await self.process_and_commit(commands_by_runtime)
        except WriteConflictError:
            if len(commands_by_runtime) == 1:
                raise
            # After a rebinding, two runtimes can write the same delivery, so they need separate transactions.
            for key, runtime_commands in commands_by_runtime.items():
                await self.process_and_commit({key: runtime_commands})

    async def process_and_commit(self, commands_by_runtime: dict[RuntimeKey, list[Command]]) -> None:
        """Apply each runtime's commands, which may be none, and its expired timers."""
        # A queue is removed from the cache while it changes, and is put back only after the commit.
        entries = {
            key.runtime_id: self._cache.pop(key.runtime_id)
            for key in commands_by_runtime
            if key.runtime_id in self._cache
        }
        now = get_current_time()
        if uncached_keys := [key for key in commands_by_runtime if key.runtime_id not in entries]:
            entries |= await self._repository.load_queues(uncached_keys, now)
        operations = {}
        for key, commands in commands_by_runtime.items():
            queue = entries[key.runtime_id].queue
            operations[queue] = process_commands(queue, commands, now)
        await self._run_operations(operations)
        await self._commit_changes(list(entries.values()))
        self._cache.update(entries)

    async def _run_operations(self, operations: dict[RunQueue, Operation[None]]) -> None:
        """Advance all `operations` in lockstep, so that their reads share round trips."""
        results: dict[RunQueue, ReadResult | None] = dict.fromkeys(operations)
        while True:
            requests = {}
            for queue, result in results.items():
                try:
                    requests[queue] = (
                        next(operations[queue]) if result is None else operations[queue].send(result)
                    )
                except StopIteration:
                    continue
            if not requests:
                return
            results = dict(await self._repository.execute_reads(requests))

    async def _commit_changes(self, entries: list[VersionedQueue]) -> None:
        """Results go through the outbox. `tasks` records follow the commit directly: probes detect a loss."""
        transaction, task_records = Transaction(), []
        for entry in entries:
            queue = entry.queue
            self._repository.write_changes(transaction, entry)
            if queue.changes.is_presence_changed:
                transaction.publish("results", queue.state.id, build_presence(queue.state))
            for progress in build_progress_records(queue):
                transaction.publish("results", progress.issue_id, progress)
            task_records += [
                build_record("tasks", queue.state.id, message.envelope, partition=message.partition)
                for message in queue.changes.messages
            ]
        await self._outbox.commit(transaction)
        await self._kafka.enqueue_records(task_records)
        for entry in entries:
            for change in entry.queue.changes.runs.values():
                run = change.record
                log.info(
                    "run changed", trace_id=run.trace_id, run_id=run.id, state=run.state, reason=run.reason
                )
            entry.queue.finish_batch()
