"""The queries of execution logs."""

from callup_chassis.mongo.queries import build_prefix_filter
from callup_chassis.serialization import parse_document
from callup_comments.core.database import Database
from callup_comments.core.pagination import Paginator, SortOrder, build_invalid_cursor_error
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.steps.models import SERVER_SENDER, StoredStep, build_server_step_id
from callup_contracts.runs import DeliveryFacts, Step


async def set_retention(db: Database, days: int) -> None:
    await db.steps.set_ttl("stored_at", days * 24 * 3600)


def insert_step_once(uow: UnitOfWork, step: StoredStep) -> None:
    uow.transaction.update(
        uow.db.steps, {"_id": step.id}, {"$setOnInsert": step.model_dump(exclude={"id"})}, upsert=True
    )


def record_steer_read(uow: UnitOfWork, delivery: DeliveryFacts) -> None:
    """Add the step that marks where in the log the tool read the delivery's comment."""
    step = Step(index=delivery.step or 0, kind="steer_read", comment_id=delivery.trigger_id)
    step_id = build_server_step_id(delivery.run_id or "", step, uow.now, sequence=len(uow.transaction.writes))
    insert_step_once(uow, StoredStep.from_step(step, step_id=step_id, sender=SERVER_SENDER, now=uow.now))


async def delete_steps(db: Database, step_ids: list[str]) -> None:
    await db.steps.delete({"_id": {"$in": step_ids}})


async def list_steps(
    db: Database, paginator: Paginator, run_id: str, runtime_id: str, order: SortOrder
) -> tuple[list[StoredStep], str | None]:
    """One page, and the cursor of the next. Steps that a runtime other than `runtime_id` sent are omitted."""
    if paginator.cursor and not paginator.cursor.startswith(f"{run_id}:"):
        raise build_invalid_cursor_error(paginator.cursor)
    query = {"_id": build_prefix_filter(run_id), "sender": {"$in": [runtime_id, SERVER_SENDER]}}
    documents, next_cursor = await paginator.read_page(db.steps, query, "_id", order)
    return [parse_document(StoredStep, document) for document in documents], next_cursor
