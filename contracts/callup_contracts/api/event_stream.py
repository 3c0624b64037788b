"""The event stream, `GET /v1/stream`: server-sent events whose data is a `LiveEvent`.

Send the last event's id as `Last-Event-ID`, or as `?after=`, to resume after a disconnection.
"""

from typing import Literal

from callup_contracts.api.common import ResponseModel

LiveType = Literal[
    "ready",
    "reset",
    "issue.created",
    "issue.updated",
    "issue.deleted",
    "comment.created",
    "comment.updated",
    "comment.deleted",
    "change.created",
    "delivery.updated",
    "run.updated",
    "run.finished",
    "run.steps",
    "inbox.updated",
    "runtime.updated",
    "directory.updated",
]


class LiveEvent(ResponseModel):
    """Identifies a changed resource. It contains no text, so the client fetches the resource.

    `ready` opens every stream. `reset` follows it if missed events cannot be replayed: reload all data.
    """

    type: LiveType
    issue_id: str | None = None
    id: str | None = None
    """The issue, comment, change, run or directory record. For a delivery, its comment or change."""
