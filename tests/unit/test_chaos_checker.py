"""The checker accepts a valid history, and detects each kind of violation."""

import pytest

from tests.chaos.checker import check_history

PAIR = {"issue_id": "i", "agent_id": "a"}


def build_event(topic, sequence, kind, resource_id):
    fields = {
        "sequence": sequence,
        "event_type": f"callup.{kind}",
        "resource_id": resource_id,
        "digest": resource_id,
    }
    return {"type": "event", "topic": topic, "key": "i", **fields}


def build_comment(name, state, run_id):
    delivery = {"agent_id": "a", "state": state, "run_id": run_id, "retry_run_id": None}
    return {"type": "comment", "id": name, "marker": name, "deliveries": [delivery]}


def build_posted(name, member, kind, sent_at):
    return {
        "type": "posted",
        "id": name,
        "marker": name,
        "member_id": member,
        "kind": kind,
        "sent_at": sent_at,
        **PAIR,
    }


VALID_HISTORY = {
    "c1 posted": build_posted("c1", "olive", "mention", 0),
    "r1 started": {"type": "started", "run_id": "r1", "comment_ids": ["c1"], **PAIR},
    "r1 ended": {"type": "ended", "run_id": "r1", "output_marker": None},
    "revoked": {"type": "revoked", "member_id": "guest", "agent_id": "a"},
    "c2 posted": build_posted("c2", "guest", "after_revocation", 4),
    "c3 posted": build_posted("c3", "olive", "last", 5),
    "r2 started": {"type": "started", "run_id": "r2", "comment_ids": ["c3"], **PAIR},
    "r2 ended": {"type": "ended", "run_id": "r2", "output_marker": None},
    "c1": build_comment("c1", "delivered", "r1"),
    "c2": build_comment("c2", "refused", None),
    "c3": build_comment("c3", "delivered", "r2"),
    "r1": {"type": "run", "id": "r1", "state": "completed"},
    "r2": {"type": "run", "id": "r2", "state": "completed"},
    "e1": build_event("issues", 1, "comment.created", "c1"),
    "e2": build_event("issues", 2, "comment.created", "c2"),
    "e1 again": build_event("issues", 1, "comment.created", "c1"),
    "e3": build_event("issues", 3, "comment.created", "c3"),
    "f1": build_event("runs", 1, "run.finished", "r1"),
    "f2": build_event("runs", 2, "run.finished", "r2"),
    "d1": build_event("directory", 1, "agent.updated", "a"),
}


def get_failed_checks(changes):
    entries = [
        {"at": index, **entry, **changes.get(name, {})}
        for index, (name, entry) in enumerate(VALID_HISTORY.items())
        if changes.get(name, {}) is not None
    ]
    return {name for name, _ in check_history(entries)}


def test_valid_history_passes_and_empty_history_fails():
    assert get_failed_checks({}) == set()
    assert check_history([])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"c1": None}, "settled_once"),
        ({"c2": {"marker": "c1"}}, "settled_once"),
        ({"c1": {"deliveries": []}}, "settled_once"),
        ({"c1": build_comment("c1", "waiting", "r1")}, "settled_once"),
        ({"c1": build_comment("c1", "refused", None)}, "settled_once"),
        ({"r1 started": {"comment_ids": []}}, "settled_once"),
        ({"r2 started": {"comment_ids": ["c1", "c3"]}}, "settled_once"),
        ({"r1 ended": {"output_marker": "r1"}}, "settled_once"),
        ({"r1 ended": {"at": 6.5}}, "no_overlap"),
        ({"r2 started": {"run_id": "r1"}, "r2 ended": None}, "no_overlap"),
        ({"r2 started": {"comment_ids": ["c2", "c3"]}}, "revocations_hold"),
        ({"e2": None}, "events_complete"),
        ({"e2": {"sequence": 3}, "e3": {"sequence": 2}}, "events_complete"),
        ({"e1 again": {"digest": "other"}}, "events_complete"),
        ({"f2": None}, "events_complete"),
        ({"d1": None}, "events_complete"),
        ({"r2": {"state": "running"}}, "slots_free"),
        ({"r2 started": None, "r2 ended": None}, "slots_free"),
        ({"d1": {"type": "rejected", "request": "/v1", "status": 500}}, "accepted"),
    ],
)
def test_violation_fails_the_expected_check(changes, expected):
    assert expected in get_failed_checks(changes)
