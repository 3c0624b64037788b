"""A short simulation passes, and the oracle detects injected bugs."""

import pytest

from callup_scheduler.core import admission, models, rejections, termination
from callup_scheduler.core.queue import RunQueue
from tests.unit.scheduling.oracle import InvariantViolationError
from tests.unit.scheduling.simulation import STEPS_PER_SEED, run_simulation


def test_short_simulation_preserves_invariants():
    coverage = run_simulation(4 * STEPS_PER_SEED)

    assert coverage["run", "completed", None]


def skip_delivery_check(monkeypatch):
    monkeypatch.setattr(rejections, "check_delivery", lambda *_: None)


def disable_deduplication(monkeypatch):
    monkeypatch.setattr(admission, "_advance_trigger_number", lambda *_: True)


def release_slot_before_confirmation(monkeypatch):
    def interrupt_and_release(queue, run, reason, original=termination.interrupt_run):
        yield from original(queue, run, reason)
        termination.release_slot(queue, run)

    monkeypatch.setattr(termination, "interrupt_run", interrupt_and_release)


def drop_unread_steers(monkeypatch):
    def load_without_steers(queue, run, original=termination._load_pending_deliveries):
        return [delivery for delivery in (yield from original(queue, run)) if not delivery.steer]

    monkeypatch.setattr(termination, "_load_pending_deliveries", load_without_steers)


def reverse_delivery_order(monkeypatch):
    def load_in_reverse(queue, group_key, original=RunQueue.load_deliveries):
        return (yield from original(queue, group_key))[::-1]

    monkeypatch.setattr(RunQueue, "load_deliveries", load_in_reverse)


def ignore_priority(monkeypatch):
    monkeypatch.setattr(models, "PRIORITY_OFFSET", 0 * models.PRIORITY_OFFSET)


@pytest.mark.parametrize(
    ("inject_bug", "expected_invariant"),
    [
        (skip_delivery_check, "queued runs are revalidated"),
        (disable_deduplication, "commands are idempotent"),
        (release_slot_before_confirmation, "one process per pair"),
        (drop_unread_steers, "no delivery is lost"),
        (reverse_delivery_order, "comments are ordered"),
        (ignore_priority, "dispatch follows rank"),
    ],
)
def test_oracle_detects_injected_bug(inject_bug, expected_invariant, monkeypatch):
    inject_bug(monkeypatch)

    violated_invariants = set()
    for seed in range(100):
        try:
            run_simulation(STEPS_PER_SEED, seed)
        except InvariantViolationError as error:
            violated_invariants.add(error.invariant)
        if expected_invariant in violated_invariants:
            break

    assert expected_invariant in violated_invariants
