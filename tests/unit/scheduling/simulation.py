"""A deterministic simulation of the scheduler's core, with simulated users, runtimes and faults.

Usage: `python -m tests.unit.scheduling.simulation STEP_COUNT [FIRST_SEED]`. A failure reports its seed.
"""

import itertools
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from random import Random
from unittest.mock import patch

from callup_contracts.runs import DeliveryFacts, RunFacts
from callup_scheduler.core import queue as queue_module
from callup_scheduler.core import reconciliation
from callup_scheduler.core.results import build_progress_records
from tests.unit.scheduling.memory_repository import CommitConflictError, MemoryRepository
from tests.unit.scheduling.oracle import InvariantViolationError, Oracle, assert_invariant
from tests.unit.scheduling.simulated_runtime import SimulatedRuntime
from tests.unit.scheduling.simulated_users import RUNTIME_IDS, SimulatedUsers, build_directory

STEPS_PER_SEED = 500
USER_ACTION_WEIGHTS = {
    SimulatedUsers.post_member_comment: 8,
    SimulatedUsers.post_comments_to_run: 6,
    SimulatedUsers.post_agent_comment: 2,
    SimulatedUsers.edit_comment: 3,
    SimulatedUsers.delete_comment: 1.5,
    SimulatedUsers.update_issue: 3,
    SimulatedUsers.delete_issue: 0.3,
    SimulatedUsers.stop_run: 2,
    SimulatedUsers.approve_request: 0.5,
    SimulatedUsers.retry_run: 2,
    SimulatedUsers.request_random_delivery_action: 3,
    SimulatedUsers.update_agent: 2,
}
RUNTIME_ACTION_WEIGHTS = {
    SimulatedRuntime.connect_to_gateway: 2.5,
    SimulatedRuntime.drop_connection: 0.7,
    SimulatedRuntime.restart_daemon: 0.5,
    SimulatedRuntime.drop_envelope: 3,
    SimulatedRuntime.publish_delayed_commands: 3,
    SimulatedRuntime.relay_envelopes: 14,
    SimulatedRuntime.exchange_frames: 18,
    SimulatedRuntime.advance_process: 20,
    SimulatedRuntime.send_invalid_report: 1,
}


