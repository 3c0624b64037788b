"""The routing rules, as pure functions. Previews and triggers use the same ones."""

from dataclasses import dataclass

from callup_contracts.directory import Directory, Ref
from callup_contracts.messaging.triggers import (
    ActorContext,
    ChangeFacts,
    CommentFacts,
    Destination,
    RoutingResult,
)
from callup_contracts.policy import get_refusal_reason
from callup_contracts.states import CLOSED_CATEGORIES, DeliveryReason, DeliverySource, RoutingRule
from callup_router.models import Participant, RoutingDecision

EXPLICIT_RULES: tuple[RoutingRule, ...] = ("note", "mention", "people")
"""The rules that depend only on a comment's body."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ThreadContext:
    """The earlier decisions on which the routing of a reply depends."""

    parent: RoutingDecision | None = None
    thread_agent: Participant | None = None


@dataclass(frozen=True, slots=True)
class CandidateTarget:
    """An agent that a rule selected, before the Access check."""

    agent_id: str
    source: DeliverySource
    squad_id: str | None = None
    refusal_reason: DeliveryReason | None = None


@dataclass(frozen=True, slots=True)
class RuleMatch:
    rule: RoutingRule
    candidates: list[CandidateTarget]


def resolve_routing(
    facts: CommentFacts | ChangeFacts, directory: Directory, context: ThreadContext
) -> RoutingResult:
    if isinstance(facts, CommentFacts):
        match = _match_comment_rule(facts, directory, context)
        candidates = _exclude_author(match.candidates, facts.writer)
    else:
        match = _match_change_rule(facts, directory)
        candidates = match.candidates
    destinations = [
        _build_destination(candidate, directory, facts.writer, _get_skip_reason(facts, candidate))
        for candidate in _deduplicate_candidates(candidates)
    ]
    return RoutingResult(rule=match.rule, destinations=destinations)


def resolve_retry_destination(directory: Directory, actor: ActorContext, agent_id: str) -> Destination:
    return _build_destination(CandidateTarget(agent_id, "retry"), directory, actor, None)


def _match_comment_rule(facts: CommentFacts, directory: Directory, context: ThreadContext) -> RuleMatch:
    """The first rule that matches wins."""
    author, parent = facts.writer.author, context.parent
    if facts.chat_agent_id:
        return RuleMatch("chat", [CandidateTarget(facts.chat_agent_id, "chat")])
    if facts.note:
        return RuleMatch("note", [])
    if mentioned := [
        candidate for ref in facts.mentions for candidate in _resolve_ref(ref, "mention", directory)
    ]:
        return RuleMatch("mention", mentioned)
    if facts.mentions or facts.mentions_all:
        return RuleMatch("people", [])
    if author.type == "agent":
        if parent and _is_request_to_agent(parent, author.id):
            return RuleMatch("agent_comment", [_build_reply_candidate(parent)])
        squad = facts.assignee if facts.assignee and facts.assignee.type == "squad" else None
        return RuleMatch("agent_comment", _resolve_ref(squad, "assignee", directory))
    if parent and parent.author.type == "agent":
        return RuleMatch("reply", [_build_reply_candidate(parent)])
    if participant := context.thread_agent:
        return RuleMatch("thread", [CandidateTarget(participant.agent_id, "thread", participant.squad_id)])
    if parent and parent.author.id == author.id:
        candidates = [
            CandidateTarget(target.agent_id, "thread", target.squad_id) for target in parent.active_targets
        ]
        return RuleMatch("own_comment", candidates)
    if facts.parent_id is None:
        return RuleMatch("top_level", _resolve_ref(facts.assignee, "assignee", directory))
    return RuleMatch("member_reply", [])


def _match_change_rule(facts: ChangeFacts, directory: Directory) -> RuleMatch:
    rule = _classify_change(facts)
    candidates = [] if rule == "no_start" else _resolve_ref(facts.after.assignee, "assignee", directory)
    if facts.writer.run_issue_id == facts.issue_id:
        candidates = _exclude_author(candidates, facts.writer)
    return RuleMatch(rule if candidates else "no_start", candidates)


def _classify_change(facts: ChangeFacts) -> RoutingRule:
    before, after = facts.before, facts.after
    if facts.start_now:
        return "start_now"
    if after.category == "backlog":
        return "no_start"
    if before is None or before.assignee != after.assignee:
        return "assignment"
    if before.category == "backlog" and after.category not in CLOSED_CATEGORIES:
        return "left_backlog"
    return "no_start"


def _is_request_to_agent(parent: RoutingDecision, agent_id: str) -> bool:
    """A failure report mentions the requesting agent but is no request, so a reply to it must not go back."""
    return (
        parent.author.type == "agent"
        and not parent.report
        and any(
            target.mentioned and target.agent_id == agent_id and not target.withdrawn
            for target in parent.sent
        )
    )


def _build_reply_candidate(parent: RoutingDecision) -> CandidateTarget:
    return CandidateTarget(parent.author.id, "reply", parent.author_squad_id)


def _resolve_ref(ref: Ref | None, source: DeliverySource, directory: Directory) -> list[CandidateTarget]:
    """Return the agent or the squad's leader that `ref` refers to, if any."""
    if ref is None or ref.type == "member":
        return []
    if ref.type == "agent":
        return [CandidateTarget(ref.id, source)]
    squad = directory.squads.get(ref.id)
    if squad is None:
        return [CandidateTarget(ref.id, "squad_leader", refusal_reason="not_allowed")]
    refusal_reason: DeliveryReason | None = "archived" if squad.archived else None
    return [CandidateTarget(squad.leader_id, "squad_leader", squad.id, refusal_reason)]


def _exclude_author(candidates: list[CandidateTarget], actor: ActorContext) -> list[CandidateTarget]:
    return [candidate for candidate in candidates if candidate.agent_id != actor.author.id]


def _deduplicate_candidates(candidates: list[CandidateTarget]) -> list[CandidateTarget]:
    """Keep one per agent, at its first index. Prefer one that is not refused, then one that leads a squad."""
    by_agent: dict[str, CandidateTarget] = {}
    for candidate in candidates:
        current = by_agent.setdefault(candidate.agent_id, candidate)
        if not candidate.refusal_reason and (
            current.refusal_reason or (candidate.squad_id and not current.squad_id)
        ):
            by_agent[candidate.agent_id] = candidate
    return list(by_agent.values())


def _get_skip_reason(facts: CommentFacts | ChangeFacts, candidate: CandidateTarget) -> DeliveryReason | None:
    if isinstance(facts, CommentFacts):
        return "unticked" if facts.choices.get(candidate.agent_id) == "skip" else None
    return None if facts.start else "not_started"


def _build_destination(
    candidate: CandidateTarget, directory: Directory, actor: ActorContext, skip_reason: DeliveryReason | None
) -> Destination:
    refusal_reason = (
        get_refusal_reason(directory, candidate.agent_id, actor.actor_ids) or candidate.refusal_reason
    )
    return Destination(
        agent_id=candidate.agent_id,
        source=candidate.source,
        squad_id=candidate.squad_id,
        outcome="refused" if refusal_reason else "skipped" if skip_reason else "wanted",
        reason=refusal_reason or skip_reason,
    )
