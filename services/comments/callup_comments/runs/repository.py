"""The queries and indexes of runs."""

from collections.abc import Iterable
from typing import get_args

from callup_chassis.mongo.queries import NON_EMPTY_STRING, Document
from callup_chassis.serialization import dump_document, parse_document
from callup_comments.core.database import Database
from callup_comments.core.pagination import Paginator, SortOrder
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.runs.models import RunLocation, RunVersion, StoredRun
from callup_contracts.api.runs import IssueUsage
from callup_contracts.runs import Usage
from callup_contracts.states import EXECUTING_STATES, RunState

ANY_STATE_FILTER = {"$in": list(get_args(RunState))}
"""Naming every state lets one index serve queries with and without a condition on `state`."""
_UNFINISHED_STATE_FILTER = {"$in": ["queued", *EXECUTING_STATES]}
_VERSION_PROJECTION = dict.fromkeys(RunVersion.model_fields, 1)
_LOCATION_PROJECTION = dict.fromkeys(RunLocation.model_fields, 1)

type RunPage = tuple[list[StoredRun], str | None]
"""One page, and the cursor of the next."""


def build_run_counter_id(issue_id: str) -> str:
    """This counter numbers the issue's events on the `runs` topic. Its version covers the issue's runs."""
    return f"{issue_id}:runs"


async def create_indexes(db: Database) -> None:
    for field_name in ("issue_id", "listed_in", "agent_id"):
        await db.runs.create_index({field_name: 1, "state": 1, "place": 1})
    await db.runs.create_index({"runtime_id": 1}, partialFilterExpression={"holds_slot": True})


async def find_run(db: Database, run_id: str) -> StoredRun | None:
    document = await db.runs.find_one({"_id": run_id})
    return parse_document(StoredRun, document) if document else None


async def load_runs(
    db: Database, run_ids: Iterable[str], *, ids_if_failed: Iterable[str] = ()
) -> list[StoredRun]:
    """The runs in `run_ids`, and the failed ones in `ids_if_failed`."""
    failed = {"_id": {"$in": list(ids_if_failed)}, "state": "failed"}
    return _parse_runs(await db.runs.find({"$or": [{"_id": {"$in": list(run_ids)}}, failed]}))


async def load_run_versions(db: Database, run_ids: set[str]) -> dict[str, RunVersion]:
    documents = await db.runs.find_by_ids(run_ids, _VERSION_PROJECTION)
    return {run_id: parse_document(RunVersion, document) for run_id, document in documents.items()}


async def load_run_locations(db: Database, run_ids: set[str]) -> dict[str, RunLocation]:
    documents = await db.runs.find_by_ids(run_ids, _LOCATION_PROJECTION)
    return {run_id: parse_document(RunLocation, document) for run_id, document in documents.items()}


async def list_slot_holders(db: Database, runtime_ids: set[str]) -> list[RunLocation]:
    """The runs that use the capacity of these runtimes."""
    if not runtime_ids:
        return []
    query = {"runtime_id": {"$in": list(runtime_ids)}, "holds_slot": True}
    return [
        parse_document(RunLocation, document) for document in await db.runs.find(query, _LOCATION_PROJECTION)
    ]


async def list_unfinished_runs(db: Database, issue_ids: list[str]) -> list[StoredRun]:
    return _parse_runs(
        await db.runs.find({"issue_id": {"$in": issue_ids}, "state": _UNFINISHED_STATE_FILTER})
    )


async def has_unfinished_runs(db: Database, agent_id: str) -> bool:
    return (
        await db.runs.find_one({"agent_id": agent_id, "state": _UNFINISHED_STATE_FILTER}, {"_id": 1})
        is not None
    )


async def list_oldest_queued_runs(db: Database, limit: int) -> list[StoredRun]:
    """Of all workspaces."""
    query = {"listed_in": NON_EMPTY_STRING, "state": "queued"}
    return _parse_runs(await db.runs.find(query, sort={"place": 1}, limit=limit))


async def list_issue_runs(db: Database, paginator: Paginator, issue_id: str, order: SortOrder) -> RunPage:
    query = {"issue_id": issue_id, "state": ANY_STATE_FILTER}
    documents, next_cursor = await paginator.read_page(db.runs, query, "place", order)
    return _parse_runs(documents), next_cursor


async def list_workspace_runs(
    db: Database,
    paginator: Paginator,
    workspace_id: str,
    *,
    state: RunState | None,
    agent_id: str | None,
    only_unfinished: bool,
) -> RunPage:
    """Newest first. `state` overrides `only_unfinished`."""
    state_filter = state or (_UNFINISHED_STATE_FILTER if only_unfinished else ANY_STATE_FILTER)
    query: Document = {"listed_in": workspace_id, "state": state_filter}
    if agent_id:
        query["agent_id"] = agent_id
    documents, next_cursor = await paginator.read_page(db.runs, query, "place", "newest")
    return _parse_runs(documents), next_cursor


async def sum_issue_usage(db: Database, issue_id: str) -> IssueUsage:
    def count_matching(condition: Document) -> Document:
        return {"$sum": {"$cond": [condition, 1, 0]}}

    accumulators = {name: {"$sum": f"$usage.{name}"} for name in Usage.model_fields} | {
        "runs": {"$sum": 1},
        "with_usage": count_matching({"$and": ["$usage"]}),
        "with_cost": count_matching({"$isNumber": "$usage.cost_usd"}),
        "without_usage": count_matching({"$and": ["$started_at", {"$not": ["$usage"]}]}),
    }
    rows = await db.runs.aggregate(
        [{"$match": {"issue_id": issue_id}}, {"$group": {"_id": None, **accumulators}}]
    )
    if not rows:
        return IssueUsage(usage=None, runs=0, runs_without_usage=0)
    [totals] = rows
    # Not validated, because a total may exceed the limits of one run's usage.
    usage = Usage.model_construct(
        input_tokens=totals["input_tokens"],
        output_tokens=totals["output_tokens"],
        cached_tokens=totals["cached_tokens"],
        cost_usd=float(totals["cost_usd"]) if totals["with_cost"] else None,
    )
    return IssueUsage(
        usage=usage if totals["with_usage"] else None,
        runs=totals["runs"],
        runs_without_usage=totals["without_usage"],
        runs_without_cost=totals["with_usage"] - totals["with_cost"],
    )


def save_run(uow: UnitOfWork, run: StoredRun, *, is_new: bool) -> None:
    if is_new:
        uow.transaction.insert(uow.db.runs, dump_document(run))
    else:
        uow.transaction.replace(uow.db.runs, {"_id": run.id}, dump_document(run))


def _parse_runs(documents: list[Document]) -> list[StoredRun]:
    return [parse_document(StoredRun, document) for document in documents]
