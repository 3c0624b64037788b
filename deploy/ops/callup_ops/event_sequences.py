"""Moves event sequences past every number that was published after a backup was taken.

A restore cannot know those numbers, or whether the backup was restored before. It therefore derives the new
base from the clock, which advances faster than any one issue or workspace publishes events on average.
"""

from datetime import UTC, datetime
from typing import Any

from pymongo.database import Database

_EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
_SEQUENCES_PER_SECOND = 250
"""At this rate, the 12 digits of `sequence` last until the year 2152."""


def compute_sequence_base(restored_at: datetime) -> int:
    return int((restored_at - _EPOCH).total_seconds() * _SEQUENCES_PER_SECOND)


def advance_sequences(database: Database[Any], restored_at: datetime) -> None:
    """`database` is the comments service's, and no service may be running. Blocks."""
    base = compute_sequence_base(restored_at)
    database.issues.update_many({}, {"$max": {"events": base}})
    workspace_ids = database.directory.distinct("_id", {"kind": "workspace"})
    database.counters.update_many({"_id": {"$in": workspace_ids}}, {"$max": {"count": base}})
    # An issue has no counter for the `runs` topic until its first run, which may have come after the backup.
    counter = {"_id": {"$concat": ["$_id", ":runs"]}, "count": {"$literal": base}, "version": {"$literal": 1}}
    when_matched = [{"$set": {"count": {"$max": ["$count", base]}}}]
    database.issues.aggregate(
        [{"$project": counter}, {"$merge": {"into": "counters", "whenMatched": when_matched}}]
    )
