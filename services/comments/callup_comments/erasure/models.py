"""The stored state of an erasure, and the erasures that runtimes have yet to acknowledge."""

from datetime import datetime

from pydantic import BaseModel

from callup_chassis.mongo.queries import Document, build_prefix_filter
from callup_comments.core.jobs import DurableJob
from callup_contracts.messaging.content_keys import build_content_key


class ErasureJob(DurableJob):
    """Erases a deleted issue, chat or comment. `erasure.tasks.Eraser` runs it."""

    kind = "erase_content"

    issue_id: str
    whole_issue: bool = False
    entry_ids: list[str] = []
    """The deleted comments. With `whole_issue`, the entries of results that arrived after the deletion."""
    attachment_ids: list[str] = []
    trigger_number: int = 0
    """The trigger that publishes the deletion. The job repeats until the router has processed it."""

    stage_index: int = 0
    cursor: str = ""
    repeat_count: int = 0
    pipeline_drained: bool = False
    """Whether the router had processed `trigger_number` before the current pass began."""
    has_parked_records: bool = False

    def build_content_filter(self) -> Document:
        """Matches the documents whose `content_keys` name something that this job erases."""
        if self.whole_issue:
            return {"content_keys": {"$elemMatch": build_prefix_filter(self.issue_id)}}
        item_ids = [*self.entry_ids, *self.attachment_ids]
        return {"content_keys": {"$in": [build_content_key(self.issue_id, item_id) for item_id in item_ids]}}

    def covers_key(self, content_key: str | None) -> bool:
        issue_id, _, item_id = (content_key or "").partition(":")
        return issue_id == self.issue_id and (self.whole_issue or item_id in self.entry_ids)


class StoredRuntimeErasure(BaseModel):
    """A request to a runtime to delete the tool sessions of one issue and agent."""

    id: str
    """`RUNTIME_ID:ISSUE_ID:AGENT_ID`."""
    issue_id: str
    agent_id: str
    request_id: str
    """Changes with each request, so that an acknowledgement of the previous one does not delete this one."""


class RunInterval(BaseModel):
    """The fields of a stored run that say where and when it executed."""

    id: str
    place: str
    runtime_id: str
    agent_id: str
    started_at: datetime | None
    finished_at: datetime | None
    holds_slot: bool

    def has_executed_since(self, time: datetime) -> bool:
        return self.holds_slot or bool(self.started_at and self.finished_at and self.finished_at >= time)
