"""Issues, and changes to one or many of them."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from callup_contracts import limits
from callup_contracts.api.comments import Preview
from callup_contracts.api.common import Id, Name, Problem, RequestModel, ResponseModel, Text, Title
from callup_contracts.api.refs import NamedRef, RefInput
from callup_contracts.api.runs import Run
from callup_contracts.directory import Author
from callup_contracts.states import Priority, StatusCategory


class IssueUpdate(RequestModel):
    """An omitted field is unchanged. Null clears the assignee or the project."""

    title: Title | None = None
    description: Text | None = None
    status: Name | None = None
    """A status's name, in any letter case, or its id."""
    priority: Priority | None = None
    assignee: RefInput | None = None
    project_id: Id | None = None
    start: bool = True
    """False makes this one change without starting a run."""


class IssueCreate(IssueUpdate):
    title: Title


class IssueSummary(ResponseModel):
    id: str
    key: str
    title: str
    status: str
    category: StatusCategory
    priority: Priority
    assignee: NamedRef | None
    project_id: str | None
    creator: Author
    created_at: datetime
    updated_at: datetime
    active_runs: list[Run] = []
    """Its unfinished runs. Set when issues are read, and not in events or the response to a change."""


class Issue(IssueSummary):
    description: str


class ChangedIssue(Issue):
    change_id: str | None = None
    """The timeline entry of this change, which gets its deliveries. None if nothing changed."""


class BatchUpdate(RequestModel):
    issue_ids: list[Annotated[str, Field(min_length=1, max_length=100)]] = Field(
        min_length=1, max_length=limits.MAX_BATCH_ISSUES
    )
    """Ids or keys."""
    change: IssueUpdate


class BatchResult(ResponseModel):
    issue_id: str
    """The id or key from the request."""
    issue: IssueSummary | None = None
    change_id: str | None = None
    preview: Preview | None = None
    problem: Problem | None = None
