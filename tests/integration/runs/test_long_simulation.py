"""The scheduler's simulation at full length. It needs no server, but is too slow for the unit tier."""

from typing import get_args

from callup_contracts.states import DeliveryState
from tests.unit.scheduling.simulation import run_simulation

EXPECTED_REASONS = {
    *("stopped", "restarted", "budget", "rebound", "archived", "not_allowed", "long_chain"),
    *("deleted", "edited_out", "reassigned", "runtime_restarted", "steer_rejected", "run_failed"),
}


def test_simulation_preserves_invariants_and_covers_every_outcome():
    coverage = run_simulation(50_000)

    delivery_states = {state for kind, state, _ in coverage if kind == "delivery"}
    assert delivery_states == set(get_args(DeliveryState)) - {"skipped"}
    assert {reason for kind, _, reason in coverage if kind != "task"} >= EXPECTED_REASONS
    assert coverage["task", 3, False], "No run reached its third attempt"
    assert coverage["task", 1, True], "No task was resent"
