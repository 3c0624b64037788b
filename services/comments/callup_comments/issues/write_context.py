"""What every write to an issue shares: numbering its entries, triggers and public events."""

from dataclasses import dataclass
from datetime import datetime
from typing import TypedDict

from callup_chassis.clock import get_current_time
from callup_comments.core.context import RequestContext
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.issues.models import StoredIssue
from callup_contracts import public
from callup_contracts.api.event_stream import LiveType
from callup_contracts.directory import Directory
from callup_contracts.messaging.triggers import ActorContext, Trigger
from callup_contracts.states import Priority


class TriggerFields(TypedDict):
    """The keyword arguments that every trigger's constructor takes."""

    workspace_id: str
    revision: int
    issue_id: str
    number: int
    trace_id: str
    at: datetime
    priority: Priority


@dataclass(slots=True, kw_only=True)
class IssueWriteContext:
    """One actor's write to one issue, which `uow` must track."""

    uow: UnitOfWork
    directory: Directory
    issue: StoredIssue
    actor: ActorContext
    trace_id: str

    def allocate_entry_number(self) -> int:
        self.issue.entries += 1
        return self.issue.entries

    def allocate_trigger_fields(self) -> TriggerFields:
        """Takes the next trigger number. The trigger must be published, because the router allows no gap."""
        self.issue.triggers += 1
        return build_trigger_fields(self.issue, self.directory, self.issue.triggers, self.trace_id)

    def publish_trigger(self, trigger: Trigger) -> None:
        self.uow.transaction.publish("triggers", self.issue.id, trigger)

    def publish_issue_event(
        self,
        event_class: type[public.Envelope],
        event_type: LiveType,
        data: public.IssueData | public.CommentData | public.ChangeData | public.Gone,
    ) -> None:
        """Notify the event stream, and publish on the public `issues` topic unless the issue is a chat."""
        issue = self.issue
        self.uow.notify_streams(
            issue.workspace_id, event_type, issue_id=issue.id, subject_id=data.id, audience=issue.audience
        )
        if not issue.chat:
            issue.events += 1
            self.uow.publish_event(
                "issues",
                event_class,
                event_type,
                data,
                workspace_id=issue.workspace_id,
                subject=issue.id,
                sequence=issue.events,
                trace_id=self.trace_id,
            )


def build_write_context(context: RequestContext, uow: UnitOfWork, issue: StoredIssue) -> IssueWriteContext:
    return IssueWriteContext(
        uow=uow, directory=context.directory, issue=issue, actor=context.actor, trace_id=context.trace_id
    )


def build_trigger_fields(
    issue: StoredIssue, directory: Directory, number: int, trace_id: str
) -> TriggerFields:
    return TriggerFields(
        workspace_id=issue.workspace_id,
        revision=directory.revision,
        issue_id=issue.id,
        number=number,
        trace_id=trace_id,
        at=get_current_time(),
        priority=issue.priority,
    )
