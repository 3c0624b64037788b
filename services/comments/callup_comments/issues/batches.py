"""Applies one change to many issues, in chunks that each commit as a transaction of bounded weight."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from callup_chassis.http.problems import ProblemError
from callup_comments.core.context import RequestContext
from callup_comments.core.idempotency import IdempotencyKey
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.core.write_batcher import MAX_TRANSACTION_WEIGHT
from callup_comments.issues import repository
from callup_comments.issues.changes import apply_issue_change
from callup_comments.issues.lookup import require_visible_issue
from callup_comments.issues.repository import IssueMap, TextLengths
from callup_comments.issues.serializers import serialize_issue_summary
from callup_comments.issues.updates import EditableFields, resolve_update
from callup_comments.issues.write_context import IssueWriteContext, build_write_context
from callup_comments.search.terms import estimate_index_keys
from callup_contracts import limits
from callup_contracts.api.common import Page
from callup_contracts.api.issues import BatchResult, BatchUpdate, IssueUpdate
from callup_contracts.directory import Directory, Ref
from callup_contracts.messaging.triggers import ActorContext

_CHANGE_WEIGHT = 8
_INDEX_KEYS_PER_WEIGHT = 32
_CHARACTERS_PER_WEIGHT = 2 * limits.KIB
_MAX_CHUNK_SIZE = MAX_TRANSACTION_WEIGHT // _CHANGE_WEIGHT
_NO_STORED_TEXT = TextLengths()


@dataclass(frozen=True, slots=True, kw_only=True)
class _BatchItem:
    issue_ref: str
    """The id or key as the request gave it."""
    issue_id: str


def estimate_text_weight(update: IssueUpdate, stored_lengths: TextLengths = _NO_STORED_TEXT) -> int:
    """The cost of publishing and reindexing an issue's text."""
    title_length = max(stored_lengths.title, len(update.title or ""))
    description_length = max(stored_lengths.description, len(update.description or ""))
    weight = description_length // _CHARACTERS_PER_WEIGHT
    if update.title is not None or update.description is not None:
        weight += estimate_index_keys(title_length, description_length) // _INDEX_KEYS_PER_WEIGHT
    return weight


async def apply_batch(context: RequestContext, batch: BatchUpdate, issue_ids: list[str]) -> list[BatchResult]:
    """Each chunk stores its results under a key derived from its start index, so a repeated request replays
    the committed chunks, whatever their sizes were, and continues after them."""
    key = await context.build_idempotency_key()
    text_lengths = await repository.load_text_lengths(context.db, issue_ids)
    weights = [
        _CHANGE_WEIGHT + estimate_text_weight(batch.change, text_lengths.get(issue_id, _NO_STORED_TEXT))
        for issue_id in issue_ids
    ]
    items = [
        _BatchItem(issue_ref=issue_ref, issue_id=issue_id)
        for issue_ref, issue_id in zip(batch.issue_ids, issue_ids, strict=True)
    ]
    results: list[BatchResult] = []
    while (start_index := len(results)) < len(items):
        chunk_key = key.derive_for_chunk(start_index) if key else None
        end_index = start_index + _count_chunk_items(weights[start_index:])
        results += await _commit_chunk(context, items[start_index:end_index], batch.change, chunk_key)
    return results


async def reassign_issues_chunk(
    uow: UnitOfWork,
    directory: Directory,
    actor: ActorContext,
    trace_id: str,
    *,
    previous_assignee_id: str,
    assignee: Ref,
) -> bool:
    """Stage one chunk of reassignments, without triggers. Returns False if no issue is left to reassign."""
    text_lengths = await repository.load_text_lengths_by_assignee(
        uow.db, directory.id, previous_assignee_id, _MAX_CHUNK_SIZE
    )
    if not text_lengths:
        return False
    weights = [
        _CHANGE_WEIGHT + estimate_text_weight(IssueUpdate(), lengths) for lengths in text_lengths.values()
    ]
    issues = uow.get_map(IssueMap)
    await issues.load(list(text_lengths)[: _count_chunk_items(weights)])
    for issue in issues.list_loaded():
        if not issue.deleted and issue.assignee and issue.assignee.id == previous_assignee_id:
            write = IssueWriteContext(
                uow=uow, directory=directory, issue=issue, actor=actor, trace_id=trace_id
            )
            apply_issue_change(
                write, replace(EditableFields.from_issue(issue), assignee=assignee), is_routed=False
            )
    return True


def _count_chunk_items(weights: Sequence[int]) -> int:
    """The length of the longest prefix that fits one transaction, and at least 1."""
    return max(1, bisect_right(list(accumulate(weights)), MAX_TRANSACTION_WEIGHT))


async def _commit_chunk(
    context: RequestContext, items: Sequence[_BatchItem], update: IssueUpdate, key: IdempotencyKey | None
) -> list[BatchResult]:
    """Returns the results of a prefix of `items`. Each conflict halves it: a shorter transaction is less
    likely to overlap another write to a contended issue."""
    item_count = len(items)

    async def stage_chunk(uow: UnitOfWork) -> Page[BatchResult]:
        nonlocal item_count
        chunk, item_count = items[:item_count], max(1, item_count // 2)
        await uow.get_map(IssueMap).load(item.issue_id for item in chunk)
        return Page[BatchResult](items=[_stage_item(context, uow, item, update) for item in chunk])

    return (await context.write(Page[BatchResult], stage_chunk, key=key)).items


def _stage_item(
    context: RequestContext, uow: UnitOfWork, item: _BatchItem, update: IssueUpdate
) -> BatchResult:
    try:
        issue = require_visible_issue(
            context, uow.get_map(IssueMap).get_loaded(item.issue_id), item.issue_ref
        )
        new_fields = resolve_update(context.directory, context.actor, issue, update)
    except ProblemError as error:
        return BatchResult(issue_id=item.issue_ref, problem=error.problem)
    entry = apply_issue_change(build_write_context(context, uow, issue), new_fields, start=update.start)
    return BatchResult(
        issue_id=item.issue_ref,
        issue=serialize_issue_summary(context.directory, issue, active_runs=[]),
        change_id=entry.id if entry else None,
    )
