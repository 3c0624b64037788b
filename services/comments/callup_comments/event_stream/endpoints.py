"""The HTTP endpoint of the event stream."""

from typing import Annotated

from fastapi import Header, Query, Request
from sse_starlette import EventSourceResponse

from callup_comments.api.dependencies import MemberContext
from callup_comments.api.routing import create_router
from callup_comments.event_stream import service
from callup_contracts.api.event_stream import LiveEvent

router = create_router("stream")
_POSITION_PATTERN = r"^(([0-9A-F]{2}){1,500}\.(~|[0-9]{6}\.[0-9a-f]{28}))?$"
_SEND_TIMEOUT_SECONDS = 30
_STREAM_RESPONSE = {
    "model": LiveEvent,
    "content": {"text/event-stream": {}},
    "description": "The data of each server-sent event has this schema.",
}


@router.get("/stream", response_class=EventSourceResponse, responses={200: _STREAM_RESPONSE})
async def stream_events(
    context: MemberContext,
    request: Request,
    issue_id: str | None = None,
    after: Annotated[str | None, Query(pattern=_POSITION_PATTERN)] = None,
    last_event_id: Annotated[str | None, Header(pattern=_POSITION_PATTERN)] = None,
) -> EventSourceResponse:
    """Sends an event for each change. `issue_id` excludes the events of other issues."""
    chunks = await service.open_event_stream(
        context, request.app.state.broadcaster, issue_ref=issue_id, after=last_event_id or after or None
    )
    return EventSourceResponse(chunks, send_timeout=_SEND_TIMEOUT_SECONDS)
