"""The core's read protocol: a generator yields a `ReadRequest`, and is resumed with a `ReadResult`.

One round of queries can therefore serve every runtime in a batch, and a simulation can respond from memory.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field

from callup_contracts.directory import Directory
from callup_scheduler.core.models import Delivery, Pair, Run


@dataclass(frozen=True, slots=True, kw_only=True)
class PageRequest:
    """Selects an agent's queued runs on this runtime, in rank order."""

    agent_id: str
    after_rank: str
    limit: int
    ready_only: bool
    """Exclude the runs that have a `due_at`."""


@dataclass(slots=True, kw_only=True)
class ReadRequest:
    directory: bool = False
    """Load the directory, with every change that was acknowledged before the batch arrived."""
    run_ids: Sequence[str] = ()
    queued_run_keys: Sequence[str] = ()
    """Load the queued runs of each `ISSUE_ID` or `ISSUE_ID:AGENT_ID`."""
    delivery_ids: Sequence[str] = ()
    group_keys: Sequence[str] = ()
    """Load every delivery whose `group_key` is one of these."""
    body_ids: Sequence[str] = ()
    """Load the bodies of these deliveries."""
    pages: Sequence[PageRequest] = ()
    delayed_run_limit: int = 0
    """Load up to this many of the runtime's queued runs that have a `due_at`, earliest first."""
    slot_pairs: Sequence[Pair] = ()
    """Load the runs that hold a slot for these pairs, on any runtime."""

    @property
    def is_empty(self) -> bool:
        return not (
            self.directory
            or self.run_ids
            or self.queued_run_keys
            or self.delivery_ids
            or self.group_keys
            or self.body_ids
            or self.pages
            or self.delayed_run_limit
            or self.slot_pairs
        )


@dataclass(slots=True, kw_only=True)
class ReadResult:
    directory: Directory | None = None
    runs: list[Run] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    bodies: dict[str, str] = field(default_factory=dict)
    """By delivery id."""
    pages: dict[str, list[Run]] = field(default_factory=dict)
    """By agent id."""
    delayed_runs: list[Run] = field(default_factory=list)
    slot_runs: list[Run] = field(default_factory=list)


type Operation[T] = Generator[ReadRequest, ReadResult, T]
"""A computation that may request reads before it returns a `T`."""
