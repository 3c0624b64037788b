"""The cached part of one runtime's queue, and the current batch's changes to it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from callup_contracts.directory import Directory
from callup_contracts.messaging.tasks import GatewayEnvelope, GatewayMessage
from callup_contracts.states import (
    DELIVERY_TRANSITIONS,
    RUN_TRANSITIONS,
    DeliveryReason,
    DeliveryState,
    RunState,
)
from callup_scheduler.core.models import MAX_CACHED_BODY_BYTES, Delivery, Run, RuntimeState
from callup_scheduler.core.reads import Operation, ReadRequest, ReadResult

MAX_RANK = "~"
"""Sorts after every rank."""
MAX_CHANGES_PER_BATCH = 2000
"""Above this count, deferrable work continues in the next batch."""
FIRST_PROBE_DELAY = timedelta(seconds=3)
_MAX_CACHED_RUNS = 2000
_MAX_CACHED_DELIVERIES_PER_RUN = 50


@dataclass(slots=True)
class AgentQueue:
    """The cached queued runs of one agent."""

    runs: dict[str, Run] = field(default_factory=dict)
    """By issue id."""
    loaded_rank: str = ""
    """`runs` contains every ready run whose rank is at most this."""


class DirtyRecord[T](NamedTuple):
    record: T
    stored_version: int
    """0 for a new record."""


class OutgoingMessage(NamedTuple):
    partition: int
    """Of the `tasks` topic."""
    envelope: GatewayEnvelope


@dataclass(slots=True)
class ChangeSet:
    runs: dict[str, DirtyRecord[Run]] = field(default_factory=dict)
    deliveries: dict[str, DirtyRecord[Delivery]] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    """By run id."""
    is_presence_changed: bool = False
    messages: list[OutgoingMessage] = field(default_factory=list)

    @property
    def is_full(self) -> bool:
        return len(self.runs) + len(self.deliveries) > MAX_CHANGES_PER_BATCH


class RunQueue:
    def __init__(self, state: RuntimeState, slot_runs: Iterable[Run], now: datetime) -> None:
        self.state = state
        self.now = now
        self.changes = ChangeSet()
        self.slots = {run.pair: run for run in slot_runs}
        self.runs = {run.id: run for run in self.slots.values()}
        self.agent_queues: dict[str, AgentQueue] = defaultdict(AgentQueue)
        self.deliveries: dict[str, Delivery] = {}
        self._groups: dict[str, dict[str, Delivery]] = defaultdict(dict)
        """Deliveries by `group_key`, then by id."""
        self._complete_group_keys: set[str] = set()
        self._requested_keys: set[tuple[str, str]] = set()
        """This batch's reads, as (kind, key). The kind matters: a report can contain any id as `run_id`."""
        self._directory: Directory | None = None

    def load_missing(self, request: ReadRequest) -> Operation[ReadResult]:
        """Load the part of `request` that is not cached. A cached record is newer, and is never replaced."""
        request.directory = request.directory and self._directory is None
        request.run_ids = self._register_keys("run", (key for key in request.run_ids if key not in self.runs))
        request.delivery_ids = self._register_keys(
            "delivery", (key for key in request.delivery_ids if key not in self.deliveries)
        )
        request.queued_run_keys = self._register_keys("queued_run", request.queued_run_keys)
        request.group_keys = [key for key in request.group_keys if key not in self._complete_group_keys]
        if request.is_empty:
            return ReadResult()
        result = yield request
        self._directory = self._directory or result.directory
        for runs in (result.runs, result.delayed_runs, *result.pages.values()):
            for run in runs:
                self._cache_run(run)
        for delivery in result.deliveries:
            if delivery.id not in self.deliveries:
                self.add_delivery(delivery)
        self._complete_group_keys.update(request.group_keys)
        for delivery_id, body in result.bodies.items():
            self.deliveries[delivery_id].body = body
        return result

    def load_directory(self) -> Operation[Directory]:
        if self._directory is None:
            yield from self.load_missing(ReadRequest(directory=True))
        if self._directory is None:
            raise LookupError(f"Workspace {self.state.workspace_id} does not exist")
        return self._directory

    def load_run(self, run_id: str) -> Operation[Run | None]:
        if run_id not in self.runs:
            yield from self.load_missing(ReadRequest(run_ids=[run_id]))
        return self.runs.get(run_id)

    def load_delivery(self, delivery_id: str) -> Operation[Delivery | None]:
        if delivery_id not in self.deliveries and ("delivery", delivery_id) not in self._requested_keys:
            yield from self.load_missing(ReadRequest(delivery_ids=[delivery_id]))
        return self.deliveries.get(delivery_id)

    def load_bodies(self, deliveries: list[Delivery]) -> Operation[None]:
        if body_ids := [delivery.id for delivery in deliveries if delivery.body is None]:
            yield from self.load_missing(ReadRequest(body_ids=body_ids))

    def load_deliveries(self, group_key: str) -> Operation[list[Delivery]]:
        """Return a group's deliveries in timeline order. A run's id is the `group_key` of its deliveries."""
        if group_key not in self._complete_group_keys:
            yield from self.load_missing(ReadRequest(group_keys=[group_key]))
        return sorted(self._groups[group_key].values(), key=attrgetter("origin.order"))

    def load_queued_run(self, issue_id: str, agent_id: str) -> Operation[Run | None]:
        if self.needs_pair_lookup(issue_id, agent_id):
            yield from self.load_missing(ReadRequest(queued_run_keys=[f"{issue_id}:{agent_id}"]))
        return self.agent_queues[agent_id].runs.get(issue_id)

    def load_queued_runs(self, issue_id: str) -> Operation[list[Run]]:
        if self.needs_issue_lookup(issue_id):
            yield from self.load_missing(ReadRequest(queued_run_keys=[issue_id]))
        return [run for agent_queue in self.agent_queues.values() if (run := agent_queue.runs.get(issue_id))]

    def is_fully_cached(self, agent_id: str) -> bool:
        return len(self.agent_queues[agent_id].runs) == self.state.waiting.get(agent_id, 0)

    def needs_pair_lookup(self, issue_id: str, agent_id: str) -> bool:
        """Whether the database may have a queued run of this pair that is not cached."""
        return not self.is_fully_cached(agent_id) and issue_id not in self.agent_queues[agent_id].runs

    def needs_issue_lookup(self, issue_id: str) -> bool:
        return any(self.needs_pair_lookup(issue_id, agent_id) for agent_id in self.state.waiting)

    @property
    def page_size(self) -> int:
        return max(4, min(64, _MAX_CACHED_RUNS // 2 // (len(self.state.waiting) or 1)))

    def add_run(self, run: Run) -> None:
        self.state.waiting[run.agent_id] = self.state.waiting.get(run.agent_id, 0) + 1
        self._complete_group_keys.add(run.id)
        self._cache_run(run)
        self.mark_run_dirty(run)

    def add_delivery(self, delivery: Delivery) -> None:
        self.deliveries[delivery.id] = delivery
        if group_key := delivery.group_key:
            self._groups[group_key][delivery.id] = delivery

    def mark_run_dirty(self, run: Run) -> None:
        if run.id not in self.changes.runs:
            self.changes.runs[run.id] = DirtyRecord(run, run.version)
            run.version += 1
        if (due_at := run.due_at) is not None:
            self.schedule_wakeup(due_at)

    def mark_delivery_dirty(self, delivery: Delivery) -> None:
        if delivery.id not in self.changes.deliveries:
            self.changes.deliveries[delivery.id] = DirtyRecord(delivery, delivery.version)
            delivery.version += 1

    def mark_presence_changed(self) -> None:
        self.state.presence_version += 1
        self.changes.is_presence_changed = True

    def set_run_state(self, run: Run, state: RunState) -> None:
        if state not in RUN_TRANSITIONS[run.state]:
            raise ValueError(f"Invalid transition of run {run.id} from {run.state} to {state}")
        if run.state == "queued":
            del self.agent_queues[run.agent_id].runs[run.issue_id]
            self.state.waiting[run.agent_id] -= 1
            if not self.state.waiting[run.agent_id]:
                del self.state.waiting[run.agent_id]
        run.state = state
        self.mark_run_dirty(run)

    def set_delivery_state(
        self, delivery: Delivery, state: DeliveryState, reason: DeliveryReason | None = None
    ) -> None:
        if state != delivery.state and state not in DELIVERY_TRANSITIONS[delivery.state]:
            raise ValueError(f"Invalid transition of delivery {delivery.id} from {delivery.state} to {state}")
        previous_group_key = delivery.group_key
        delivery.state, delivery.reason = state, reason
        self._update_group(delivery, previous_group_key)

    def assign_delivery(self, delivery: Delivery, run: Run | None) -> None:
        """Attach `delivery` to `run`, or detach it. Once it is delivered or read, `run_id` is final."""
        previous_group_key = delivery.group_key
        run_id = run.id if run else None
        if delivery.state in ("delivered", "read"):
            delivery.retry_run_id = run_id
        else:
            delivery.run_id = run_id
        delivery.runtime_id = self.state.id
        self._update_group(delivery, previous_group_key)

    def set_body(self, delivery: Delivery, body: str, trigger_number: int) -> None:
        if trigger_number > delivery.text_number:
            delivery.body, delivery.size, delivery.text_number = body, len(body.encode()), trigger_number
            self.mark_delivery_dirty(delivery)

    def send_message(self, message: GatewayMessage) -> None:
        """Send to the current connection, if any, and schedule a probe, because `tasks` can lose records."""
        if self.state.online:
            self.send_to_connection(self.state.epoch, self.state.gateway_partition, message)
            probe_at = self.now + FIRST_PROBE_DELAY
            self.state.probe_at = min(self.state.probe_at or probe_at, probe_at)

    def send_to_connection(self, epoch: int, partition: int, message: GatewayMessage) -> None:
        envelope = GatewayEnvelope(runtime_id=self.state.id, epoch=epoch, message=message)
        self.changes.messages.append(OutgoingMessage(partition, envelope))

    def schedule_wakeup(self, wake_at: datetime) -> None:
        self.state.wake_at = min(self.state.wake_at or wake_at, wake_at)

    def finish_batch(self) -> None:
        """After a commit: clear the changes, and evict all but the slots and the head of each agent queue."""
        self._evict_runs()
        self._evict_deliveries()
        self.changes, self._requested_keys, self._directory = ChangeSet(), set(), None

    def _evict_runs(self) -> None:
        page_size = self.page_size
        for agent_id, agent_queue in list(self.agent_queues.items()):
            if agent_id not in self.state.waiting:
                del self.agent_queues[agent_id]
            elif len(agent_queue.runs) > 2 * page_size:
                head = sorted(agent_queue.runs.values(), key=attrgetter("rank"))[:page_size]
                agent_queue.runs = {run.issue_id: run for run in head}
                agent_queue.loaded_rank = min(agent_queue.loaded_rank, head[-1].rank)
        self.runs = {
            run.id: run for agent_queue in self.agent_queues.values() for run in agent_queue.runs.values()
        }
        self.runs |= {run.id: run for run in self.slots.values()}

    def _evict_deliveries(self) -> None:
        slot_run_ids = {run.id for run in self.slots.values()}
        self._complete_group_keys = {
            run_id
            for run_id in self._complete_group_keys & slot_run_ids
            if len(self._groups[run_id]) <= _MAX_CACHED_DELIVERIES_PER_RUN
        }
        self._groups = defaultdict(dict, {key: self._groups[key] for key in self._complete_group_keys})
        self.deliveries = {
            delivery.id: delivery for group in self._groups.values() for delivery in group.values()
        }
        for delivery in self.deliveries.values():
            if delivery.size > MAX_CACHED_BODY_BYTES:
                delivery.body = None

    def _register_keys(self, kind: str, keys: Iterable[str]) -> list[str]:
        """Record `keys` as requested, and return those that this batch has not requested before."""
        new_keys = [key for key in dict.fromkeys(keys) if (kind, key) not in self._requested_keys]
        self._requested_keys.update((kind, key) for key in new_keys)
        return new_keys

    def _cache_run(self, run: Run) -> None:
        if run.id not in self.runs:
            self.runs[run.id] = run
            if run.state == "queued" and run.runtime_id == self.state.id:
                self.agent_queues[run.agent_id].runs[run.issue_id] = run

    def _update_group(self, delivery: Delivery, previous_group_key: str | None) -> None:
        if previous_group_key != delivery.group_key:
            if previous_group_key:
                del self._groups[previous_group_key][delivery.id]
            self.add_delivery(delivery)
        self.mark_delivery_dirty(delivery)
