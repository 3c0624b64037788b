"""The projections skip a result only if a later one in the batch supersedes it."""

from datetime import UTC, datetime

import pytest

from callup_comments.runs.consumer import drop_superseded_progress
from callup_contracts.messaging.results import IssueProgress


def build_progress(version, state, delivery=None, run_id="run"):
    common_fields = {"issue_id": "issue", "trace_id": "trace"}
    run = {"id": run_id, "agent_id": "ada", "runtime_id": "laptop", "created_at": datetime.now(UTC)}
    facts = {"trigger_id": run_id, "agent_id": "ada", "source": "mention", "version": version}
    deliveries = [facts | {"state": delivery}] if delivery else []
    run |= common_fields | {"version": version, "state": state}
    return IssueProgress(workspace_id="team", **common_fields, run=run, deliveries=deliveries)


@pytest.mark.parametrize(
    ("batch", "expected_indexes"),
    [
        (
            [
                build_progress(1, "dispatched", "waiting"),
                build_progress(2, "running", "delivered"),
                build_progress(3, "completed"),
            ],
            [1, 2],
        ),
        ([build_progress(1, "dispatched", "waiting"), build_progress(2, "completed", "delivered")], [1]),
        ([build_progress(1, "queued", "waiting"), build_progress(2, "dispatched")], [0, 1]),
        ([build_progress(1, "queued", "held"), build_progress(2, "cancelled", "withdrawn")], [0, 1]),
        ([build_progress(1, "running", "read"), build_progress(2, "completed")], [0, 1]),
        ([build_progress(1, "failed"), build_progress(2, "failed")], [0, 1]),
        (
            [
                build_progress(1, "dispatched", "waiting"),
                build_progress(2, "completed", "delivered", "other"),
            ],
            [0, 1],
        ),
    ],
)
def test_only_fully_superseded_progress_is_dropped(batch, expected_indexes):
    assert drop_superseded_progress(batch) == [batch[index] for index in expected_indexes]
