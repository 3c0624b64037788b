"""Loads what decides a run's wait reason. It is computed on read, so no change to a runtime rewrites runs."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from callup_chassis.clock import get_current_time
from callup_comments.core.database import Database
from callup_comments.runs import repository
from callup_comments.runs.models import StoredRun
from callup_comments.runtimes import repository as runtimes_repository
from callup_contracts import policy
from callup_contracts.directory import Directory
from callup_contracts.states import FINISHED_STATES, WaitReason


@dataclass(frozen=True, slots=True, kw_only=True)
class RuntimeOccupancy:
    """Which of some runtimes are online, and which runs hold their slots."""

    online_runtime_ids: set[str] = field(default_factory=set)
    slot_counts: Counter[str] = field(default_factory=Counter)
    """By agent id."""
    executing_pairs: set[tuple[str, str]] = field(default_factory=set)
    """Each is an issue id and an agent id."""

    def get_wait_reason(self, directory: Directory, run: StoredRun) -> WaitReason | None:
        return policy.get_wait_reason(
            directory,
            run,
            is_runtime_online=run.runtime_id in self.online_runtime_ids,
            is_pair_executing=(run.issue_id, run.agent_id) in self.executing_pairs,
            agent_slot_count=self.slot_counts[run.agent_id],
            now=get_current_time(),
        )


async def load_runtime_occupancy(db: Database, runs: Iterable[StoredRun]) -> RuntimeOccupancy:
    """Loads only what the wait reasons of `runs` depend on."""
    unfinished_runs = [run for run in runs if run.state not in FINISHED_STATES]
    if not unfinished_runs:
        return RuntimeOccupancy()
    online_runtime_ids, slot_holders = await asyncio.gather(
        runtimes_repository.find_online_runtime_ids(db, {run.runtime_id for run in unfinished_runs}),
        repository.list_slot_holders(
            db, {run.runtime_id for run in unfinished_runs if run.state == "queued"}
        ),
    )
    return RuntimeOccupancy(
        online_runtime_ids=online_runtime_ids,
        slot_counts=Counter(run.agent_id for run in slot_holders),
        executing_pairs={(run.issue_id, run.agent_id) for run in slot_holders},
    )
