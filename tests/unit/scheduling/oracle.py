"""Checks the scheduler's invariants against the commands, the stored records and the models' inputs."""

from collections import Counter, defaultdict
from datetime import timedelta
from typing import NamedTuple

from callup_contracts.messaging.commands import DeliveryCommand
from callup_contracts.policy import can_run_agent
from callup_contracts.states import DELIVERY_TRANSITIONS, EXECUTING_STATES, FINISHED_STATES, RUN_TRANSITIONS
from tests.unit.scheduling.simulated_users import MAX_HOPS

PRIORITIES = ("none", "low", "medium", "high", "urgent")


class InvariantViolationError(AssertionError):
    def __init__(self, invariant, *evidence):
        super().__init__(invariant, *evidence)
        self.invariant = invariant


class BodyVersion(NamedTuple):
    trigger_number: int
    body: str


def assert_invariant(condition, invariant, *evidence):
    if not condition:
        raise InvariantViolationError(invariant, *evidence)


def compute_reachable_states(transitions):
    """The transitive closure of `transitions`, because one commit can contain several."""
    reachable = {state: {state} for state in transitions}
    for _ in transitions:
        reachable = {
            state: targets.union(*(transitions[target] for target in targets))
            for state, targets in reachable.items()
        }
    return reachable


REACHABLE_RUN_STATES = compute_reachable_states(RUN_TRANSITIONS)
REACHABLE_DELIVERY_STATES = compute_reachable_states(DELIVERY_TRANSITIONS)


def compute_effective_time(run):
    return run.asked_at - timedelta(minutes=5) * PRIORITIES.index(run.priority)


