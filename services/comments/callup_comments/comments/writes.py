"""Stages a new or edited comment, with its trigger, public event and notifications."""

from callup_comments.inbox.notifications import add_inbox_item
from callup_comments.issues.models import StoredIssue
from callup_comments.issues.write_context import IssueWriteContext
from callup_comments.mentions.parser import ParsedText
from callup_comments.timeline.models import StoredEntry
from callup_comments.timeline.repository import EntryMap
from callup_contracts import public
from callup_contracts.ids import derive_id
from callup_contracts.messaging.triggers import ActorContext, CommentFacts, CommentWritten
from callup_contracts.runs import Attachment
from callup_contracts.states import DeliveryMode


def derive_report_comment_id(run_id: str) -> str:
    """The id of the comment that reports a failed run to the agents that requested it."""
    return derive_id("report", run_id)


def build_comment_facts(
    issue: StoredIssue,
    actor: ActorContext,
    text: ParsedText,
    parent: StoredEntry | None,
    choices: dict[str, DeliveryMode],
) -> CommentFacts:
    return CommentFacts(
        writer=actor,
        note=text.note,
        mentions=text.mentions,
        mentions_all=text.mentions_all,
        parent_id=parent.id if parent else None,
        thread_id=(parent.thread_id or parent.id) if parent else None,
        assignee=issue.assignee,
        chat_agent_id=issue.chat.agent_id if issue.chat else None,
        choices=choices,
    )


def append_comment(
    write: IssueWriteContext,
    comment_id: str,
    text: ParsedText,
    parent: StoredEntry | None,
    *,
    attachments: list[Attachment] | None = None,
    choices: dict[str, DeliveryMode] | None = None,
    seen_runs: dict[str, str] | None = None,
    is_report: bool = False,
) -> StoredEntry:
    """`choices` and `seen_runs` are by agent id, as in `CommentDraft`."""
    issue, actor = write.issue, write.actor
    facts = build_comment_facts(issue, actor, text, parent, choices or {})
    entry = StoredEntry(
        id=comment_id,
        workspace_id=issue.workspace_id,
        issue_id=issue.id,
        number=write.allocate_entry_number(),
        type="comment",
        author=actor.author,
        run_id=actor.run_id,
        created_at=write.uow.now,
        body=text.body,
        parent_id=facts.parent_id,
        thread_id=facts.thread_id,
        note=text.note,
        attachments=attachments or [],
        delivery_choices=facts.choices,
    )
    write.uow.get_map(EntryMap).add(entry)
    _publish_comment(write, entry, facts, seen_runs=seen_runs, is_report=is_report)
    _notify_mentioned_members(write, entry, text)
    if actor.run_issue_id == issue.id and not (is_report or issue.chat):
        requester_ids = [actor_id for actor_id in actor.actor_ids if actor_id not in entry.notified_ids]
        add_inbox_item(
            write.uow,
            issue,
            "answered",
            requester_ids,
            actor.author,
            cause=actor.run_id,
            comment_id=entry.id,
            run_id=actor.run_id,
        )
    return entry


def apply_comment_edit(write: IssueWriteContext, entry: StoredEntry, text: ParsedText) -> None:
    """`write.uow` must track `entry`."""
    if text.body == entry.body:
        return
    entry.body, entry.note, entry.edited_at = text.body, text.note, write.uow.now
    facts = build_comment_facts(write.issue, write.actor, text, parent=None, choices={})
    _publish_comment(write, entry, facts, is_edit=True)
    _notify_mentioned_members(write, entry, text)


def _publish_comment(
    write: IssueWriteContext,
    entry: StoredEntry,
    facts: CommentFacts,
    *,
    seen_runs: dict[str, str] | None = None,
    is_edit: bool = False,
    is_report: bool = False,
) -> None:
    trigger = CommentWritten(
        **write.allocate_trigger_fields(),
        trigger_id=entry.id,
        order=entry.number,
        facts=facts,
        body=entry.body,
        attachments=entry.attachments,
        seen_runs=seen_runs or {},
        edit=is_edit,
        report=is_report,
    )
    entry.trigger_number = trigger.number
    write.publish_trigger(trigger)
    data = public.CommentData(
        id=entry.id,
        author=entry.author,
        body=entry.body,
        parent_id=entry.parent_id,
        run_id=entry.run_id,
        created_at=entry.created_at,
    )
    write.publish_issue_event(public.CommentEvent, "comment.updated" if is_edit else "comment.created", data)


def _notify_mentioned_members(write: IssueWriteContext, entry: StoredEntry, text: ParsedText) -> None:
    """Skips `entry.notified_ids`, so that an edit notifies only newly mentioned members."""
    directory = write.directory
    if directory.id in entry.notified_ids or write.issue.chat:
        return
    if text.mentions_all:
        recipient_ids = [directory.id]
    else:
        squads = [directory.squads[ref.id] for ref in text.mentions if ref.id in directory.squads]
        refs = [*text.mentions, *(member for squad in squads for member in squad.members)]
        recipient_ids = [
            ref.id for ref in refs if ref.id in directory.members and ref.id not in entry.notified_ids
        ]
    if recipient_ids:
        entry.notified_ids = [*entry.notified_ids, *dict.fromkeys(recipient_ids)]
        add_inbox_item(
            write.uow,
            write.issue,
            "mentioned",
            recipient_ids,
            write.actor.author,
            cause=(entry.id, entry.trigger_number),
            comment_id=entry.id,
        )
