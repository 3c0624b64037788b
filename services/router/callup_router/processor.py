"""Converts a trigger into decisions to store, and commands and results to publish. It performs no I/O."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal

from callup_contracts.directory import Agent, Directory
from callup_contracts.messaging.commands import (
    AgentBinding,
    Command,
    DropIssue,
    Redeliver,
    RequestDelivery,
    ReviseIssue,
    TriggerOrigin,
    WithdrawDelivery,
)
from callup_contracts.messaging.results import IssueProgress
from callup_contracts.messaging.triggers import (
    ActorContext,
    ChangeFacts,
    CommentFacts,
    CommentsDeleted,
    CommentWritten,
    DeliveryActionRequested,
    Destination,
    IssueChanged,
    IssueDeleted,
    RunRetried,
    Trigger,
)
from callup_contracts.runs import DeliveryFacts
from callup_contracts.states import CLOSED_CATEGORIES, DeliveryMode, DeliveryReason, RoutingRule, TriggerKind
from callup_router.models import IssueCursor, RoutedTarget, RoutingDecision, build_decision_id
from callup_router.rules import EXPLICIT_RULES, ThreadContext, resolve_retry_destination, resolve_routing

type RoutableTrigger = CommentWritten | IssueChanged | RunRetried


@dataclass
class RoutingBatch:
    """The stored decisions that one batch of triggers needs, and everything that the batch produces."""

    routes: dict[str, RoutingDecision]
    """By id: the decisions that the triggers refer to, and the first with a participant in their threads."""
    added: dict[str, RoutingDecision] = field(default_factory=dict)
    changed: dict[str, RoutingDecision] = field(default_factory=dict)
    removed_ids: list[str] = field(default_factory=list)
    commands: list[Command] = field(default_factory=list)
    results: list[IssueProgress] = field(default_factory=list)

    def get_thread_context(self, issue_id: str, facts: CommentFacts | ChangeFacts) -> ThreadContext:
        if not (isinstance(facts, CommentFacts) and facts.parent_id and facts.thread_id):
            return ThreadContext()
        root = self.routes.get(build_decision_id(issue_id, facts.thread_id))
        thread_agent = root.participant if root else None
        if thread_agent is None:
            replies = [decision for decision in self.routes.values() if decision.thread_id == facts.thread_id]
            replies.sort(key=attrgetter("order"))
            thread_agent = next((reply.participant for reply in replies if reply.participant), None)
        parent = self.routes.get(build_decision_id(issue_id, facts.parent_id))
        return ThreadContext(parent=parent, thread_agent=thread_agent)


def process_trigger(trigger: Trigger, cursor: IssueCursor, directory: Directory, batch: RoutingBatch) -> None:
    """Apply the issue's next trigger to `cursor` and `batch`."""
    cursor.number = trigger.number
    TriggerProcessor(cursor=cursor, directory=directory, batch=batch).apply_trigger(trigger)


