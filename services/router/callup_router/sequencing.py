"""Orders an issue's triggers by `number`: drops duplicates, and separates those that follow a gap."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from callup_contracts.messaging.triggers import CommentsDeleted, CommentWritten, Trigger


@dataclass(slots=True, kw_only=True)
class SequencedBatch:
    ready: list[Trigger]
    """Consecutive triggers to process in this transaction."""
    deferred: list[Trigger] = field(default_factory=list)
    """Triggers to sequence again after this transaction."""
    early: list[Trigger] = field(default_factory=list)
    """Triggers to buffer until the gap before them is filled."""


def sequence_triggers(last_number: int, triggers: Iterable[Trigger]) -> SequencedBatch:
    """An edit or a deletion ends `ready`, because it can change which comment sets a thread's agent."""
    pending = {trigger.number: trigger for trigger in triggers if trigger.number > last_number}
    ready: list[Trigger] = []
    while trigger := pending.pop(last_number + len(ready) + 1, None):
        ready.append(trigger)
        if isinstance(trigger, CommentsDeleted) or (isinstance(trigger, CommentWritten) and trigger.edit):
            return SequencedBatch(ready=ready, deferred=list(pending.values()))
    return SequencedBatch(ready=ready, early=list(pending.values()))
