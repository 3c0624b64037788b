"""Assigns queued runs to a connected runtime's free slots, and sends their tasks."""

import heapq
from collections import Counter
from datetime import timedelta
from operator import attrgetter

from callup_contracts import limits, policy
from callup_contracts.frames import TaskComment, TaskTrigger
from callup_contracts.messaging.tasks import TaskDispatch
from callup_scheduler.core import queued_runs, steering, termination
from callup_scheduler.core.models import Delivery, Run
from callup_scheduler.core.queue import MAX_RANK, RunQueue
from callup_scheduler.core.reads import Operation, PageRequest, ReadRequest

_COMMENT_OVERHEAD_BYTES = 300
_MAX_LISTED_TRIGGERS = 20


def fill_slots(queue: RunQueue) -> Operation[None]:
    """Dispatch the ready runs in rank order, until the runtime is at capacity."""
    blocked_run_ids: set[str] = set()
    while queue.state.online and queue.state.waiting and len(queue.slots) < queue.state.capacity:
        if queue.changes.is_full:
            queue.schedule_wakeup(queue.now)
            return
        runs = yield from _select_next_runs(queue, blocked_run_ids)
        if not runs:
            return
        # After a rebinding, the pair's previous run may still hold a slot on the previous runtime.
        rebound_pairs = [run.pair for run in runs if run.binding.number]
        result = yield from queue.load_missing(
            ReadRequest(group_keys=[run.id for run in runs], slot_pairs=rebound_pairs)
        )
        blocked_pairs = {run.pair for run in result.slot_runs if run.runtime_id != queue.state.id}
        for run in runs:
            if run.pair in blocked_pairs:
                blocked_run_ids.add(run.id)
                queue.schedule_wakeup(queue.now + timedelta(seconds=1))
            else:
                yield from _dispatch_run(queue, run)


def resend_task(queue: RunQueue, run: Run) -> Operation[None]:
    """Resend a task that the runtime never received, with the same checks as for the first dispatch."""
    if inputs := (yield from queued_runs.revalidate_deliveries(queue, run)):
        # After a rebinding, the previous runtime's queue applies edits. The write detects a stale copy.
        for delivery in inputs:
            queue.mark_delivery_dirty(delivery)
        yield from _send_task(queue, run, inputs)
        yield from steering.resend_unread_steers(queue, run)
    else:
        yield from termination.finish_run(queue, run, "cancelled", "dropped")


def _select_next_runs(queue: RunQueue, blocked_run_ids: set[str]) -> Operation[list[Run]]:
    directory = yield from queue.load_directory()
    free_slot_count = queue.state.capacity - len(queue.slots)
    used_slot_counts = Counter(run.agent_id for run in queue.slots.values())
    agent_limits = {
        agent_id: min(free_slot_count, count)
        for agent_id in queue.state.waiting
        if (count := policy.count_free_agent_slots(directory.agents[agent_id], used_slot_counts[agent_id]))
    }
    while True:
        candidates: list[Run] = []
        pages = []
        for agent_id, limit in agent_limits.items():
            ready_runs = _list_ready_runs(queue, agent_id, limit, blocked_run_ids)
            candidates += ready_runs
            loaded_rank = queue.agent_queues[agent_id].loaded_rank
            if len(ready_runs) < limit and loaded_rank != MAX_RANK:
                pages.append(
                    PageRequest(
                        agent_id=agent_id, after_rank=loaded_rank, limit=queue.page_size, ready_only=True
                    )
                )
        if not pages:
            return heapq.nsmallest(free_slot_count, candidates, key=attrgetter("rank"))
        result = yield from queue.load_missing(ReadRequest(pages=pages))
        for page in pages:
            runs = result.pages[page.agent_id]
            queue.agent_queues[page.agent_id].loaded_rank = (
                runs[-1].rank if len(runs) == page.limit else MAX_RANK
            )


