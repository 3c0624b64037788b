"""The router's internal HTTP endpoints, which the comments service calls."""

from starlette.requests import Request
from starlette.responses import Response

from callup_chassis.directory_cache import DirectoryCache
from callup_chassis.http.problems import build_not_found_error
from callup_chassis.retry import poll_until
from callup_chassis.serialization import encode_json
from callup_contracts.messaging.triggers import ROUTING_RESULTS_ADAPTER, CommentFacts, PreviewRequest
from callup_router.repository import RouterRepository
from callup_router.rules import resolve_routing

_CURSOR_TIMEOUT_SECONDS = 2
_CURSOR_POLL_INTERVAL_SECONDS = 0.01


class RouterEndpoints:
    def __init__(self, repository: RouterRepository, directories: DirectoryCache) -> None:
        self._repository, self._directories = repository, directories

    async def preview_routing(self, request: Request) -> Response:
        """Return the routing of each comment or change in a `PreviewRequest`, and store nothing."""
        preview = PreviewRequest.model_validate_json(await request.body())
        issue_id = preview.issue_id
        directories = await self._directories.get_at_min_revision([(preview.workspace_id, preview.revision)])
        directory = directories[preview.workspace_id]
        if any(isinstance(facts, CommentFacts) and facts.parent_id for facts in preview.facts):
            await self._wait_for_cursor(issue_id, preview.number)
        batch = await self._repository.load_preview_batch(issue_id, preview.facts)
        results = [
            resolve_routing(facts, directory, batch.get_thread_context(issue_id, facts))
            for facts in preview.facts
        ]
        return Response(ROUTING_RESULTS_ADAPTER.dump_json(results), media_type="application/json")

    async def get_decision(self, request: Request) -> Response:
        """Return a trigger's stored routing, once the issue's trigger `number` has been processed."""
        issue_id, trigger_id = request.path_params["issue_id"], request.path_params["trigger_id"]
        is_processed = await self._wait_for_cursor(issue_id, int(request.query_params["number"]))
        decision = await self._repository.find_decision(issue_id, trigger_id) if is_processed else None
        if decision is None:
            raise build_not_found_error("routing decision for trigger", trigger_id)
        return Response(encode_json(decision.routing), media_type="application/json")

    async def _wait_for_cursor(self, issue_id: str, trigger_number: int) -> bool:
        """Return False if the cursor has not reached `trigger_number` before the timeout."""
        cursors = await poll_until(
            lambda: self._repository.load_cursors([issue_id]),
            lambda cursors: cursors[issue_id].number >= trigger_number,
            timeout_seconds=_CURSOR_TIMEOUT_SECONDS,
            interval_seconds=_CURSOR_POLL_INTERVAL_SECONDS,
        )
        return cursors[issue_id].number >= trigger_number
