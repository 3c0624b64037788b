"""Table tests of the scheduling rules that the scheduler and the comments service share."""

from datetime import UTC, datetime, timedelta

import pytest

from callup_contracts import policy
from callup_contracts.directory import Agent, Directory, Member, Runtime, Tool, Workspace
from callup_contracts.runs import DailyTokenUsage, DeliveryFacts, RunDetail

NOW = datetime(2030, 1, 2, 12, tzinfo=UTC)
RECORD_FIELDS = {"workspace_id": "w", "created_at": NOW}


def build_directory(*, max_hops=2, tools=None, **agent_fields):
    directory = Directory(Workspace(id="w", name="W", issue_prefix="W", max_hops=max_hops, **RECORD_FIELDS))
    for name in ("ann", "bob"):
        directory.apply_record(Member(id=name, name=name, role="member", **RECORD_FIELDS))
    directory.apply_record(Runtime(id="laptop", name="laptop", owner_id="ann", tools=tools, **RECORD_FIELDS))
    directory.apply_record(
        Agent(id="ada", name="Ada", owner_id="ann", runtime_id="laptop", **RECORD_FIELDS, **agent_fields)
    )
    return directory


def build_run(**fields):
    return RunDetail(
        id="r", issue_id="i", agent_id="ada", runtime_id="laptop", trace_id="t", created_at=NOW, **fields
    )


@pytest.mark.parametrize(
    ("tools", "runtime_supports_steering", "has_attachments", "expected"),
    [
        ([Tool(name="claude", steering=True)], True, False, True),
        (None, True, False, True),
        ([Tool(name="claude", steering=True)], False, False, False),
        ([Tool(name="claude", steering=True)], True, True, False),
        ([Tool(name="claude", steering=False)], True, False, False),
        ([], True, False, False),
    ],
)
def test_steering_requires_runtime_and_tool_support_and_no_attachments(
    tools, runtime_supports_steering, has_attachments, expected
):
    directory = build_directory(tools=tools)

    actual = policy.can_steer(
        directory,
        directory.agents["ada"],
        runtime_supports_steering=runtime_supports_steering,
        has_attachments=has_attachments,
    )

    assert actual is expected


@pytest.mark.parametrize(
    ("agent_fields", "run_actor_ids", "joining_ids", "expected"),
    [
        ({"access": "only_me"}, ["ann"], ["bob"], True),
        ({"access": "only_me"}, ["ann"], ["ann"], False),
        ({"access": "only_me"}, ["bob"], ["ann"], False),
        ({"access": "only_me", "archived": True}, ["ann"], ["bob"], False),
        ({"access": "workspace"}, ["ann"], ["bob"], False),
    ],
)
def test_access_narrows_only_if_the_run_loses_an_agent(agent_fields, run_actor_ids, joining_ids, expected):
    assert policy.is_access_narrowed(build_directory(**agent_fields), run_actor_ids, joining_ids) is expected


@pytest.mark.parametrize(("max_hops", "hop", "expected"), [(2, 2, False), (2, 3, True), (None, 10**6, False)])
def test_hop_limit_is_inclusive_and_optional(max_hops, hop, expected):
    assert policy.is_hop_limit_exceeded(build_directory(max_hops=max_hops), hop) is expected


@pytest.mark.parametrize(
    ("budget", "usage", "expected"),
    [
        (100, DailyTokenUsage(day="2030-01-02", tokens=100), True),
        (100, DailyTokenUsage(day="2030-01-02", tokens=99), False),
        (100, DailyTokenUsage(day="2030-01-01", tokens=100), False),
        (100, None, False),
        (None, DailyTokenUsage(day="2030-01-02", tokens=10**9), False),
    ],
)
def test_budget_counts_only_the_current_utc_day(budget, usage, expected):
    agent = build_directory(daily_token_budget=budget).agents["ada"]

    assert policy.is_budget_exhausted(agent, usage, NOW) is expected


@pytest.mark.parametrize(
    ("run_fields", "is_online", "is_pair_executing", "agent_slot_count", "expected"),
    [
        ({"state": "running"}, True, True, 2, None),
        ({"state": "running"}, False, True, 2, "runtime_offline"),
        ({"state": "completed"}, False, False, 0, None),
        ({"held": True, "retry_at": NOW + timedelta(seconds=1)}, False, True, 2, "held"),
        ({"retry_at": NOW + timedelta(seconds=1)}, False, True, 2, "retry_at"),
        ({"retry_at": NOW}, False, True, 2, "runtime_offline"),
        ({}, True, True, 2, "behind_run"),
        ({}, True, False, 2, "agent_busy"),
        ({}, True, False, 3, "agent_busy"),
        ({}, True, False, 1, "runtime_full"),
    ],
)
def test_wait_reasons_apply_in_precedence_order(
    run_fields, is_online, is_pair_executing, agent_slot_count, expected
):
    actual = policy.get_wait_reason(
        build_directory(max_concurrent_runs=2),
        build_run(**run_fields),
        is_runtime_online=is_online,
        is_pair_executing=is_pair_executing,
        agent_slot_count=agent_slot_count,
        now=NOW,
    )

    assert actual == expected


@pytest.mark.parametrize(
    ("delivery_fields", "action", "mode", "expected"),
    [
        ({"state": "failed", "reason": "run_failed"}, "retry", "steer", None),
        ({"state": "withdrawn", "reason": "stopped"}, "retry", "after", None),
        ({"state": "withdrawn", "reason": "edited_out"}, "retry", "after", "not_retryable"),
        ({"state": "delivered"}, "retry", "restart", "not_retryable"),
        ({"state": "waiting"}, "retry", "restart", None),
        ({"state": "waiting"}, "retry", "steer", "not_retryable"),
        ({"state": "waiting", "steer": True}, "retry", "restart", "not_retryable"),
        ({"state": "failed", "source": "retry"}, "retry", "after", "is_run_retry"),
        ({"state": "held", "reason": "long_chain"}, "resume", "after", None),
        ({"state": "held", "reason": "budget"}, "resume", "after", "held_by_budget"),
        ({"state": "held", "reason": "budget"}, "drop", "after", None),
        ({"state": "waiting"}, "resume", "after", "not_held"),
        ({"state": "failed"}, "drop", "after", "not_held"),
    ],
)
def test_delivery_action_depends_on_delivery_state(delivery_fields, action, mode, expected):
    delivery = DeliveryFacts(trigger_id="t", agent_id="ada", **{"source": "mention", **delivery_fields})

    assert policy.get_delivery_action_refusal(delivery, action, mode) == expected


@pytest.mark.parametrize(
    ("run_fields", "expected"),
    [
        ({"state": "failed", "reason": "auth"}, None),
        ({"state": "cancelled", "reason": "stopped"}, None),
        ({"state": "cancelled", "reason": "restarted", "started_at": NOW}, None),
        ({"state": "cancelled", "reason": "restarted"}, "no_triggers"),
        ({"state": "failed", "retried_as": "successor"}, "already_retried"),
        ({"state": "running"}, "not_failed"),
        ({"state": "completed"}, "not_failed"),
    ],
)
def test_run_retry_requires_an_unsuccessful_run_with_triggers(run_fields, expected):
    assert policy.get_run_retry_refusal(build_run(**run_fields)) == expected
