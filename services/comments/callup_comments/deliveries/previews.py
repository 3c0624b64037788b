"""Builds previews from the router's destinations, and the projections of their runs and runtimes."""

import asyncio
from collections import defaultdict

from callup_chassis.clock import get_current_time
from callup_comments.core.context import RequestContext
from callup_comments.issues.models import StoredIssue
from callup_comments.runs import repository as runs_repository
from callup_comments.runs.models import StoredRun
from callup_comments.runtimes import repository as runtimes_repository
from callup_comments.runtimes.models import StoredPresence
from callup_contracts.api.comments import CommentDraft, Preview, Target
from callup_contracts.directory import Agent
from callup_contracts.messaging.triggers import (
    ChangeFacts,
    CommentFacts,
    Destination,
    PreviewRequest,
    RoutingResult,
)
from callup_contracts.policy import can_steer, is_access_narrowed, is_budget_exhausted, is_hop_limit_exceeded
from callup_contracts.states import DeliveryReason


async def preview_comment_routing(
    context: RequestContext, issue: StoredIssue, facts: CommentFacts, draft: CommentDraft
) -> Preview:
    [preview] = await _build_previews(
        context, [issue.id], [facts], trigger_number=issue.triggers, draft=draft
    )
    return preview


async def preview_changes(context: RequestContext, changes: list[ChangeFacts]) -> list[Preview]:
    if not changes:
        return []
    return await _build_previews(context, [change.issue_id for change in changes], list(changes))


async def _build_previews(
    context: RequestContext,
    issue_ids: list[str],
    facts: list[CommentFacts | ChangeFacts],
    *,
    trigger_number: int = 0,
    draft: CommentDraft | None = None,
) -> list[Preview]:
    """`issue_ids` has the issue of each item of `facts`."""
    directory = context.directory
    request = PreviewRequest(
        workspace_id=directory.id,
        revision=directory.revision,
        issue_id=issue_ids[0],
        number=trigger_number,
        facts=facts,
    )
    routings, runs = await asyncio.gather(
        context.dependencies.router.preview_routing(request),
        runs_repository.list_unfinished_runs(context.db, issue_ids),
    )
    agents = (
        directory.agents.get(destination.agent_id)
        for routing in routings
        for destination in routing.destinations
    )
    runtime_ids = {agent.runtime_id for agent in agents if agent and agent.runtime_id}
    builder = _PreviewBuilder(
        context, runs, await runtimes_repository.load_presence(context.db, runtime_ids), draft
    )
    return [
        builder.build_preview(issue_id, routing)
        for issue_id, routing in zip(issue_ids, routings, strict=True)
    ]


class _PreviewBuilder:
    def __init__(
        self,
        context: RequestContext,
        unfinished_runs: list[StoredRun],
        presence: dict[str, StoredPresence],
        draft: CommentDraft | None,
    ) -> None:
        """`presence` is by runtime id. `draft` is None for a change."""
        self._context = context
        self._presence = presence
        self._draft = draft
        self._runs_by_pair: dict[tuple[str, str], list[StoredRun]] = defaultdict(list)
        for run in unfinished_runs:
            self._runs_by_pair[run.issue_id, run.agent_id].append(run)

    def build_preview(self, issue_id: str, routing: RoutingResult) -> Preview:
        targets = [self._build_target(issue_id, destination) for destination in routing.destinations]
        return Preview(rule=routing.rule, targets=targets)

    def _build_target(self, issue_id: str, destination: Destination) -> Target:
        agent = self._context.directory.agents.get(destination.agent_id)
        target = Target(
            agent_id=destination.agent_id,
            agent_name=agent.name if agent and self._context.can_see_agent(agent) else None,
            source=destination.source,
            squad_id=destination.squad_id,
            will_start=destination.outcome == "wanted",
            reason=destination.reason,
        )
        if agent is None or destination.outcome == "refused":
            return target
        presence = self._presence.get(agent.runtime_id or "")
        target.runtime_offline = not (presence and presence.online)
        self._add_run_options(target, agent, presence, self._runs_by_pair[issue_id, agent.id])
        self._add_squad_warning(target)
        if target.will_start and (hold_reason := self._get_hold_reason(agent, presence)):
            target.will_start, target.reason = False, hold_reason
        return target

    def _add_run_options(
        self, target: Target, agent: Agent, presence: StoredPresence | None, runs: list[StoredRun]
    ) -> None:
        directory, actor_ids = self._context.directory, self._context.actor.actor_ids
        queued_run = next((run for run in runs if run.state == "queued"), None)
        executing_run = next((run for run in runs if run.state != "queued"), None)
        target.waiting_run_id = queued_run.id if queued_run else None
        target.running_run_id = executing_run.id if executing_run else None
        target.options, target.default = ["after", "skip"], "after"
        if executing_run and self._draft and not self._context.run and target.source != "chat":
            target.options = ["after", "restart", "skip"]
            if can_steer(
                directory,
                agent,
                runtime_supports_steering=presence is not None and presence.steering,
                has_attachments=bool(self._draft.attachment_ids),
            ):
                target.options.insert(0, "steer")
                if is_access_narrowed(directory, executing_run.actor_ids, actor_ids):
                    target.warnings.append(_format_narrowing_warning(agent, "current"))
                else:
                    target.default = self._context.member.reply_preference
        if queued_run and is_access_narrowed(directory, queued_run.actor_ids, actor_ids):
            target.warnings.append(_format_narrowing_warning(agent, "waiting"))

    def _add_squad_warning(self, target: Target) -> None:
        squad = self._context.directory.squads.get(target.squad_id or "")
        if squad is None:
            return
        agent_ids = [member.id for member in squad.members if member.type == "agent"]
        if denied_count := sum(not self._context.can_run_agent(agent_id) for agent_id in agent_ids):
            target.warnings.append(
                f"You may not run {denied_count} of {squad.name}'s agents, so its leader cannot use them."
            )

    def _get_hold_reason(self, agent: Agent, presence: StoredPresence | None) -> DeliveryReason | None:
        if is_hop_limit_exceeded(self._context.directory, self._context.actor.hop):
            return "long_chain"
        usage = presence.spent.get(agent.id) if presence else None
        return "budget" if is_budget_exhausted(agent, usage, get_current_time()) else None


def _format_narrowing_warning(agent: Agent, run_label: str) -> str:
    return f"If this joins {agent.name}'s {run_label} run, it can only trigger agents that you may run too."