class Simulation:
    def __init__(self, seed):
        self.random, self._id_counter = Random(seed), itertools.count()
        self.now = datetime(2030, 1, 1, 23, 30, tzinfo=UTC)
        self.directory = build_directory(self.now)
        self.repository = MemoryRepository(self.directory, RUNTIME_IDS)
        self.oracle = Oracle(self)
        self.users = SimulatedUsers(self, issue_count=self.random.choice((1, 2, 4, 9)))
        self.runtimes = {runtime_id: SimulatedRuntime(self, runtime_id) for runtime_id in RUNTIME_IDS}
        self.command_logs = {runtime_id: [] for runtime_id in RUNTIME_IDS}
        self.offsets = dict.fromkeys(RUNTIME_IDS, 0)
        """The index of the next command to consume. A crash rewinds it."""
        self.high_watermarks = dict.fromkeys(RUNTIME_IDS, 0)
        """The index of the first command that has never been applied."""
        self.cached_queues = {}

    def generate_id(self, prefix):
        return f"{prefix}{next(self._id_counter)}"

    def publish_command(self, command):
        self.command_logs[command.runtime_id].append(command)

    def run_steps(self, step_count):
        scheduler_action_weights = {
            self.consume_batch: 22,
            self.crash_after_commit: 2,
            self.replay_commands: 1.5,
            self.advance_clock: 4,
        }
        base_weights = USER_ACTION_WEIGHTS | RUNTIME_ACTION_WEIGHTS | scheduler_action_weights
        # Each seed scales the weights differently, so that rare actions coincide in some seeds.
        weights = [weight * self.random.choice((0.3, 1, 1, 3)) for weight in base_weights.values()]
        for runtime in self.runtimes.values():
            runtime.connect_to_gateway()
        for action in self.random.choices(list(base_weights), weights, k=step_count):
            self.now += timedelta(milliseconds=10)
            runtime_id = self.random.choice(RUNTIME_IDS)
            if action in USER_ACTION_WEIGHTS:
                action(self.users)
            elif action in RUNTIME_ACTION_WEIGHTS:
                action(self.runtimes[runtime_id])
            else:
                action(runtime_id)
        self._run_to_quiescence()

    def consume_batch(self, runtime_id, max_new_commands=None):
        commands, start = self.command_logs[runtime_id], self.offsets[runtime_id]
        watermark = self.high_watermarks[runtime_id]
        end = min(len(commands), watermark + (max_new_commands or self.random.randint(1, 12)))
        if start == end and not self.repository.is_due(runtime_id, self.now):
            return
        self.oracle.record_commands(commands[watermark:end])
        self._process_and_commit(runtime_id, commands[start:end])
        self.offsets[runtime_id] = self.high_watermarks[runtime_id] = end
        if end == len(commands) and not self.repository.states[runtime_id].to_review:
            self.oracle.check_reconciled_queue(runtime_id)

    def crash_after_commit(self, runtime_id):
        """The batch's `tasks` records are lost, and the next owner starts from an older offset."""
        envelopes = self.runtimes[runtime_id].envelopes
        previous_count = len(envelopes)
        self.consume_batch(runtime_id)
        while len(envelopes) > previous_count:
            envelopes.pop()
        self.cached_queues.pop(runtime_id, None)
        self.offsets[runtime_id] = max(0, self.offsets[runtime_id] - self.random.randint(1, 20))

    def replay_commands(self, runtime_id):
        """Redeliver a random range of old commands, which must change no public field."""
        self._drain_commands(runtime_id)
        self._process_and_commit(runtime_id, [])
        self._drain_commands(runtime_id)
        commands = self.command_logs[runtime_id]
        start = max(0, len(commands) - self.random.choice((10, 30, self.random.randint(0, len(commands)))))
        duplicates = commands[start : start + 25]
        commit = self._process_and_commit(runtime_id, duplicates)
        for model, changes in ((RunFacts, commit.runs), (DeliveryFacts, commit.deliveries)):
            field_names = model.model_fields.keys() - {"version"}
            for before, after in changes:
                is_unchanged = before and all(
                    getattr(before, name) == getattr(after, name) for name in field_names
                )
                assert_invariant(is_unchanged, "commands are idempotent", before, after, duplicates)

    def advance_clock(self, runtime_id):
        self.now += timedelta(seconds=self.random.choice((1, 4, 4, 11, 20, 400)))
        self.consume_batch(runtime_id)

    def _drain_commands(self, runtime_id):
        for _ in range(200):
            is_consumed = self.offsets[runtime_id] == len(self.command_logs[runtime_id])
            if is_consumed and not self.repository.is_due(runtime_id, self.now):
                return
            self.consume_batch(runtime_id, 50)
        raise InvariantViolationError("every queue becomes idle", self.repository.states[runtime_id])

    def _process_and_commit(self, runtime_id, commands):
        """A stale cached queue may fail to commit, but a newly loaded one must not."""
        for cached_queue in (self.cached_queues.pop(runtime_id, None), None):
            queue = cached_queue or self.repository.load_queue(runtime_id, self.now)
            self.repository.process_batch(queue, commands, self.now)
            try:
                commit = self.repository.commit_changes(queue)
                break
            except CommitConflictError as error:
                assert_invariant(cached_queue, "a newly loaded queue commits", error)
        self.oracle.check_commit(queue, commit, list(build_progress_records(queue)))
        self.runtimes[runtime_id].envelopes += [message.envelope for message in queue.changes.messages]
        queue.finish_batch()
        self.cached_queues[runtime_id] = queue
        return commit

    def _run_to_quiescence(self):
        """Stop injecting faults, and resume the `long_chain` holds. Everything else must finish unaided."""
        for runtime in self.runtimes.values():
            if not runtime.connection:
                runtime.connect_to_gateway()
        for _ in range(300):
            for runtime_id, runtime in self.runtimes.items():
                runtime.publish_delayed_commands()
                self._drain_commands(runtime_id)
                runtime.relay_envelopes()
                runtime.exchange_frames()
                while runtime.processes:
                    runtime.advance_process(always_succeed=True)
                runtime.exchange_frames()
                self._drain_commands(runtime_id)
            deliveries = self.repository.deliveries.values()
            held_deliveries = [
                delivery for delivery in deliveries if delivery.state == "held" and not delivery.run_id
            ]
            for delivery in held_deliveries:
                self.users.request_delivery_action(delivery, "resume")
            if not (held_deliveries or self.repository.runs_by_slot):
                break
            are_all_held = all(run.held for run in self.repository.runs_by_slot.values())
            self.now += timedelta(hours=24) if are_all_held else timedelta(seconds=30)
        self.oracle.check_final_state()


@contextmanager
def override_size_limits(page_size):
    """Shrink the core's limits, so that a few runs exceed the cache and the batch size."""
    with ExitStack() as stack:
        for target, name, value in (
            (queue_module.RunQueue, "page_size", page_size),
            (queue_module, "_MAX_CACHED_DELIVERIES_PER_RUN", 2 * page_size),
            (queue_module, "MAX_CACHED_BODY_BYTES", 7),
            (queue_module, "MAX_CHANGES_PER_BATCH", 8 * page_size),
            (reconciliation, "_PAGE_SIZE", page_size + 1),
        ):
            stack.enter_context(patch.object(target, name, value))
        yield


def run_simulation(step_count, first_seed=0):
    """Return the sum of `Oracle.coverage` over all seeds."""
    coverage = Counter()
    for seed in range(first_seed, first_seed + step_count // STEPS_PER_SEED):
        simulation = Simulation(seed)
        try:
            with override_size_limits((1, 1, 2, 50)[seed % 4]):
                simulation.run_steps(STEPS_PER_SEED)
        except Exception as error:
            error.add_note(f"Seed {seed}: python -m tests.unit.scheduling.simulation {STEPS_PER_SEED} {seed}")
            raise
        coverage += simulation.oracle.coverage
    return coverage


if __name__ == "__main__":
    for outcome, count in sorted(run_simulation(*map(int, sys.argv[1:])).items(), key=str):
        print(count, *outcome)
