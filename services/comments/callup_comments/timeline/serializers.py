"""Converts stored entries to API models, with the directory's current names and each delivery's wait reason.

A `runs` parameter has, by id, the runs that the deliveries wait in or that have failed.
"""

from collections.abc import Mapping

from callup_comments.core.context import RequestContext
from callup_comments.runs import repository as runs_repository
from callup_comments.runs.serializers import serialize_runs
from callup_comments.timeline.models import StoredEntry
from callup_contracts.api.comments import Change, Comment
from callup_contracts.api.runs import Delivery, Run
from callup_contracts.directory import Author, Directory
from callup_contracts.runs import DeliveryFacts


def serialize_author(directory: Directory, author: Author) -> Author:
    name = directory.get_name(author.id)
    return author if name == author.name else Author(type=author.type, id=author.id, name=name)


def serialize_comment[Model: Comment](
    model: type[Model], directory: Directory, entry: StoredEntry, runs: Mapping[str, Run]
) -> Model:
    return model(
        id=entry.id,
        issue_id=entry.issue_id,
        number=entry.number,
        author=serialize_author(directory, entry.author),
        run_id=entry.run_id,
        created_at=entry.created_at,
        deliveries=_serialize_deliveries(directory, entry, runs),
        body=entry.body,
        parent_id=entry.parent_id,
        thread_id=entry.thread_id or entry.id,
        note=entry.note,
        attachments=entry.attachments,
        edited_at=entry.edited_at,
        deleted=entry.deleted,
    )


def serialize_change(directory: Directory, entry: StoredEntry, runs: Mapping[str, Run]) -> Change:
    return Change(
        id=entry.id,
        issue_id=entry.issue_id,
        number=entry.number,
        author=serialize_author(directory, entry.author),
        run_id=entry.run_id,
        created_at=entry.created_at,
        deliveries=_serialize_deliveries(directory, entry, runs),
        kind=entry.kind,
        fields=entry.fields,
    )


async def serialize_entries(context: RequestContext, entries: list[StoredEntry]) -> list[Comment | Change]:
    runs = await _load_delivery_runs(context, entries)
    return [
        serialize_comment(Comment, context.directory, entry, runs)
        if entry.type == "comment"
        else serialize_change(context.directory, entry, runs)
        for entry in entries
    ]


async def serialize_entry(context: RequestContext, entry: StoredEntry) -> Comment | Change:
    [serialized_entry] = await serialize_entries(context, [entry])
    return serialized_entry


async def serialize_comments(context: RequestContext, comments: list[StoredEntry]) -> list[Comment]:
    runs = await _load_delivery_runs(context, comments)
    return [serialize_comment(Comment, context.directory, comment, runs) for comment in comments]


async def _load_delivery_runs(context: RequestContext, entries: list[StoredEntry]) -> dict[str, Run]:
    deliveries = [delivery for entry in entries for delivery in entry.deliveries.values()]
    current_run_ids = {delivery.current_run_id for delivery in deliveries if delivery.current_run_id}
    if not current_run_ids:
        return {}
    waiting_run_ids = {
        delivery.run_id for delivery in deliveries if delivery.run_id and delivery.state == "waiting"
    }
    runs = await runs_repository.load_runs(context.db, waiting_run_ids, ids_if_failed=current_run_ids)
    return {run.id: run for run in await serialize_runs(context, runs)}


def _serialize_deliveries(
    directory: Directory, entry: StoredEntry, runs: Mapping[str, Run]
) -> list[Delivery]:
    if entry.deleted:
        return []
    return [_serialize_delivery(directory, delivery, runs) for delivery in entry.deliveries.values()]


def _serialize_delivery(directory: Directory, delivery: DeliveryFacts, runs: Mapping[str, Run]) -> Delivery:
    reason, run_failure = delivery.reason, None
    if delivery.state == "waiting":
        run = runs.get(delivery.run_id or "")
        reason = run.wait_reason if run else None
    elif delivery.state in ("delivered", "read"):
        run = runs.get(delivery.current_run_id or "")
        if run and run.state == "failed" and not run.retried_as:
            run_failure = run.reason
    return Delivery(
        trigger_id=delivery.trigger_id,
        agent_id=delivery.agent_id,
        version=delivery.version,
        source=delivery.source,
        state=delivery.state,
        reason=reason,
        run_id=delivery.run_id,
        retry_run_id=delivery.retry_run_id,
        steer=delivery.steer,
        overrides=delivery.overrides,
        step=delivery.step,
        actor_ids=delivery.actor_ids,
        # The name of an agent that Access refused would reveal a hidden agent.
        agent_name=None if delivery.reason == "not_allowed" else directory.get_name(delivery.agent_id),
        run_failure=run_failure,
    )
