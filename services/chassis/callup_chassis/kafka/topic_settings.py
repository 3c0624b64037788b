"""The settings that each Kafka topic needs, and which deviations from them are errors. No I/O."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import get_args

from callup_contracts import limits
from callup_contracts.topics import PublicTopic, Topic

MAX_DEFAULT_REPLICATION_FACTOR = 3
_HOUR_MS = 3_600_000
_DAY_MS = 24 * _HOUR_MS
_MIN_SEGMENT_MS = 600_000
_RETENTION_MS = {"tasks": _HOUR_MS, "steps": _DAY_MS, "dead-letters": 30 * _DAY_MS}


@dataclass(frozen=True, kw_only=True)
class SettingRule:
    name: str
    values: tuple[str, ...]
    """Values to set, in order of preference. A managed service may reject some."""
    accepts: Callable[[str], bool]
    """Whether an existing value is acceptable."""
    is_required: bool = False
    consequence: str
    """What happens with a value that is not accepted."""


def get_default_retention_ms(topic: Topic) -> int:
    return _RETENTION_MS.get(topic, 7 * _DAY_MS)


def build_rules(
    topic: Topic, replication_factor: int, overrides: Mapping[str, str] | None = None
) -> list[SettingRule]:
    """`overrides` holds an existing topic's topic-level settings, and is None for a new topic."""
    # An operator's retention is kept, and so is a public topic's: external consumers may rely on it.
    keeps_retention = overrides is not None and (
        "retention.ms" in overrides or topic in get_args(PublicTopic)
    )
    default_retention_ms = get_default_retention_ms(topic)
    retention_ms = int((overrides or {}).get("retention.ms", default_retention_ms))
    segment_ms = _DAY_MS if retention_ms < 0 else max(_MIN_SEGMENT_MS, min(retention_ms // 7, _DAY_MS))
    # One replica must be able to restart. With 3 or more, each record is still on two brokers.
    min_insync_replicas = 2 if replication_factor > 2 else 1
    rules = [
        SettingRule(
            name="max.message.bytes",
            values=(str(limits.MAX_RECORD_BYTES),),
            accepts=lambda value: int(value) >= limits.MAX_RECORD_BYTES,
            is_required=True,
            consequence="large records are rejected",
        ),
        SettingRule(
            name="cleanup.policy",
            values=("delete",),
            accepts=lambda value: value == "delete",
            is_required=True,
            consequence="compaction removes unread records",
        ),
        SettingRule(
            name="unclean.leader.election.enable",
            values=("false",),
            accepts=lambda value: value == "false" or replication_factor == 1,
            is_required=True,
            consequence="a failover can lose acknowledged records",
        ),
        SettingRule(
            name="compression.type",
            values=("uncompressed", "producer"),
            accepts=lambda value: value in ("uncompressed", "producer", "gzip"),
            is_required=True,
            consequence="Callup's consumers cannot decompress records",
        ),
        SettingRule(
            name="min.insync.replicas",
            values=(str(min_insync_replicas),),
            accepts=lambda value: min_insync_replicas <= int(value) <= max(1, replication_factor - 1),
            consequence="a broker restart stops dispatch or loses acknowledged records",
        ),
        SettingRule(
            name="message.timestamp.type",
            values=("LogAppendTime",),
            accepts=lambda value: value == "LogAppendTime",
            consequence="a producer with a wrong clock has its records rejected or deleted early",
        ),
        SettingRule(
            name="retention.ms",
            values=(str(default_retention_ms),),
            accepts=lambda value: keeps_retention or int(value) == default_retention_ms,
            consequence="records are kept for the broker's default retention",
        ),
        # Kafka deletes a segment only when its newest record has expired.
        SettingRule(
            name="segment.ms",
            values=tuple(
                str(value) for value in sorted({segment_ms, max(segment_ms, 4 * _HOUR_MS), _DAY_MS})
            ),
            accepts=lambda value: int(value) <= segment_ms,
            consequence="deleted text outlasts retention.ms by up to segment.ms",
        ),
    ]
    # Kafka acknowledges before it syncs. With no second replica, only a sync makes a record durable.
    if replication_factor == 1 and topic != "tasks":
        rules.append(
            SettingRule(
                name="flush.messages",
                values=("1",),
                accepts=lambda value: value == "1",
                consequence="a power failure can lose acknowledged records",
            )
        )
    return rules
