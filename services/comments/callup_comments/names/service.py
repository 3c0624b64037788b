"""The search for names that the caller can mention."""

import heapq

from callup_comments.core.context import RequestContext
from callup_contracts.api.common import Page
from callup_contracts.api.refs import Mentionable
from callup_contracts.directory import Agent, Directory, MentionableRecord, Squad, normalize_name
from callup_contracts.mentions import build_mention_link

_RANK_LENGTH = 3


def list_names(
    context: RequestContext,
    *,
    query: str = "",
    record_id: str | None = None,
    limit: int = 20,
    cursor: str = "",
) -> Page[Mentionable]:
    """List the names that contain `query`. `cursor` is the sort key of the previous page's last item."""
    query = normalize_name(query).removeprefix("@")
    records = (
        context.directory.names if record_id is None else _select_by_id(context.directory, record_id.lower())
    )
    sort_keys = (
        _build_rank(query, name, record) + name
        for name, record in records.items()
        if query in name and (not isinstance(record, Agent) or context.can_see_agent(record))
    )
    page_keys = heapq.nsmallest(limit + 1, (key for key in sort_keys if key > cursor))
    return Page(
        items=[_serialize_name(context, records[key[_RANK_LENGTH:]]) for key in page_keys[:limit]],
        next=page_keys[limit - 1] if len(page_keys) > limit else None,
    )


def _select_by_id(directory: Directory, record_id: str) -> dict[str, MentionableRecord]:
    name = normalize_name(directory.get_name(record_id))
    record = directory.names.get(name)
    return {name: record} if record and record.id == record_id else {}


def _build_rank(query: str, name: str, record: MentionableRecord) -> str:
    """Return binary digits that sort an exact match first, then prefix matches, and members last in each."""
    return f"{name != query:d}{not name.startswith(query):d}{record.kind == 'member':d}"


def _serialize_name(context: RequestContext, record: MentionableRecord) -> Mentionable:
    can_run: bool | None
    match record:
        case Agent():
            can_run = context.can_run_agent(record.id)
        case Squad():
            can_run = context.can_run_agent(record.leader_id)
        case _:
            can_run = None
    link = build_mention_link(record.kind, record.id, record.name)
    return Mentionable(type=record.kind, id=record.id, name=record.name, mention=link, can_run=can_run)
