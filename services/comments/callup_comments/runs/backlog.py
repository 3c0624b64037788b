"""The deliveries that have waited longest, in all workspaces, for an operator."""

from datetime import datetime

from pydantic import BaseModel

from callup_chassis.directory_cache import DirectoryCache
from callup_comments.core.database import Database
from callup_comments.runs import repository
from callup_comments.runs.wait_reasons import load_runtime_occupancy
from callup_comments.timeline import repository as timeline_repository
from callup_contracts.states import WaitReason


class WaitingDelivery(BaseModel):
    since: datetime
    trigger_id: str | None
    run_id: str
    workspace_id: str
    issue_key: str
    agent_name: str
    runtime_id: str
    reason: WaitReason | None


async def list_longest_waiting_deliveries(
    db: Database, directories: DirectoryCache, limit: int
) -> list[WaitingDelivery]:
    """The first delivery of each of the `limit` oldest queued runs."""
    runs = await repository.list_oldest_queued_runs(db, limit)
    occupancy = await load_runtime_occupancy(db, runs)
    directories_by_id = await directories.get_latest_many(run.workspace_id for run in runs)
    deliveries = []
    for run in runs:
        directory = directories_by_id[run.workspace_id]
        entry = await timeline_repository.find_first_trigger_of_run(
            db, issue_id=run.issue_id, agent_id=run.agent_id, run_id=run.id
        )
        deliveries.append(
            WaitingDelivery(
                since=entry.created_at if entry else run.created_at,
                trigger_id=entry.id if entry else None,
                run_id=run.id,
                workspace_id=run.workspace_id,
                issue_key=run.issue_key,
                agent_name=directory.get_name(run.agent_id),
                runtime_id=run.runtime_id,
                reason=occupancy.get_wait_reason(directory, run),
            )
        )
    return deliveries
