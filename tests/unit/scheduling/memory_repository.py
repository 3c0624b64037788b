"""An in-memory scheduler repository. It copies records, and enforces versions and the unique `slot` index."""

from copy import copy
from operator import attrgetter
from typing import Any, NamedTuple

from callup_scheduler.core.models import RuntimeState, build_executing_slot
from callup_scheduler.core.processor import process_commands
from callup_scheduler.core.queue import RunQueue
from callup_scheduler.core.reads import ReadResult

MAX_READS_PER_BATCH = 1000


class CommitConflictError(Exception):
    pass


class RecordChange(NamedTuple):
    before: Any
    """None for a new record."""
    after: Any


class CommitResult(NamedTuple):
    runs: list[RecordChange]
    deliveries: list[RecordChange]


def copy_record(record):
    """A faster `deepcopy`, which copies only the containers that the core mutates."""
    duplicate = copy(record)
    fields = vars(duplicate)
    for name in ("actor_ids", "approvals", "waiting", "spent", "to_review"):
        if name in fields:
            fields[name] = fields[name].copy()
    return duplicate


class MemoryRepository:
    def __init__(self, directory, runtime_ids):
        self.directory = directory
        self.states = {key: RuntimeState(id=key, workspace_id=directory.id) for key in runtime_ids}
        self.runs, self.deliveries = {}, {}
        self.runs_by_slot = {}
        """The unique index: every run that is queued or holds a slot."""
        self.delivery_ids_by_group = {}

    def is_due(self, runtime_id, now):
        due_at = self.states[runtime_id].next_due_at
        return due_at is not None and due_at <= now

    def list_queued_runs(self, runtime_id):
        runs = self.runs_by_slot.values()
        return [run for run in runs if run.state == "queued" and run.runtime_id == runtime_id]

    def list_slot_runs(self, runtime_id):
        return [run for run in self.runs_by_slot.values() if run.holds_slot and run.runtime_id == runtime_id]

    def find_slot_run(self, pair):
        return self.runs_by_slot.get(build_executing_slot(pair))

    def list_deliveries(self, group_key):
        return [self.deliveries[key] for key in self.delivery_ids_by_group.get(group_key, ())]

    def load_queue(self, runtime_id, now):
        state = copy_record(self.states[runtime_id])
        state.probe_at = now
        return RunQueue(state, [copy_record(self.runs[run_id]) for run_id in state.slot_ids], now)

    def process_batch(self, queue, commands, now):
        """Run the core to completion, and return the results of its reads."""
        operation, results = process_commands(queue, commands, now), []
        while len(results) < MAX_READS_PER_BATCH:
            try:
                request = operation.send(results[-1] if results else None)
            except StopIteration:
                return results
            results.append(self.execute_read(queue.state.id, request))
        raise AssertionError(f"The batch did not finish in {MAX_READS_PER_BATCH} reads: {commands}")

    def execute_read(self, runtime_id, request):
        result = ReadResult(directory=self.directory if request.directory else None)
        queued_runs = self.list_queued_runs(runtime_id)
        runs = [self.runs[run_id] for run_id in request.run_ids if run_id in self.runs]
        keys = request.queued_run_keys
        runs += [run for run in queued_runs if run.issue_id in keys or ":".join(run.pair) in keys]
        result.runs = [copy_record(run) for run in runs]
        deliveries = [self.deliveries[key] for key in request.delivery_ids if key in self.deliveries]
        deliveries += [delivery for key in request.group_keys for delivery in self.list_deliveries(key)]
        result.deliveries = [copy_record(delivery) for delivery in deliveries]
        for delivery in result.deliveries:
            # An odd size stands for a body that is too long to be loaded with its delivery.
            if delivery.size % 2:
                delivery.body = None
        result.bodies = {key: self.deliveries[key].body for key in request.body_ids}
        for page in request.pages:
            page_runs = [
                run
                for run in queued_runs
                if run.agent_id == page.agent_id
                and run.rank > page.after_rank
                and not (page.ready_only and run.due_at)
            ]
            page_runs.sort(key=attrgetter("rank"))
            result.pages[page.agent_id] = [copy_record(run) for run in page_runs[: page.limit]]
        if request.delayed_run_limit:
            delayed_runs = sorted((run for run in queued_runs if run.due_at), key=attrgetter("due_at"))
            result.delayed_runs = [copy_record(run) for run in delayed_runs[: request.delayed_run_limit]]
        result.slot_runs = [
            copy_record(run) for pair in request.slot_pairs if (run := self.find_slot_run(pair))
        ]
        return result

    def commit_changes(self, queue):
        """Store the changes of `queue` atomically, and return a `CommitResult`."""
        changes = queue.changes
        runs = [_check_version(self.runs, dirty) for dirty in changes.runs.values()]
        deliveries = [_check_version(self.deliveries, dirty) for dirty in changes.deliveries.values()]
        if runs:
            runs_by_slot = {
                slot: run for slot, run in self.runs_by_slot.items() if run.id not in changes.runs
            }
            for _, run in runs:
                if (slot := run.slot) and runs_by_slot.setdefault(slot, run) is not run:
                    raise CommitConflictError(f"Duplicate slot {slot}")
            self.runs_by_slot = runs_by_slot
            self.runs |= {run.id: run for _, run in runs}
        for before, after in deliveries:
            if after.body is None:
                after.body = before.body
            if before and before.group_key:
                del self.delivery_ids_by_group[before.group_key][before.id]
            if after.group_key:
                self.delivery_ids_by_group.setdefault(after.group_key, {})[after.id] = None
            self.deliveries[after.id] = after
        self.states[queue.state.id] = copy_record(queue.state)
        return CommitResult(runs, deliveries)


def _check_version(table, dirty):
    before = table.get(dirty.record.id)
    actual_version = before.version if before else 0
    if actual_version != dirty.stored_version:
        raise CommitConflictError(
            f"{dirty.record.id} has version {actual_version}, not {dirty.stored_version}"
        )
    return RecordChange(before, copy_record(dirty.record))
