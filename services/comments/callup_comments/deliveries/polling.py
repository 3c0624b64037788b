"""Waits briefly for a new trigger to be routed, and for its deliveries to be projected."""

from typing import NamedTuple

from callup_chassis.errors import TransientError
from callup_chassis.http.problems import build_not_found_error
from callup_comments.core.context import RequestContext
from callup_comments.core.polling import poll_projection
from callup_comments.timeline import repository as timeline_repository
from callup_comments.timeline.models import StoredEntry
from callup_contracts.messaging.triggers import RoutingResult


class RoutedEntry(NamedTuple):
    entry: StoredEntry
    routing: RoutingResult | None
    """None if the wait timed out. Otherwise `entry` has a delivery for every destination."""


async def wait_for_routing(context: RequestContext, entry_id: str) -> RoutedEntry:
    async def load_entry() -> StoredEntry:
        entry = await timeline_repository.find_entry(context.db, entry_id)
        if entry is None:
            raise build_not_found_error("trigger", entry_id)
        return entry

    entry = await load_entry()
    routing = await _fetch_routing(context, entry)
    if routing is None:
        return RoutedEntry(entry=entry, routing=None)
    agent_ids = {destination.agent_id for destination in routing.destinations}
    result = await poll_projection(load_entry, lambda current: agent_ids <= current.deliveries.keys())
    return RoutedEntry(entry=result.value, routing=routing if result.is_applied else None)


async def _fetch_routing(context: RequestContext, entry: StoredEntry) -> RoutingResult | None:
    if not entry.trigger_number:
        return RoutingResult(rule="no_start")
    try:
        return await context.dependencies.router.fetch_routing(entry.issue_id, entry.id, entry.trigger_number)
    except TransientError:
        return None
