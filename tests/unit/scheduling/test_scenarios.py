"""Scenarios for the scheduler's core that need a simulated clock or an exact message order."""

import itertools
from datetime import UTC, datetime, timedelta

import pytest

from callup_contracts import frames
from callup_contracts.directory import Author
from callup_contracts.messaging.commands import (
    AgentBinding,
    DropIssue,
    RequestDelivery,
    ReviseIssue,
    TriggerOrigin,
)
from callup_contracts.runs import Usage
from callup_gateway.address import ConnectionAddress
from callup_gateway.sent_messages import SentMessageTracker
from tests.unit.scheduling.memory_repository import MemoryRepository
from tests.unit.scheduling.simulated_users import DESKTOP_ID, LAPTOP_ID, RUNTIME_IDS, build_directory

ADDRESS = ConnectionAddress(workspace_id="w", runtime_id=DESKTOP_ID, epoch=1, partition=0)
MEMBER_AUTHOR = Author(type="member", id="ann", name="Ann")
AGENT_AUTHOR = Author(type="agent", id="eve", name="Eve")


class QueueScenario:
    """The queue of the agent Ada's runtime. A method that runs a batch returns the messages that it sent."""

    def __init__(self):
        self.now, self.trigger_numbers = datetime(2030, 1, 1, 12, tzinfo=UTC), itertools.count(1)
        self.repository = MemoryRepository(build_directory(self.now), RUNTIME_IDS)
        self.queue = self.repository.load_queue(DESKTOP_ID, self.now)
        self.last_read_results, self.last_commit = [], None

    def apply_commands(self, *commands):
        self.last_read_results = self.repository.process_batch(self.queue, list(commands), self.now)
        self.last_commit = self.repository.commit_changes(self.queue)
        messages = [outgoing.envelope.message for outgoing in self.queue.changes.messages]
        self.queue.finish_batch()
        return messages

    def advance_clock(self, **duration):
        """Like the service, run a batch only if a timer has expired."""
        self.now += timedelta(**duration)
        return self.apply_commands() if self.repository.is_due(DESKTOP_ID, self.now) else []

    def connect_runtime(self, capacity=20):
        return self.apply_commands(
            ADDRESS.build_connected_command(frames.Hello(capacity=capacity, steering=True))
        )

    def build_request(self, issue_id="issue", *, kind="comment", hop=0, priority="none", **fields):
        number = next(self.trigger_numbers)
        author = AGENT_AUTHOR if hop else MEMBER_AUTHOR
        return RequestDelivery(
            workspace_id="w",
            runtime_id=DESKTOP_ID,
            issue_id=issue_id,
            number=number,
            trigger_id=f"t{number}",
            agent_id="ada",
            binding=AgentBinding(number=0, archivings=0),
            at=self.now,
            priority=priority,
            origin=TriggerOrigin(kind=kind, order=number, author=author, hop=hop, trace_id="t"),
            source="mention",
            actor_ids=["ann"],
            **fields,
        )

    def request_delivery(self, *arguments, **fields):
        return self.apply_commands(self.build_request(*arguments, **fields))

    def start_run(self, **fields):
        (task,) = filter_tasks(self.request_delivery(**fields))
        self.send_report(frames.Started, task)
        return task

    def send_report(self, frame_class, task, **fields):
        return self.apply_commands(ADDRESS.build_report_command(frame_class(run_id=task.run_id, **fields)))

    def fail_run(self, task, reason="network", **fields):
        return self.send_report(frames.Finished, task, outcome="failed", reason=reason, **fields)

    def update_agent(self, **fields):
        directory = self.repository.directory
        directory.apply_record(directory.agents["ada"].model_copy(update=fields))


def filter_tasks(messages):
    return [message for message in messages if message.type == "handover"]


@pytest.fixture
def scenario():
    return QueueScenario()


def test_queued_run_does_not_expire_while_runtime_is_offline(scenario):
    scenario.request_delivery(body="Still there?")

    assert [scenario.advance_clock(hours=1) for _ in range(25)] == [[]] * 25

    (task,) = filter_tasks(scenario.connect_runtime())
    assert [comment.body for comment in task.comments] == ["Still there?"]


def test_running_run_does_not_time_out_while_runtime_is_offline(scenario):
    scenario.connect_runtime()
    task = scenario.start_run()
    scenario.apply_commands(ADDRESS.build_disconnected_command())

    scenario.advance_clock(days=30)

    assert scenario.repository.runs[task.run_id].state == "running"


@pytest.mark.parametrize(("age_minutes", "expected_issue_id"), [(19, "urgent"), (21, "old")])
def test_old_run_outranks_urgent_run_after_priority_offset(scenario, age_minutes, expected_issue_id):
    scenario.request_delivery("old")
    scenario.advance_clock(minutes=age_minutes)
    scenario.request_delivery("urgent", priority="urgent")

    assert [task.issue_id for task in filter_tasks(scenario.connect_runtime(capacity=1))] == [
        expected_issue_id
    ]


def test_transient_failure_gets_three_attempts_with_increasing_backoff(scenario):
    scenario.connect_runtime()
    task = scenario.start_run()

    for attempt, delay_seconds in ((2, 3), (3, 15)):
        assert not filter_tasks(scenario.fail_run(task) + scenario.advance_clock(seconds=delay_seconds - 0.1))
        (task,) = filter_tasks(scenario.advance_clock(seconds=0.1))
        assert task.attempt == attempt

    assert not filter_tasks(scenario.fail_run(task) + scenario.advance_clock(days=1))
    assert not scenario.repository.runs_by_slot


