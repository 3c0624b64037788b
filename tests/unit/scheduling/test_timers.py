"""A timer that fails delays no other runtime."""

import asyncio
from types import SimpleNamespace

import pytest

from callup_chassis.errors import WriteConflictError
from callup_scheduler import timers
from callup_scheduler.repository import RuntimeKey


@pytest.mark.parametrize("error", [KeyError("bug"), WriteConflictError("conflict")])
async def test_failing_timer_backs_off_without_the_consumer_lock(monkeypatch, error):
    due_ids, attempts = ["failing", "healthy"], []
    kafka_consumer = SimpleNamespace(lock=asyncio.Lock(), owns_key=lambda _key: True)
    lock_states_during_sleep = []

    async def list_due_runtimes(_now):
        return [RuntimeKey(runtime_id, "workspace") for runtime_id in due_ids]

    async def process_and_commit(commands_by_runtime):
        runtime_ids = [key.runtime_id for key in commands_by_runtime]
        attempts.append(runtime_ids)
        if "failing" in runtime_ids:
            raise error
        due_ids.remove("healthy")

    async def record_sleep(_seconds):
        lock_states_during_sleep.append(kafka_consumer.lock.locked())
        if len(lock_states_during_sleep) == 5:
            raise asyncio.CancelledError

    poller = timers.TimerPoller(
        SimpleNamespace(list_due_runtimes=list_due_runtimes),
        SimpleNamespace(process_and_commit=process_and_commit),
        kafka_consumer,
    )
    monkeypatch.setattr(timers, "asyncio", SimpleNamespace(sleep=record_sleep))
    monkeypatch.setattr(timers, "_POLL_INTERVAL_SECONDS", 3600)

    with pytest.raises(asyncio.CancelledError):
        await poller.run_timer_loop()

    assert not any(lock_states_during_sleep)
    assert (due_ids, attempts.count(["failing"])) == (["failing"], 1)
