"""Validates an update request, and resolves it to the field values that the issue would then have."""

from dataclasses import dataclass, fields
from typing import Self

from callup_chassis.http.problems import ProblemError, build_invalid_error, build_not_allowed_error
from callup_comments.issues.models import StoredIssue
from callup_comments.statuses.resolution import resolve_status
from callup_contracts.api.issues import IssueUpdate
from callup_contracts.directory import Directory, Ref
from callup_contracts.messaging.triggers import ActorContext
from callup_contracts.policy import can_run_agent
from callup_contracts.states import Priority, StatusCategory

_RUN_UPDATABLE_FIELDS = {"status", "assignee", "start"}


@dataclass(frozen=True, slots=True, kw_only=True)
class EditableFields:
    """The fields of a `StoredIssue` that an update can change."""

    title: str
    description: str
    status_id: str
    category: StatusCategory
    priority: Priority
    assignee: Ref | None
    project_id: str | None

    @classmethod
    def from_issue(cls, issue: StoredIssue) -> Self:
        return cls(
            title=issue.title,
            description=issue.description,
            status_id=issue.status_id,
            category=issue.category,
            priority=issue.priority,
            assignee=issue.assignee,
            project_id=issue.project_id,
        )

    def assign_to(self, issue: StoredIssue) -> set[str]:
        """Returns the names of the fields that changed."""
        changed_names = {
            field.name for field in fields(self) if getattr(self, field.name) != getattr(issue, field.name)
        }
        for name in changed_names:
            setattr(issue, name, getattr(self, name))
        return changed_names


def resolve_update(
    directory: Directory,
    actor: ActorContext,
    issue: StoredIssue,
    update: IssueUpdate,
    *,
    is_preview: bool = False,
) -> EditableFields:
    """Raises a ProblemError if `update` is invalid or `actor` may not make it. Does not change `issue`."""
    requested_fields = update.model_fields_set
    if issue.chat:
        raise build_not_allowed_error("A chat is not an issue, and has none of an issue's fields.")
    if actor.run_id and issue.version and requested_fields - _RUN_UPDATABLE_FIELDS:
        raise build_not_allowed_error("A run may change an issue's status and assignee, and nothing else.")
    status_id, category = issue.status_id, issue.category
    if update.status is not None:
        status = resolve_status(directory, update.status)
        status_id, category = status.id, status.category
    if update.project_id is not None and update.project_id not in directory.projects:
        raise build_invalid_error(f"There is no project {update.project_id!r}.")
    assignee = issue.assignee
    if "assignee" in requested_fields:
        assignee = Ref(type=update.assignee.type, id=update.assignee.id) if update.assignee else None
    if assignee and assignee != issue.assignee:
        # A preview reports a refusal on its target instead, if the change has a target.
        has_target = assignee.type != "member" and category != "backlog"
        if not (is_preview and has_target):
            require_assignable(directory, actor, assignee)
    return EditableFields(
        title=issue.title if update.title is None else update.title,
        description=issue.description if update.description is None else update.description,
        status_id=status_id,
        category=category,
        priority=update.priority or issue.priority,
        assignee=assignee,
        project_id=update.project_id if "project_id" in requested_fields else issue.project_id,
    )


def require_assignable(directory: Directory, actor: ActorContext, assignee: Ref) -> None:
    if assignee.type == "member":
        if assignee.id not in directory.members:
            raise build_invalid_error(f"There is no member {assignee.id!r}.")
        return
    squad = directory.squads.get(assignee.id) if assignee.type == "squad" else None
    if assignee.type == "squad" and squad is None:
        raise build_invalid_error(f"There is no squad {assignee.id!r}.")
    agent = directory.agents.get(squad.leader_id if squad else assignee.id)
    if agent is None or not can_run_agent(directory, agent, actor.actor_ids):
        subject = "the squad's leader" if squad else "that agent, or there is no such agent"
        raise build_not_allowed_error(f"Access does not let you run {subject}.")
    if agent.archived:
        raise ProblemError(409, "archived", f"{agent.name} is archived.")
    if squad and squad.archived:
        raise ProblemError(409, "archived", f"{squad.name} is archived.")