@pytest.mark.parametrize("is_before_failure", [True, False])
@pytest.mark.parametrize(("hop", "is_immediate"), [(0, True), (1, False)])
def test_only_member_trigger_cancels_backoff(scenario, hop, is_immediate, is_before_failure):
    scenario.connect_runtime()
    task = scenario.start_run()

    if is_before_failure:
        messages = scenario.request_delivery(hop=hop) + scenario.fail_run(task)
    else:
        messages = scenario.fail_run(task) + scenario.request_delivery(hop=hop)

    assert bool(filter_tasks(messages)) == is_immediate
    (retry,) = filter_tasks(messages + scenario.advance_clock(seconds=3))
    assert [comment.id for comment in retry.comments] == ["t1", "t2"]


def test_member_trigger_does_not_cancel_provider_reset_time(scenario):
    scenario.connect_runtime()
    scenario.fail_run(scenario.start_run(), "quota", retry_at=scenario.now + timedelta(hours=5))

    assert not filter_tasks(scenario.request_delivery() + scenario.advance_clock(hours=4, minutes=59))
    assert filter_tasks(scenario.advance_clock(minutes=1))


def test_budget_hold_ends_at_midnight_utc(scenario):
    scenario.update_agent(daily_token_budget=100)
    scenario.connect_runtime()
    scenario.send_report(
        frames.Finished, scenario.start_run(), outcome="completed", usage=Usage(input_tokens=100)
    )

    assert not filter_tasks(scenario.request_delivery() + scenario.advance_clock(hours=11, minutes=59))
    assert filter_tasks(scenario.advance_clock(minutes=1))


def test_stale_probe_response_does_not_release_slot(scenario):
    scenario.connect_runtime()
    (task,) = filter_tasks(scenario.request_delivery())
    (probe,) = scenario.advance_clock(seconds=3)
    loss_command = SentMessageTracker().detect_loss(probe, ADDRESS)
    assert [resent.run_id for resent in filter_tasks(scenario.apply_commands(loss_command))] == [task.run_id]

    messages = scenario.apply_commands(scenario.build_request(choice="restart"), loss_command)

    assert [message.type for message in messages] == ["stop"]


def test_steer_is_dropped_until_lost_predecessor_is_resent(scenario):
    scenario.connect_runtime()
    tracker = SentMessageTracker([scenario.start_run().run_id])
    _, second = scenario.apply_commands(
        scenario.build_request(choice="steer"), scenario.build_request(choice="steer")
    )

    assert not tracker.register_message(second)

    (probe,) = scenario.advance_clock(seconds=3)
    resent_steers = scenario.apply_commands(tracker.detect_loss(probe, ADDRESS))
    assert [steer.comment_id for steer in resent_steers if tracker.register_message(steer)] == ["t2", "t3"]


def test_duplicate_reassignment_does_not_cancel_later_retry(scenario):
    scenario.connect_runtime()
    task = scenario.start_run(kind="assignment")
    number = next(scenario.trigger_numbers)
    reassignment = ReviseIssue(
        workspace_id="w",
        runtime_id=DESKTOP_ID,
        issue_id="issue",
        number=number,
        order=number,
        priority="none",
        withdraw="reassigned",
    )
    scenario.apply_commands(reassignment)
    scenario.fail_run(task)

    scenario.apply_commands(reassignment)

    assert filter_tasks(scenario.advance_clock(seconds=3))


def test_issue_id_in_report_does_not_suppress_lookup_of_queued_runs(scenario):
    scenario.update_agent(max_concurrent_runs=1)
    scenario.connect_runtime()
    task = scenario.start_run()
    scenario.request_delivery()
    scenario.queue = scenario.repository.load_queue(DESKTOP_ID, scenario.now)

    reports = [
        frames.Started(run_id="issue"),
        frames.Finished(run_id=task.run_id, outcome="failed", reason="stalled"),
    ]
    messages = scenario.apply_commands(*map(ADDRESS.build_report_command, reports))

    assert [len(retry.comments) for retry in filter_tasks(messages)] == [2]


def test_drop_issue_ignores_held_deliveries_of_other_runtimes(scenario):
    scenario.request_delivery(hop=99)
    other_queue = scenario.repository.load_queue(LAPTOP_ID, scenario.now)

    command = DropIssue(workspace_id="w", runtime_id=LAPTOP_ID, issue_id="issue", number=2)
    scenario.repository.process_batch(other_queue, [command], scenario.now)

    assert not other_queue.changes.deliveries


def test_coalescing_cost_is_independent_of_delivery_count(scenario):
    scenario.apply_commands(*(scenario.build_request() for _ in range(2000)))

    scenario.request_delivery()

    assert not any(result.deliveries or result.runs for result in scenario.last_read_results)
    assert (len(scenario.last_commit.runs), len(scenario.last_commit.deliveries)) == (1, 1)


def test_cache_keeps_only_head_of_long_queue(scenario):
    scenario.apply_commands(*(scenario.build_request(f"issue{index}") for index in range(2000)))

    assert len(scenario.queue.runs) <= 128
    assert not scenario.queue.deliveries
