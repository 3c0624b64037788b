"""Reassigns an archived squad's issues to its leader. A durable job finishes it if the request does not."""

from callup_comments.core.context import AppDependencies
from callup_comments.core.jobs import DurableJob, NextStep
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.issues.batches import reassign_issues_chunk
from callup_contracts.directory import Ref
from callup_contracts.messaging.triggers import ActorContext


class ReassignSquadIssues(DurableJob):
    kind = "reassign_squad_issues"

    workspace_id: str
    squad_id: str
    writer: ActorContext
    trace_id: str


async def reassign_squad_issues(dependencies: AppDependencies, job: ReassignSquadIssues) -> NextStep | None:
    """Commit one chunk. An assignment verifies its squad, so none commits after the archiving has."""

    async def stage_chunk(uow: UnitOfWork) -> NextStep | None:
        directory = await dependencies.directories.get_latest(job.workspace_id)
        squad = directory.squads.get(job.squad_id) if directory else None
        if directory is None or squad is None or not squad.archived:
            return None
        leader = Ref(type="agent", id=squad.leader_id)
        if not await reassign_issues_chunk(
            uow, directory, job.writer, job.trace_id, previous_assignee_id=squad.id, assignee=leader
        ):
            return None
        # Conflicts with a concurrent restore of the squad, or a change of its leader.
        uow.add_reference(squad)
        return NextStep(job=job)

    return await dependencies.write_batcher.write(job.workspace_id, stage_chunk)
