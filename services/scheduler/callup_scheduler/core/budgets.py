"""Token accounting for agents' daily budgets. A day starts at midnight UTC."""

from datetime import datetime, time, timedelta

from callup_contracts import policy
from callup_contracts.directory import Directory
from callup_contracts.runs import DailyTokenUsage
from callup_scheduler.core.queue import RunQueue


def record_usage(queue: RunQueue, agent_id: str, token_count: int) -> None:
    usage = queue.state.spent.get(agent_id)
    total = token_count + (usage.get_tokens_on(queue.now) if usage else 0)
    queue.state.spent[agent_id] = DailyTokenUsage(day=queue.now.date().isoformat(), tokens=total)


def is_exhausted(queue: RunQueue, directory: Directory, agent_id: str) -> bool:
    return policy.is_budget_exhausted(directory.agents[agent_id], queue.state.spent.get(agent_id), queue.now)


def get_next_reset_time(now: datetime) -> datetime:
    return datetime.combine(now.date() + timedelta(days=1), time(), now.tzinfo)
