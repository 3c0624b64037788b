"""The use cases of deliveries. A delivery is identified by its trigger and its agent."""

from callup_chassis.http.problems import ProblemError, build_not_allowed_error, build_not_found_error
from callup_comments.core.context import RequestContext
from callup_comments.core.pagination import Paginator
from callup_comments.core.polling import ActionResult, poll_projection
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.deliveries.polling import wait_for_routing
from callup_comments.issues import repository as issues_repository
from callup_comments.issues.lookup import can_see_issue, get_visible_list_ids, open_visible_issue
from callup_comments.runs import repository as runs_repository
from callup_comments.runs.serializers import serialize_runs
from callup_comments.timeline import repository as timeline_repository
from callup_comments.timeline.lookup import get_visible_entry, reload_entry
from callup_comments.timeline.serializers import serialize_entries, serialize_entry
from callup_contracts.api.comments import Entry, Explanation
from callup_contracts.api.common import Page
from callup_contracts.api.runs import Delivery
from callup_contracts.messaging.triggers import DeliveryActionRequested
from callup_contracts.policy import get_delivery_action_refusal
from callup_contracts.runs import DeliveryFacts
from callup_contracts.states import REASON_DESCRIPTIONS, RULE_DESCRIPTIONS, DeliveryAction, DeliveryMode


async def explain_trigger(context: RequestContext, trigger_id: str) -> Explanation:
    _, entry = await get_visible_entry(context, trigger_id, "trigger")
    entry, routing = await wait_for_routing(context, entry.id)
    run_ids = {
        run_id
        for delivery in entry.deliveries.values()
        for run_id in (delivery.run_id, delivery.retry_run_id)
        if run_id
    }
    # A run's token may not read runs.
    runs = await runs_repository.load_runs(context.db, run_ids) if run_ids and not context.run else []
    return Explanation(
        entry=await serialize_entry(context, entry),
        rule=routing.rule if routing else None,
        explanation=RULE_DESCRIPTIONS[routing.rule] if routing else "It is stored, and has yet to be routed.",
        runs=await serialize_runs(context, runs),
    )


async def list_held_triggers(context: RequestContext, paginator: Paginator) -> Page[Entry]:
    entries, next_cursor = await timeline_repository.list_held_entries(
        context.db, paginator, get_visible_list_ids(context)
    )
    issues = await issues_repository.load_issue_summaries(context.db, (entry.issue_id for entry in entries))
    visible_issue_ids = {issue.id for issue in issues.values() if can_see_issue(context, issue)}
    visible_entries = [entry for entry in entries if entry.issue_id in visible_issue_ids]
    return Page(items=await serialize_entries(context, visible_entries), next=next_cursor)


async def retry_delivery(
    context: RequestContext, trigger_id: str, agent_id: str, mode: DeliveryMode
) -> ActionResult[Delivery]:
    return await _request_action(context, trigger_id, agent_id.lower(), "retry", mode)


async def resume_delivery(context: RequestContext, trigger_id: str, agent_id: str) -> ActionResult[Delivery]:
    return await _request_action(context, trigger_id, agent_id.lower(), "resume", "after")


async def drop_delivery(context: RequestContext, trigger_id: str, agent_id: str) -> ActionResult[Delivery]:
    return await _request_action(context, trigger_id, agent_id.lower(), "drop", "after")


async def _request_action(
    context: RequestContext, trigger_id: str, agent_id: str, action: DeliveryAction, mode: DeliveryMode
) -> ActionResult[Delivery]:
    issue, entry = await get_visible_entry(context, trigger_id, "trigger")
    delivery = entry.deliveries.get(agent_id)
    if delivery is None:
        raise build_not_found_error("delivery of it to the agent", agent_id)
    _require_permission(context, delivery, action)
    is_replayed = True

    async def stage_action(uow: UnitOfWork) -> None:
        nonlocal is_replayed
        write = await open_visible_issue(context, uow, issue.id)
        await reload_entry(write, entry)
        _require_valid_state(delivery, action, mode)
        # Only a member's comment can steer or restart a run.
        is_member_comment = entry.type == "comment" and entry.author.type == "member"
        trigger = DeliveryActionRequested(
            **write.allocate_trigger_fields(),
            trigger_id=entry.id,
            agent_id=agent_id,
            action=action,
            choice=mode if is_member_comment else "after",
        )
        write.publish_trigger(trigger)
        is_replayed = False

    await context.write(None, stage_action)
    result = await poll_projection(
        lambda: get_visible_entry(context, trigger_id, "trigger"),
        lambda current: is_replayed or current.entry.deliveries[agent_id].version > delivery.version,
    )
    deliveries = (await serialize_entry(context, result.value.entry)).deliveries
    current_delivery = next(candidate for candidate in deliveries if candidate.agent_id == agent_id)
    return ActionResult(value=current_delivery, is_applied=result.is_applied)


def _require_permission(context: RequestContext, delivery: DeliveryFacts, action: DeliveryAction) -> None:
    is_actor = context.member.id in delivery.actor_ids
    if action == "drop":
        can_run = delivery.agent_id in context.directory.agents and context.can_run_agent(delivery.agent_id)
        if not (is_actor or context.member.is_admin or can_run):
            raise build_not_allowed_error(
                "Only those who asked, those who may run the agent, and admins may drop it."
            )
        return
    if action == "retry" and not is_actor:
        raise build_not_allowed_error("Only its author may send it again.")
    context.require_can_run_agent(delivery.agent_id, delivery.actor_ids)


def _require_valid_state(delivery: DeliveryFacts, action: DeliveryAction, mode: DeliveryMode) -> None:
    match get_delivery_action_refusal(delivery, action, mode):
        case "not_retryable":
            cause = f", as {REASON_DESCRIPTIONS[delivery.reason]}" if delivery.reason else ""
            raise ProblemError(
                409, "not_retryable", f"The delivery is {delivery.state}{cause}, and cannot be sent again."
            )
        case "is_run_retry":
            raise ProblemError(409, "not_retryable", "This was a retry of a run. Retry the run again.")
        case "not_held":
            raise ProblemError(409, "not_held", f"The delivery is {delivery.state}, not held.")
        case "held_by_budget":
            detail = (
                "The delivery resumes automatically at midnight UTC, or once the agent's budget is raised."
            )
            raise ProblemError(409, "budget", detail)
