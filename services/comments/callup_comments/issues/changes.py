"""Stages a new or changed issue, with its timeline entry, events, trigger and notifications."""

from typing import Literal

from callup_chassis.http.problems import ProblemError
from callup_comments.inbox.notifications import add_inbox_item
from callup_comments.issues.models import StoredIssue
from callup_comments.issues.updates import EditableFields, require_assignable
from callup_comments.issues.write_context import IssueWriteContext
from callup_comments.timeline.models import ChangeKind, StoredEntry
from callup_comments.timeline.repository import EntryMap
from callup_contracts import public
from callup_contracts.api.comments import FieldChange
from callup_contracts.directory import Directory
from callup_contracts.ids import generate_id
from callup_contracts.messaging.triggers import ActorContext, ChangeFacts, IssueChanged, IssueState

_ROUTING_FIELDS = {"assignee", "category", "priority"}

type _TimelineField = Literal["title", "description", "status", "priority", "assignee", "project"]


def build_change_facts(
    actor: ActorContext, issue: StoredIssue, new_fields: EditableFields, *, start: bool = True
) -> ChangeFacts:
    """Call it before `new_fields` are assigned to `issue`."""
    return ChangeFacts(
        writer=actor,
        issue_id=issue.id,
        before=IssueState(category=issue.category, assignee=issue.assignee) if issue.version else None,
        after=IssueState(category=new_fields.category, assignee=new_fields.assignee),
        start=start,
    )


def build_start_facts(actor: ActorContext, issue: StoredIssue) -> ChangeFacts:
    state = IssueState(category=issue.category, assignee=issue.assignee)
    return ChangeFacts(writer=actor, issue_id=issue.id, before=state, after=state, start_now=True)


def apply_issue_change(
    write: IssueWriteContext, new_fields: EditableFields, *, start: bool = True, is_routed: bool = True
) -> StoredEntry | None:
    """Returns the timeline entry, or None if the issue exists and no field changes."""
    issue, is_new = write.issue, not write.issue.version
    facts = build_change_facts(write.actor, issue, new_fields, start=start)
    old_labels = _format_field_labels(write.directory, issue)
    changed_names = new_fields.assign_to(issue)
    if not (changed_names or is_new):
        return None
    issue.updated_at = write.uow.now
    _add_references(write, changed_names)
    write.publish_issue_event(
        public.IssueEvent,
        "issue.created" if is_new else "issue.updated",
        _build_event_data(write.directory, issue),
    )
    field_changes = [
        FieldChange(field=name, before=None if is_new else old_labels[name], after=label)
        for name, label in _format_field_labels(write.directory, issue).items()
        if name in changed_names or f"{name}_id" in changed_names
    ]
    entry = append_change_entry(write, "created" if is_new else "updated", field_changes)
    # The router has nothing to start or withdraw on an issue with no trigger and no agent or squad.
    concerns_router = issue.triggers or (issue.assignee and issue.assignee.type != "member")
    if is_routed and changed_names & _ROUTING_FIELDS and concerns_router:
        _publish_change_trigger(write, entry, facts)
    _notify_members(write, entry, changed_names)
    return entry


def apply_assignee_start(write: IssueWriteContext) -> StoredEntry:
    assignee = write.issue.assignee
    if assignee is None or assignee.type == "member":
        raise ProblemError(409, "no_assignee", "The issue is not assigned to an agent or a squad.")
    require_assignable(write.directory, write.actor, assignee)
    entry = append_change_entry(write, "started")
    _publish_change_trigger(write, entry, build_start_facts(write.actor, write.issue))
    return entry


def append_change_entry(
    write: IssueWriteContext, kind: ChangeKind, field_changes: list[FieldChange] | None = None
) -> StoredEntry:
    entry = StoredEntry(
        id=generate_id(),
        workspace_id=write.issue.workspace_id,
        issue_id=write.issue.id,
        number=write.allocate_entry_number(),
        type="change",
        author=write.actor.author,
        run_id=write.actor.run_id,
        created_at=write.uow.now,
        kind=kind,
        fields=field_changes or [],
    )
    write.uow.get_map(EntryMap).add(entry)
    data = public.ChangeData(id=entry.id, author=entry.author, kind=entry.kind, fields=entry.fields)
    write.publish_issue_event(public.ChangeEvent, "change.created", data)
    return entry


def _add_references(write: IssueWriteContext, changed_names: set[str]) -> None:
    """The commit fails if the new status, project or assignee was changed or removed after it was checked."""
    issue = write.issue
    record_ids = {
        "status_id": issue.status_id,
        "project_id": issue.project_id,
        "assignee": issue.assignee.id if issue.assignee else None,
    }
    for name, record_id in record_ids.items():
        if name in changed_names and record_id and (record := write.directory.records.get(record_id)):
            write.uow.add_reference(record)


def _publish_change_trigger(write: IssueWriteContext, entry: StoredEntry, facts: ChangeFacts) -> None:
    trigger = IssueChanged(
        **write.allocate_trigger_fields(), trigger_id=entry.id, order=entry.number, facts=facts
    )
    entry.trigger_number, entry.starts_assignee = trigger.number, facts.start
    write.publish_trigger(trigger)


def _notify_members(write: IssueWriteContext, entry: StoredEntry, changed_names: set[str]) -> None:
    issue, actor = write.issue, write.actor
    if "assignee" in changed_names and issue.assignee and issue.assignee.type == "member":
        add_inbox_item(write.uow, issue, "assigned", [issue.assignee.id], actor.author, cause=entry.id)
    if actor.run_id and "category" in changed_names and issue.category == "in_review":
        add_inbox_item(
            write.uow, issue, "in_review", actor.actor_ids, actor.author, cause=entry.id, run_id=actor.run_id
        )


def _build_event_data(directory: Directory, issue: StoredIssue) -> public.IssueData:
    return public.IssueData(
        id=issue.id,
        key=issue.format_key(directory),
        title=issue.title,
        description=issue.description,
        status=issue.get_status_name(directory),
        category=issue.category,
        priority=issue.priority,
        assignee=issue.assignee,
        project_id=issue.project_id,
        creator=issue.creator,
        created_at=issue.created_at,
    )


def _format_field_labels(directory: Directory, issue: StoredIssue) -> dict[_TimelineField, str | None]:
    """The values that the timeline shows. It omits a description's text."""
    return {
        "title": issue.title,
        "description": None,
        "status": issue.get_status_name(directory),
        "priority": issue.priority,
        "assignee": directory.get_name(issue.assignee.id) if issue.assignee else None,
        "project": directory.get_name(issue.project_id) if issue.project_id else None,
    }
