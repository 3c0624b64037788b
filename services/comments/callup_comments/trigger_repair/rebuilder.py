"""Rebuilds a lost trigger from its issue's timeline, when its outbox row no longer exists."""

from contextlib import suppress

from callup_chassis.http.problems import ProblemError
from callup_comments.comments.writes import build_comment_facts, derive_report_comment_id
from callup_comments.core.database import Database
from callup_comments.core.principals import build_run_actor
from callup_comments.issues.models import StoredIssue
from callup_comments.issues.write_context import build_trigger_fields
from callup_comments.mentions.parser import parse_markdown_or_note
from callup_comments.runs import repository as runs_repository
from callup_comments.statuses.resolution import resolve_status
from callup_comments.timeline import repository as timeline_repository
from callup_comments.timeline.models import StoredEntry
from callup_comments.trigger_repair.repository import TriggerRepairRepository
from callup_contracts.directory import Directory, Ref
from callup_contracts.ids import generate_trace_id
from callup_contracts.messaging.triggers import (
    ActorContext,
    ChangeFacts,
    CommentsDeleted,
    CommentWritten,
    IssueChanged,
    IssueDeleted,
    IssueState,
    Trigger,
)


class TriggerRebuilder:
    """The router must have processed exactly the triggers before `number`."""

    def __init__(
        self,
        *,
        db: Database,
        repository: TriggerRepairRepository,
        directory: Directory,
        issue: StoredIssue,
        number: int,
    ) -> None:
        self._db = db
        self._repository = repository
        self._directory = directory
        self._issue = issue
        self._number = number
        self._trigger_fields = build_trigger_fields(issue, directory, number, generate_trace_id())

    async def rebuild_trigger(self, intact_comment_ids: set[str]) -> Trigger:
        """`intact_comment_ids` are the comments whose first trigger is not lost."""
        if self._issue.deleted and self._number == self._issue.triggers:
            return IssueDeleted(**self._trigger_fields)
        entry = None if self._issue.deleted else await self._find_entry(intact_comment_ids)
        actor = await self._build_actor(entry) if entry else None
        if entry and actor and entry.type == "comment":
            return await self._build_comment_trigger(entry, actor)
        if entry and actor and entry.kind != "retried":
            return await self._build_change_trigger(entry, actor)
        # It was a deletion, a superseded edit, or a retry, which the timeline does not describe fully.
        # Repeating the issue's deletions is idempotent, and lets the router pass this number.
        comment_ids = await self._repository.list_deleted_comment_ids(self._issue)
        return CommentsDeleted(**self._trigger_fields, comment_ids=comment_ids)

    async def _find_entry(self, intact_comment_ids: set[str]) -> StoredEntry | None:
        if entry := await self._repository.find_entry_by_trigger_number(self._issue.id, self._number):
            return entry
        # An edit overwrites `trigger_number`, so this can be the first trigger of an edited comment.
        for comment_id in await self._repository.list_comment_ids_edited_after(self._issue.id, self._number):
            if comment_id not in intact_comment_ids and not await self._repository.is_entry_routed(
                self._issue.id, comment_id
            ):
                return await timeline_repository.find_entry(self._db, comment_id)
        return None

    async def _build_actor(self, entry: StoredEntry) -> ActorContext | None:
        if entry.run_id is None:
            return ActorContext(author=entry.author, actor_ids=[entry.author.id])
        run = await runs_repository.find_run(self._db, entry.run_id)
        return build_run_actor(self._directory, run.to_permissions()) if run else None

    async def _build_comment_trigger(self, entry: StoredEntry, actor: ActorContext) -> CommentWritten:
        text = await parse_markdown_or_note(
            entry.body, self._directory, actor.actor_ids, caller_id=entry.author.id
        )
        is_edit = await self._repository.is_entry_routed(self._issue.id, entry.id)
        parent = None
        if entry.parent_id and not is_edit:
            parent = await timeline_repository.find_entry(self._db, entry.parent_id)
        return CommentWritten(
            **self._trigger_fields,
            trigger_id=entry.id,
            order=entry.number,
            facts=build_comment_facts(
                self._issue, actor, text, parent, {} if is_edit else entry.delivery_choices
            ),
            body=entry.body,
            attachments=entry.attachments,
            edit=is_edit,
            report=entry.run_id is not None and entry.id == derive_report_comment_id(entry.run_id),
        )

    async def _build_change_trigger(self, entry: StoredEntry, actor: ActorContext) -> IssueChanged:
        """The timeline stores names and not ids, so this substitutes the issue's current assignee."""
        changes = {change.field: change for change in entry.fields}
        old_category = new_category = self._issue.category
        old_assignee = new_assignee = self._issue.assignee
        if status := changes.get("status"):
            # A custom status may have been renamed or deleted since.
            with suppress(ProblemError):
                old_category = resolve_status(self._directory, status.before or "").category
                new_category = resolve_status(self._directory, status.after or "").category
        if "assignee" in changes:
            # The router only compares the previous assignee with the new one.
            old_assignee = Ref(type="member", id="unknown")
        if await self._repository.has_later_reassignment(entry):
            # This change never concerned the current assignee, and must not start it.
            old_assignee = new_assignee = None
        facts = ChangeFacts(
            writer=actor,
            issue_id=self._issue.id,
            before=None
            if entry.kind == "created"
            else IssueState(category=old_category, assignee=old_assignee),
            after=IssueState(category=new_category, assignee=new_assignee),
            start=entry.starts_assignee,
            start_now=entry.kind == "started",
        )
        return IssueChanged(**self._trigger_fields, trigger_id=entry.id, order=entry.number, facts=facts)