class Oracle:
    def __init__(self, simulation):
        self.simulation, self.repository, self.directory = (
            simulation,
            simulation.repository,
            simulation.directory,
        )
        self.latest_bodies, self.seen_run_ids = {}, {}
        """By delivery id."""
        self.deleted_ids, self.redelivered_ids = set(), set()
        self.modified_in_batch_ids = set()
        """Deliveries that the current batch may have changed after it sent them."""
        self.skippable_ids = set()
        """Deliveries that were ineligible at some time, so that later steers may have been sent first."""
        self.reader_run_ids = defaultdict(list)
        """By delivery id: the runs whose model has received it."""
        self.sent_steer_ids = defaultdict(list)
        """By run id."""
        self.published_versions = {}
        self.coverage = Counter()
        """Counts the kinds of outcome, so that a test can check the simulation's coverage."""

    def record_commands(self, commands):
        """Record the `commands` of one batch that reach the scheduler for the first time."""
        self.modified_in_batch_ids = set()
        for command in commands:
            if not isinstance(command, DeliveryCommand):
                continue
            delivery_id = f"{command.trigger_id}:{command.agent_id}"
            if delivery_id in self.latest_bodies:
                self.modified_in_batch_ids.add(delivery_id)
            if command.type == "want":
                version = BodyVersion(command.number, command.body)
                self.latest_bodies[delivery_id] = max(self.latest_bodies.get(delivery_id, version), version)
                self.seen_run_ids.setdefault(delivery_id, command.seen_run_id)
            elif command.type == "redeliver":
                self.redelivered_ids.add(delivery_id)
            elif command.reason == "deleted":
                self.deleted_ids.add(delivery_id)
            else:
                self.skippable_ids.add(delivery_id)

    def check_commit(self, queue, commit, progress_records):
        for before, run in commit.runs:
            self._check_run_change(before, run)
        for before, delivery in commit.deliveries:
            self._check_delivery_change(before, delivery)
        for _, envelope in queue.changes.messages:
            if envelope.message.type == "handover":
                self._check_task(envelope.message)
            elif envelope.message.type == "steer":
                self._check_steer(envelope.message)
        for progress in progress_records:
            records = (*progress.deliveries, progress.run)
            self.published_versions |= {record.id: record.version for record in records if record}
        self._check_counters(queue.state)
        dispatched_runs = [
            run for before, run in commit.runs if run.holds_slot and not (before and before.holds_slot)
        ]
        self._check_dispatches(queue.state, dispatched_runs)

    def check_process_start(self, runtime, task):
        run = self.repository.runs[task.run_id]
        for other_run in map(self.repository.runs.get, runtime.processes):
            is_duplicate = other_run.pair == run.pair and other_run.binding.number == run.binding.number
            assert_invariant(not is_duplicate, "one process per pair", run, other_run)

    def check_model_input(self, run_id, comment_ids):
        run = self.repository.runs[run_id]
        for comment_id in comment_ids:
            delivery = self._get_delivery(comment_id, run.agent_id)
            for other_run in map(self.repository.runs.get, self.reader_run_ids[delivery.id]):
                # A cancelled run's process may keep reading after its deliveries have moved to a successor.
                if other_run.id == run_id or run.state not in EXECUTING_STATES:
                    continue
                is_confirmed = delivery.state in ("delivered", "read") and delivery.run_id == other_run.id
                assert_invariant(
                    other_run.state != "completed" and (other_run.retried_as or not is_confirmed),
                    "no duplicate delivery",
                    delivery,
                    other_run,
                )
            self.reader_run_ids[delivery.id].append(run_id)

    def check_steer_order(self, process, steer):
        delivery = self._get_delivery(steer.comment_id, process.task.agent_id)
        sent_steer_ids = self.sent_steer_ids[steer.run_id]
        for steer_id in sent_steer_ids[: sent_steer_ids.index(steer.steer_id)]:
            earlier = self._get_delivery(steer_id.split(":")[0], delivery.agent_id)
            is_pending = earlier.is_unread_steer and earlier.steer_id == steer_id and not earlier.unwanted
            if (
                is_pending
                and earlier.id not in self.skippable_ids
                and earlier.origin.order < delivery.origin.order
            ):
                assert_invariant(
                    steer_id in process.received_steer_ids, "steers are ordered", earlier, delivery
                )

    def check_reconciled_queue(self, runtime_id):
        """Check a queue that has consumed every command and finished its revalidation."""
        for run in self.repository.list_queued_runs(runtime_id):
            agent = self.directory.agents[run.agent_id]
            is_bound = agent.binding == run.binding.number and not agent.archived
            assert_invariant(is_bound, "queued runs are revalidated", run)
            for delivery in self.repository.list_deliveries(run.id):
                assert_invariant(self._has_access(delivery), "queued runs are revalidated", delivery)
            is_hold_current = run.held == self._is_budget_exhausted(run) or run.due_at <= self.simulation.now
            assert_invariant(is_hold_current, "budgets are enforced", run)

    def check_final_state(self):
        repository = self.repository
        assert_invariant(not repository.runs_by_slot, "all slots are released", repository.runs_by_slot)
        assert_invariant(self.latest_bodies.keys() == repository.deliveries.keys(), "no delivery is lost")
        for delivery in repository.deliveries.values():
            assert_invariant(delivery.state not in ("waiting", "held"), "every delivery terminates", delivery)
        for record in (*repository.runs.values(), *repository.deliveries.values()):
            is_published = self.published_versions.get(record.id) == record.version
            assert_invariant(is_published, "every change is published", record)

    def _check_run_change(self, before, run):
        previous_state = before.state if before else "queued"
        assert_invariant(
            run.state in REACHABLE_RUN_STATES[previous_state], "valid run transition", before, run
        )
        assert_invariant(run.attempt <= 3, "at most three attempts", run)
        if previous_state in FINISHED_STATES:
            is_unchanged = before.reason == run.reason and before.holds_slot >= run.holds_slot
            assert_invariant(is_unchanged, "terminal states are final", run)
        elif run.state in FINISHED_STATES:
            self.coverage["run", run.state, run.reason] += 1
        if run.state in FINISHED_STATES:
            deliveries = self.repository.list_deliveries(run.id)
            orphans = [delivery for delivery in deliveries if delivery.state in ("waiting", "held")]
            assert_invariant(not orphans, "no delivery is lost", run, orphans)

    def _check_delivery_change(self, before, delivery):
        previous_state = before.state if before else "waiting"
        is_reachable = delivery.state in REACHABLE_DELIVERY_STATES[previous_state]
        assert_invariant(is_reachable, "valid delivery transition", before, delivery)
        if previous_state in ("delivered", "read"):
            assert_invariant(before.run_id == delivery.run_id, "terminal states are final", before, delivery)
        if delivery.state == "waiting":
            run = self.repository.runs.get(delivery.run_id)
            assert_invariant(run and run.state not in FINISHED_STATES, "no delivery is lost", delivery)
        if delivery.state == previous_state:
            return
        self.coverage["delivery", delivery.state, delivery.reason] += 1
        if delivery.state in ("delivered", "read") and delivery.origin.kind == "comment":
            assert_invariant(
                delivery.run_id in self.reader_run_ids[delivery.id], "receipts are accurate", delivery
            )
        elif delivery.reason == "not_allowed":
            assert_invariant(not self._has_access(delivery), "reasons are accurate", delivery)
        elif delivery.reason == "deleted":
            is_deleted = (
                delivery.id in self.deleted_ids or delivery.issue_id not in self.simulation.users.issues
            )
            assert_invariant(is_deleted, "reasons are accurate", delivery)

    def _check_sent_delivery(self, run, delivery, body):
        agent = self.directory.agents[run.agent_id]
        assert_invariant(self._has_access(delivery), "Access is checked on every send", delivery)
        is_bound = not agent.archived and agent.runtime_id == run.runtime_id
        assert_invariant(is_bound, "Access is checked on every send", run)
        assert_invariant(delivery.origin.hop <= MAX_HOPS, "the hop limit is enforced", delivery)
        if delivery.id not in self.modified_in_batch_ids:
            assert_invariant(
                set(delivery.actor_ids) <= set(run.actor_ids), "authors are actors", run, delivery
            )
            assert_invariant(delivery.id not in self.deleted_ids, "deleted comments are not sent", delivery)
            assert_invariant(
                body == self.latest_bodies[delivery.id].body, "the latest body is sent", delivery, body
            )

    def _check_task(self, task):
        run = self.repository.runs[task.run_id]
        self.coverage["task", min(task.attempt, 3), run.handovers > 1] += 1
        assert_invariant(task.orders == sorted(task.orders), "comments are ordered", task)
        for comment in task.comments:
            self._check_sent_delivery(run, self._get_delivery(comment.id, run.agent_id), comment.body)

    def _check_steer(self, steer):
        run = self.repository.runs[steer.run_id]
        delivery = self._get_delivery(steer.comment_id, run.agent_id)
        self._check_sent_delivery(run, delivery, steer.body)
        is_target_run = (
            self.seen_run_ids[delivery.id] in (None, run.id) or delivery.id in self.redelivered_ids
        )
        assert_invariant(is_target_run, "a steer reaches only seen_run_id", delivery)
        if steer.steer_id not in self.sent_steer_ids[run.id]:
            self.sent_steer_ids[run.id].append(steer.steer_id)

    def _check_counters(self, state):
        queued_runs = self.repository.list_queued_runs(state.id)
        assert_invariant(
            state.waiting == Counter(run.agent_id for run in queued_runs), "counters are accurate", state
        )
        assert_invariant(
            len({run.pair for run in queued_runs}) == len(queued_runs), "one queued run per pair", queued_runs
        )
        for run in queued_runs:
            delivery_count = len(self.repository.delivery_ids_by_group.get(run.id, ()))
            assert_invariant(0 < run.inputs == delivery_count, "counters are accurate", run)
            has_timer = not run.due_at or self.repository.is_due(
                state.id, max(run.due_at, self.simulation.now)
            )
            assert_invariant(has_timer, "every delay has a timer", run, state.next_due_at)
        for run in self.repository.list_slot_runs(state.id):
            steers = [
                delivery for delivery in self.repository.list_deliveries(run.id) if delivery.is_unread_steer
            ]
            assert_invariant(
                run.state not in EXECUTING_STATES or run.unread == len(steers), "counters are accurate", run
            )
            self.skippable_ids |= {steer.id for steer in steers if not self._has_access(steer)}

    def _check_dispatches(self, state, dispatched_runs):
        slot_runs, agents, now = (
            self.repository.list_slot_runs(state.id),
            self.directory.agents,
            self.simulation.now,
        )
        slot_counts = Counter(run.agent_id for run in slot_runs)
        for run in dispatched_runs:
            assert_invariant(state.online and len(slot_runs) <= state.capacity, "runtime capacity", state)
            assert_invariant(
                slot_counts[run.agent_id] <= agents[run.agent_id].max_concurrent_runs, "agent capacity", run
            )
            assert_invariant(not self._is_budget_exhausted(run), "budgets are enforced", run)
            assert_invariant(not run.retry_at or run.retry_at <= now, "backoffs are enforced", run)
        if not state.online:
            return
        for run in self.repository.list_queued_runs(state.id):
            if run.due_at or self.repository.find_slot_run(run.pair):
                continue
            has_agent_capacity = slot_counts[run.agent_id] < agents[run.agent_id].max_concurrent_runs
            if has_agent_capacity and len(slot_runs) < state.capacity:
                assert_invariant(self.repository.is_due(state.id, now), "no queue stalls", run)
                continue
            competitors = [
                other for other in dispatched_runs if has_agent_capacity or other.agent_id == run.agent_id
            ]
            is_ordered = all(
                compute_effective_time(other) <= compute_effective_time(run) for other in competitors
            )
            assert_invariant(is_ordered, "dispatch follows rank", run, competitors)

    def _get_delivery(self, trigger_id, agent_id):
        return self.repository.deliveries[f"{trigger_id}:{agent_id}"]

    def _has_access(self, delivery):
        return can_run_agent(self.directory, self.directory.agents[delivery.agent_id], delivery.actor_ids)

    def _is_budget_exhausted(self, run):
        budget = self.directory.agents[run.agent_id].daily_token_budget
        usage = self.repository.states[run.runtime_id].spent.get(run.agent_id)
        return bool(budget and usage and usage.get_tokens_on(self.simulation.now) >= budget)
