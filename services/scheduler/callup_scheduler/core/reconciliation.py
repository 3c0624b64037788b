"""Revalidates runs after a directory change, an exhausted budget, or an expired delay."""

from callup_contracts import frames
from callup_contracts.messaging.tasks import CloseConnection
from callup_contracts.states import EXECUTING_STATES
from callup_scheduler.core import budgets, queued_runs, rejections, steering, termination
from callup_scheduler.core.models import Run
from callup_scheduler.core.queue import MAX_RANK, RunQueue
from callup_scheduler.core.reads import Operation, PageRequest, ReadRequest

_PAGE_SIZE = 300


def reconcile_queue(queue: RunQueue) -> Operation[None]:
    """Revalidate the runs that hold a slot now, and schedule the revalidation of the queued runs."""
    directory = yield from queue.load_directory()
    yield from revalidate_slots(queue)
    queue.state.to_review, queue.state.reviewed_rank = list(queue.state.waiting), ""
    if any(budgets.is_exhausted(queue, directory, agent_id) for agent_id in queue.state.spent):
        queue.mark_presence_changed()
    if queue.state.id not in directory.runtimes and queue.state.online:
        queue.send_message(
            CloseConnection(code=frames.CLOSE_REVOKED, reason="This runtime has been removed.")
        )


def revalidate_slots(queue: RunQueue) -> Operation[None]:
    for run in list(queue.slots.values()):
        yield from _revalidate_slot(queue, run)


def enforce_budget(queue: RunQueue, agent_id: str) -> Operation[None]:
    if budgets.is_exhausted(queue, (yield from queue.load_directory()), agent_id):
        yield from reconcile_queue(queue)


def revalidate_next_page(queue: RunQueue) -> Operation[None]:
    """Revalidate about `_PAGE_SIZE` queued runs. Deferring the rest is safe: dispatch revalidates too."""
    state, remaining_count = queue.state, _PAGE_SIZE
    while state.to_review and remaining_count > 0 and not queue.changes.is_full:
        agent_id, after_rank, last_rank = state.to_review[-1], state.reviewed_rank, MAX_RANK
        if not queue.is_fully_cached(agent_id):
            request = PageRequest(
                agent_id=agent_id, after_rank=after_rank, limit=_PAGE_SIZE, ready_only=False
            )
            result = yield from queue.load_missing(ReadRequest(pages=[request]))
            if len(page := result.pages[agent_id]) == _PAGE_SIZE:
                last_rank = page[-1].rank
        runs = [
            run for run in queue.agent_queues[agent_id].runs.values() if after_rank < run.rank <= last_rank
        ]
        yield from _revalidate_queued_runs(queue, runs)
        remaining_count -= len(runs) + 1
        if last_rank == MAX_RANK:
            state.reviewed_rank = ""
            state.to_review.pop()
        else:
            state.reviewed_rank = last_rank


def process_due_runs(queue: RunQueue) -> Operation[None]:
    """End the backoffs and holds that have expired, and schedule a wakeup for the next."""
    page = (yield from queue.load_missing(ReadRequest(delayed_run_limit=_PAGE_SIZE))).delayed_runs
    queue.state.wake_at = (page[-1].due_at or queue.now) if len(page) == _PAGE_SIZE else None
    delayed_runs = [
        run for agent_queue in queue.agent_queues.values() for run in agent_queue.runs.values() if run.due_at
    ]
    due_runs = [run for run in delayed_runs if run.due_at and run.due_at <= queue.now]
    yield from _revalidate_queued_runs(queue, due_runs)
    for run in due_runs:
        if run.retry_at and run.retry_at <= queue.now:
            run.retry_at, run.reset_stated = None, False
            queue.mark_run_dirty(run)
    for run in delayed_runs:
        if run.due_at:
            queue.schedule_wakeup(run.due_at)


def _revalidate_queued_runs(queue: RunQueue, runs: list[Run]) -> Operation[None]:
    """The deliveries of all `runs` that will change are prefetched with one read."""
    directory = yield from queue.load_directory()
    changing_run_ids = [
        run.id
        for run in runs
        if rejections.check_eligibility(queue, directory, run.agent_id, run.binding, run.actor_ids)
        or run.held != budgets.is_exhausted(queue, directory, run.agent_id)
    ]
    yield from queue.load_missing(ReadRequest(group_keys=changing_run_ids))
    for run in runs:
        yield from queued_runs.revalidate_run(queue, run)


def _revalidate_slot(queue: RunQueue, run: Run) -> Operation[None]:
    """A loss of Access rejects unsent steers. It does not stop a run that was already dispatched."""
    directory = yield from queue.load_directory()
    if rejection := rejections.check_binding(queue, directory, run.agent_id, run.binding):
        yield from termination.stop_run(queue, run, rejection)
        if directory.agents[run.agent_id].binding != run.binding.number:
            termination.release_slot(queue, run)
    elif run.state in EXECUTING_STATES and budgets.is_exhausted(queue, directory, run.agent_id):
        yield from termination.interrupt_run(queue, run, "budget")
    elif run.state in EXECUTING_STATES:
        for delivery in (yield from steering.load_unread_steers(queue, run)):
            if delivery.steer_sent:
                continue
            if rejection := rejections.check_delivery(queue, directory, run, delivery):
                steering.finish_steer(queue, run, delivery, rejection.state, rejection.reason)
