"""Converts stored issues to API models, with the directory's current names."""

from datetime import datetime
from typing import TypedDict

from callup_comments.issues.models import StoredIssue
from callup_comments.timeline.models import StoredEntry
from callup_comments.timeline.serializers import serialize_author
from callup_contracts.api.issues import ChangedIssue, Issue, IssueSummary
from callup_contracts.api.refs import NamedRef
from callup_contracts.api.runs import Run
from callup_contracts.directory import Author, Directory
from callup_contracts.states import Priority, StatusCategory


class _SummaryFields(TypedDict):
    """The keyword arguments that every API model of an issue takes."""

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


def serialize_issue_summary(directory: Directory, issue: StoredIssue, active_runs: list[Run]) -> IssueSummary:
    return IssueSummary(**_build_summary_fields(directory, issue), active_runs=active_runs)


def serialize_issue(directory: Directory, issue: StoredIssue, active_runs: list[Run]) -> Issue:
    return Issue(
        **_build_summary_fields(directory, issue), description=issue.description, active_runs=active_runs
    )


def serialize_changed_issue(
    directory: Directory, issue: StoredIssue, entry: StoredEntry | None
) -> ChangedIssue:
    return ChangedIssue(
        **_build_summary_fields(directory, issue),
        description=issue.description,
        change_id=entry.id if entry else None,
    )


def _build_summary_fields(directory: Directory, issue: StoredIssue) -> _SummaryFields:
    assignee = issue.assignee
    return _SummaryFields(
        id=issue.id,
        key=issue.format_key(directory),
        title=issue.title,
        status=issue.get_status_name(directory),
        category=issue.category,
        priority=issue.priority,
        assignee=NamedRef(type=assignee.type, id=assignee.id, name=directory.get_name(assignee.id))
        if assignee
        else None,
        project_id=issue.project_id if issue.project_id in directory.projects else None,
        creator=serialize_author(directory, issue.creator),
        created_at=issue.created_at,
        updated_at=issue.updated_at,
    )
