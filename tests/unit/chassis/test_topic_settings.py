"""The settings that setup gives each topic."""

import pytest

from callup_chassis.kafka.topic_settings import build_rules


@pytest.mark.parametrize(
    ("replication_factor", "expected", "rejected"),
    [(1, "1", "2"), (2, "1", "2"), (3, "2", "1"), (3, "2", "3")],
)
def test_min_insync_replicas_lets_one_broker_restart(replication_factor, expected, rejected):
    [rule] = [
        rule for rule in build_rules("triggers", replication_factor) if rule.name == "min.insync.replicas"
    ]

    assert (rule.values[0], rule.accepts(expected), rule.accepts(rejected)) == (expected, True, False)


@pytest.mark.parametrize(
    ("retention_ms", "expected"), [(604_800_000, 86_400_000), (3_600_000, 600_000), (-1, 86_400_000)]
)
def test_segment_ms_follows_the_retention(retention_ms, expected):
    rules = build_rules("issues", 3, {"retention.ms": str(retention_ms)})

    assert [rule.values[0] for rule in rules if rule.name == "segment.ms"] == [str(expected)]
