"""The stored step of a run's execution log."""

from datetime import datetime, timedelta
from typing import Self

from callup_contracts.runs import Step

SERVER_SENDER = "server"
_MAX_CLOCK_SKEW = timedelta(days=365)


class StoredStep(Step):
    id: str
    """`RUN_ID:INDEX:SUFFIX`, which sorts the log. A runtime's suffix sorts before the server's."""
    sender: str
    """A runtime's id, or `SERVER_SENDER`. A step can precede its run's projection, so reads check this."""
    stored_at: datetime

    @classmethod
    def from_step(cls, step: Step, *, step_id: str, sender: str, now: datetime) -> Self:
        """Replaces a missing or implausible time with `now`."""
        is_time_plausible = step.at and step.at.tzinfo and abs(step.at - now) < _MAX_CLOCK_SKEW
        return cls(
            id=step_id,
            index=step.index,
            kind=step.kind,
            text=step.text,
            tool=step.tool,
            continues=step.continues,
            comment_id=step.comment_id,
            at=step.at if is_time_plausible else now,
            sender=sender,
            stored_at=now,
        )


def build_runtime_step_id(run_id: str, step: Step, runtime_id: str) -> str:
    return f"{run_id}:{step.index:09d}:0{runtime_id}"


def build_server_step_id(run_id: str, step: Step, now: datetime, sequence: int) -> str:
    """`sequence` orders the steps of one transaction, which share `now`."""
    return f"{run_id}:{step.index:09d}:1{now:%Y%m%d%H%M%S%f}{sequence:06d}"