def _list_ready_runs(queue: RunQueue, agent_id: str, limit: int, blocked_run_ids: set[str]) -> list[Run]:
    """Return up to `limit` cached runs that can be dispatched, and that no uncached run outranks."""
    agent_queue = queue.agent_queues[agent_id]
    if queue.is_fully_cached(agent_id):
        agent_queue.loaded_rank = MAX_RANK
    ready_runs: list[Run] = []
    for run in sorted(agent_queue.runs.values(), key=attrgetter("rank")):
        if run.rank > agent_queue.loaded_rank or len(ready_runs) == limit:
            break
        if run.due_at is None and run.pair not in queue.slots and run.id not in blocked_run_ids:
            ready_runs.append(run)
    return ready_runs


def _dispatch_run(queue: RunQueue, run: Run) -> Operation[None]:
    yield from queued_runs.revalidate_run(queue, run)
    if run.state != "queued" or run.held:
        return
    if inputs := (yield from queued_runs.revalidate_deliveries(queue, run)):
        queue.set_run_state(run, "dispatched")
        run.holds_slot = True
        queue.slots[run.pair] = run
        yield from _send_task(queue, run, inputs)


def _send_task(queue: RunQueue, run: Run, inputs: list[Delivery]) -> Operation[None]:
    comments = [delivery for delivery in inputs if delivery.origin.kind in ("comment", "report")]
    _set_derived_fields(run, inputs, comments)
    run.handovers += 1
    queue.mark_run_dirty(run)
    inlined_comments = _select_inlined_comments(comments)
    yield from queue.load_bodies(inlined_comments)
    queue.send_message(
        TaskDispatch(
            revision=(yield from queue.load_directory()).revision,
            run_id=run.id,
            issue_id=run.issue_id,
            agent_id=run.agent_id,
            trace_id=run.trace_id,
            attempt=run.attempt,
            squad_id=run.squad_id,
            comments=[_build_task_comment(delivery) for delivery in inlined_comments],
            orders=[delivery.origin.order for delivery in comments[: len(inlined_comments) + 1]],
            triggers=_build_task_triggers(inputs),
            asked_at=run.asked_at if run.handovers == run.attempt == 1 else None,
        )
    )


def _set_derived_fields(run: Run, inputs: list[Delivery], comments: list[Delivery]) -> None:
    """Set the fields of `run` that depend on its final `inputs`."""
    origins = [delivery.origin for delivery in inputs]
    hops = [origin.hop for origin in origins]
    run.hop = max(hops) if all(hops) else 0
    run.squad_id = next((origin.squad_id for origin in reversed(origins) if origin.squad_id), None)
    run.last_comment_id = comments[-1].trigger_id if comments else None
    # A reply or a failure report is a response to the run's agent, so its author is not a requester.
    requester_ids = (
        delivery.origin.author.id
        for delivery in inputs
        if delivery.origin.author.type == "agent"
        and delivery.origin.kind != "report"
        and delivery.source != "reply"
    )
    run.asker_ids = list(dict.fromkeys(requester_ids))[: limits.MAX_MENTIONS]


def _select_inlined_comments(comments: list[Delivery]) -> list[Delivery]:
    """Return the longest prefix of `comments` that fits in `MAX_INLINE_BYTES`."""
    total_bytes = 0
    for index, delivery in enumerate(comments):
        total_bytes += delivery.size + _COMMENT_OVERHEAD_BYTES * (1 + len(delivery.origin.attachments))
        if total_bytes > limits.MAX_INLINE_BYTES:
            return comments[:index]
    return comments


def _build_task_triggers(inputs: list[Delivery]) -> list[TaskTrigger]:
    triggers = {
        TaskTrigger(kind=delivery.origin.kind, author=delivery.origin.author)
        for delivery in inputs
        if delivery.origin.kind in ("assignment", "retry")
    }
    return sorted(triggers, key=attrgetter("kind", "author.name"))[:_MAX_LISTED_TRIGGERS]


def _build_task_comment(delivery: Delivery) -> TaskComment:
    origin = delivery.origin
    return TaskComment(
        id=delivery.trigger_id,
        body=delivery.body or "",
        author=origin.author,
        parent_id=origin.parent_id,
        attachments=origin.attachments,
        overrides=delivery.overrides,
    )