@dataclass(kw_only=True)
class TriggerProcessor:
    cursor: IssueCursor
    directory: Directory
    batch: RoutingBatch

    def apply_trigger(self, trigger: Trigger) -> None:
        match trigger:
            case CommentWritten(edit=True):
                self._apply_edit(trigger)
            case CommentWritten() | IssueChanged():
                if isinstance(trigger, IssueChanged):
                    self._revise_issue(trigger)
                context = self.batch.get_thread_context(trigger.issue_id, trigger.facts)
                routing = resolve_routing(trigger.facts, self.directory, context)
                self._add_decision(trigger, routing.rule, routing.destinations)
            case RunRetried():
                destination = resolve_retry_destination(self.directory, trigger.writer, trigger.agent_id)
                self._add_decision(trigger, "retry", [destination])
            case CommentsDeleted():
                for comment_id in trigger.comment_ids:
                    self._delete_decision(trigger, comment_id)
            case IssueDeleted():
                self._drop_issue(trigger)
            case DeliveryActionRequested():
                self._apply_delivery_action(trigger)

    def _add_decision(
        self, trigger: RoutableTrigger, rule: RoutingRule, destinations: list[Destination]
    ) -> None:
        actor = _get_actor(trigger)
        comment = trigger if isinstance(trigger, CommentWritten) else None
        decision = RoutingDecision(
            id=build_decision_id(trigger.issue_id, trigger.trigger_id),
            order=trigger.order,
            rule=rule,
            author=actor.author,
            author_squad_id=actor.squad_id,
            thread_id=comment.facts.thread_id if comment else None,
            report=bool(comment and comment.report),
            sent=[
                self._add_target(trigger, destination, is_mentioned=rule == "mention")
                for destination in destinations
            ],
        )
        self.batch.routes[decision.id] = self.batch.added[decision.id] = decision

    def _add_target(
        self, trigger: RoutableTrigger, destination: Destination, *, is_mentioned: bool
    ) -> RoutedTarget:
        """Request the delivery from the scheduler, or publish it directly if it is skipped or refused."""
        target = RoutedTarget(
            agent_id=destination.agent_id,
            source=destination.source,
            squad_id=destination.squad_id,
            outcome=destination.outcome,
            reason=destination.reason,
            mentioned=is_mentioned,
            runtime_id=self._register_runtime(destination.agent_id)
            if destination.outcome == "wanted"
            else None,
        )
        if target.outcome == "wanted":
            self._request_delivery(trigger, target)
            return target
        delivery = DeliveryFacts(
            trigger_id=trigger.trigger_id,
            agent_id=target.agent_id,
            version=1,
            source=target.source,
            state=target.outcome,
            reason=target.reason,
            actor_ids=_get_actor(trigger).actor_ids,
        )
        self.batch.results.append(
            IssueProgress(
                workspace_id=trigger.workspace_id,
                issue_id=trigger.issue_id,
                trace_id=trigger.trace_id,
                deliveries=[delivery],
            )
        )
        return target

    def _request_delivery(self, trigger: RoutableTrigger, target: RoutedTarget) -> None:
        actor, agent = _get_actor(trigger), self.directory.agents[target.agent_id]
        comment = trigger if isinstance(trigger, CommentWritten) else None
        origin = TriggerOrigin(
            kind=_get_trigger_kind(trigger),
            order=trigger.order,
            author=actor.author,
            hop=actor.hop,
            squad_id=target.squad_id,
            parent_id=comment.facts.parent_id if comment else None,
            attachments=comment.attachments if comment else [],
            trace_id=trigger.trace_id,
        )
        self.batch.commands.append(
            RequestDelivery(
                workspace_id=trigger.workspace_id,
                runtime_id=_require_runtime_id(target),
                issue_id=trigger.issue_id,
                number=trigger.number,
                trigger_id=trigger.trigger_id,
                agent_id=agent.id,
                binding=_get_binding(agent),
                at=trigger.at,
                priority=trigger.priority,
                choice=self._get_delivery_mode(comment, agent.id) if comment else "after",
                origin=origin,
                source=target.source,
                actor_ids=actor.actor_ids,
                body=comment.body if comment else "",
                chosen=comment is not None and agent.id in comment.facts.choices,
                seen_run_id=comment.seen_runs.get(agent.id) if comment else None,
                retry_of=trigger.run_id if isinstance(trigger, RunRetried) else None,
            )
        )

    def _get_delivery_mode(self, comment: CommentWritten, agent_id: str) -> DeliveryMode:
        member = self.directory.members.get(comment.facts.writer.author.id)
        if member is None or comment.edit or comment.facts.chat_agent_id:
            return "after"
        return comment.facts.choices.get(agent_id, member.reply_preference)

    def _apply_edit(self, trigger: CommentWritten) -> None:
        """Only the body changed, so only a mention adds a target, and only `EXPLICIT_RULES` remove one."""
        decision = self._get_decision_for_update(trigger.trigger_id)
        if decision is None:
            return
        routing = resolve_routing(trigger.facts, self.directory, ThreadContext())
        is_explicit = routing.rule in EXPLICIT_RULES
        mentions = routing.destinations if routing.rule == "mention" else []
        targets = []
        for target in decision.sent:
            is_mentioned = any(_matches_mention(target, mention) for mention in mentions)
            is_retained = is_mentioned or not (is_explicit or target.mentioned)
            if target.outcome == "wanted" and is_retained:
                self._request_delivery(trigger, target)
            elif target.outcome == "wanted":
                self._withdraw_delivery(trigger, trigger.trigger_id, target, "edited_out")
            targets.append(
                target.model_copy(
                    update={"withdrawn": not is_retained, "mentioned": target.mentioned or is_mentioned}
                )
            )
        decision.sent = targets + [
            self._add_target(trigger, mention, is_mentioned=True)
            for mention in mentions
            if not any(_matches_mention(target, mention) for target in targets)
        ]
        if is_explicit:
            decision.rule = routing.rule

    def _delete_decision(self, trigger: CommentsDeleted, comment_id: str) -> None:
        if decision := self.batch.routes.pop(build_decision_id(trigger.issue_id, comment_id), None):
            self.batch.removed_ids.append(decision.id)
            for target in decision.sent:
                if target.outcome == "wanted":
                    self._withdraw_delivery(trigger, comment_id, target, "deleted")

    def _apply_delivery_action(self, trigger: DeliveryActionRequested) -> None:
        decision = self._get_decision_for_update(trigger.trigger_id)
        if decision is None:
            return
        target = next(
            (target for target in decision.active_targets if target.agent_id == trigger.agent_id), None
        )
        if target is None:
            return
        if trigger.action == "drop":
            self._withdraw_delivery(trigger, trigger.trigger_id, target, "dropped")
            return
        # After a rebinding, the queue of the agent's new runtime takes over the delivery.
        runtime_id = self._register_runtime(target.agent_id) or _require_runtime_id(target)
        decision.sent[decision.sent.index(target)] = target.model_copy(update={"runtime_id": runtime_id})
        self.batch.commands.append(
            Redeliver(
                workspace_id=trigger.workspace_id,
                runtime_id=runtime_id,
                issue_id=trigger.issue_id,
                number=trigger.number,
                trigger_id=trigger.trigger_id,
                agent_id=target.agent_id,
                binding=_get_binding(self.directory.agents[target.agent_id]),
                at=trigger.at,
                priority=trigger.priority,
                choice=trigger.choice,
                resume=trigger.action == "resume",
            )
        )

    def _revise_issue(self, trigger: IssueChanged) -> None:
        before, after = trigger.facts.before, trigger.facts.after
        withdraw_reason: Literal["reassigned", "closed"] | None = None
        if before and before.assignee != after.assignee:
            withdraw_reason = "reassigned"
        elif before and before.category not in CLOSED_CATEGORIES and after.category in CLOSED_CATEGORIES:
            withdraw_reason = "closed"
        self.batch.commands += [
            ReviseIssue(
                workspace_id=trigger.workspace_id,
                runtime_id=runtime_id,
                issue_id=trigger.issue_id,
                number=trigger.number,
                priority=trigger.priority,
                order=trigger.order,
                withdraw=withdraw_reason,
            )
            for runtime_id in self.cursor.runtime_ids
        ]

    def _drop_issue(self, trigger: IssueDeleted) -> None:
        """The issue's decisions may be too many for one transaction, so the erasure job deletes them."""
        self.batch.commands += [
            DropIssue(
                workspace_id=trigger.workspace_id,
                runtime_id=runtime_id,
                issue_id=trigger.issue_id,
                number=trigger.number,
            )
            for runtime_id in self.cursor.runtime_ids
        ]

    def _withdraw_delivery(
        self, trigger: Trigger, entry_id: str, target: RoutedTarget, reason: DeliveryReason
    ) -> None:
        self.batch.commands.append(
            WithdrawDelivery(
                workspace_id=trigger.workspace_id,
                runtime_id=_require_runtime_id(target),
                issue_id=trigger.issue_id,
                number=trigger.number,
                trigger_id=entry_id,
                agent_id=target.agent_id,
                reason=reason,
            )
        )

    def _get_decision_for_update(self, trigger_id: str) -> RoutingDecision | None:
        decision = self.batch.routes.get(build_decision_id(self.cursor.id, trigger_id))
        if decision and decision.id not in self.batch.added:
            self.batch.changed[decision.id] = decision
        return decision

    def _register_runtime(self, agent_id: str) -> str | None:
        """Return the agent's runtime id, and add it to `cursor.runtime_ids`."""
        runtime_id = self.directory.agents[agent_id].runtime_id
        if runtime_id and runtime_id not in self.cursor.runtime_ids:
            self.cursor.runtime_ids.append(runtime_id)
        return runtime_id


def _get_actor(trigger: RoutableTrigger) -> ActorContext:
    return trigger.writer if isinstance(trigger, RunRetried) else trigger.facts.writer


def _get_trigger_kind(trigger: RoutableTrigger) -> TriggerKind:
    if isinstance(trigger, CommentWritten):
        return "report" if trigger.report else "comment"
    return "retry" if isinstance(trigger, RunRetried) else "assignment"


def _get_binding(agent: Agent) -> AgentBinding:
    return AgentBinding(number=agent.binding, archivings=agent.archivings)


def _require_runtime_id(target: RoutedTarget) -> str:
    if target.runtime_id is None:
        raise ValueError(
            f"The target for agent {target.agent_id} has the outcome {target.outcome} and no runtime_id"
        )
    return target.runtime_id


def _matches_mention(target: RoutedTarget, mention: Destination) -> bool:
    """A squad's mention still matches after its leader has changed."""
    return target.agent_id == mention.agent_id or (
        target.squad_id is not None and target.squad_id == mention.squad_id
    )
