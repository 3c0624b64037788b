"""Repairs issues that a race left with a deleted status or assigned to an archived squad."""

from callup_chassis.clock import get_current_time
from callup_chassis.mongo.queries import Document
from callup_chassis.service import Service
from callup_comments.core.database import Database
from callup_comments.core.jobs import build_job_document
from callup_comments.squads.tasks import ReassignSquadIssues
from callup_contracts.directory import Author
from callup_contracts.ids import derive_id, generate_trace_id
from callup_contracts.messaging.triggers import ActorContext


async def migrate(service: Service) -> None:
    db = Database(service.mongo)
    directory = db.directory.without_timeout()
    for status in await directory.find({"kind": "status", "removed": True}):
        await db.issues.without_timeout().update(
            {"listed_in": status["workspace_id"], "status_id": status["_id"]},
            {"$set": {"status_id": status["category"]}, "$inc": {"version": 1}},
        )
    for squad in await directory.find(
        {"kind": "squad", "archived": True}, {"workspace_id": 1, "owner_id": 1}
    ):
        await _enqueue_reassignment(db, squad)


async def _enqueue_reassignment(db: Database, squad: Document) -> None:
    """Who archived the squad is not stored, so the change is attributed to its owner."""
    owner = (await db.directory.find_by_ids([squad["owner_id"]], {"name": 1}))[squad["owner_id"]]
    job = ReassignSquadIssues(
        workspace_id=squad["workspace_id"],
        squad_id=squad["_id"],
        writer=ActorContext(
            author=Author(type="member", id=owner["_id"], name=owner["name"]), actor_ids=[owner["_id"]]
        ),
        trace_id=generate_trace_id(),
    )
    await db.jobs.upsert(
        {"_id": derive_id(job.kind, job.squad_id)},
        {"$setOnInsert": build_job_document(job, get_current_time())},
    )
