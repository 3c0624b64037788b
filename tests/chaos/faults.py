"""Fault injection. Each fault returns a description of its target once that is running again."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from callup_comments.operator import open_operator
from callup_local.errors import StackError
from callup_local.processes import run_concurrently
from callup_local.service_modules import SERVICE_MODULES
from callup_ops.pipeline_admin import PipelineAdmin
from tests.support.waiting import wait_until

_PUBLIC_SERVICES = ("comments", "runtime-gateway")


class FaultInjector:
    def __init__(self, cluster, load, rng, outage_seconds=8):
        self._cluster, self._load, self._rng, self._outage_seconds = cluster, load, rng, outage_seconds
        self._servers, self._history = cluster.servers, load.history

    async def inject_fault(self, kind, *arguments):
        """Record the fault, and restart and record any process that exited unexpectedly."""
        entry = self._history.add_entry("fault", kind=kind)
        entry["target"] = await FAULTS[kind].inject(self, *arguments)
        entry["ended_at"] = self._history.elapsed_seconds
        for child in (*self._cluster.children.values(), *self._servers.children):
            if not child.is_running:
                self._history.add_entry("crashed", name=child.name, error=str(child.build_exit_error()))
                await _restart_process(child)
        return entry

    async def kill_service(self, name=None):
        return await self._stop_temporarily([self._choose_replica(name)], self._rng.choice((0, 0, 0, 1)))

    async def kill_with_unpublished_rows(self):
        """Kill a replica that has committed outbox rows which a frozen Kafka has not accepted."""
        brokers, child = self._servers.kafka.nodes, self._choose_replica("comments")
        for broker in brokers:
            broker.send_signal(signal.SIGSTOP)
        try:
            await self._load.wait_for_comments(30)
            await child.kill()
        finally:
            for broker in brokers:
                broker.send_signal(signal.SIGCONT)
        await _restart_process(child)
        return child.name

    async def republish_outbox_rows(self):
        """Deliver every record again. A kill does that too, but only for offsets of its last second."""
        async with open_operator(self._cluster.settings) as operator:
            await PipelineAdmin(operator.service).republish_outbox_rows(datetime.fromtimestamp(0, UTC))

    async def kill_service_until_failover(self):
        child = self._choose_replica()
        await child.kill()
        await self._load.probe_agents()
        await _restart_process(child)
        return child.name

    async def freeze_service(self):
        """The longest freeze outlasts the consumer session, so the replica resumes with stale partitions."""
        return await _freeze_process(self._choose_replica(), self._rng.choice((0.5, 1, 2, 4, 12)))

    async def kill_broker(self):
        broker = self._rng.choice(self._servers.kafka.nodes)
        return await self._stop_temporarily([broker], self._rng.choice((0, 4)))

    async def freeze_broker(self):
        return await _freeze_process(self._rng.choice(self._servers.kafka.nodes), self._rng.choice((1, 2, 7)))

    async def kill_primary(self):
        return await self._stop_temporarily([await self._wait_for_primary()], self._rng.choice((0, 4)))

    async def kill_database_node(self):
        return await self._stop_temporarily([self._rng.choice(self._servers.mongo.nodes)], 1)

    async def freeze_primary(self):
        return await _freeze_process(await self._wait_for_primary(), self._rng.choice((1, 2, 12)))

    async def kill_all_brokers(self):
        await self._stop_temporarily(self._servers.kafka.nodes, self._outage_seconds)
        return "killed"

    async def stop_all_brokers(self):
        """Unlike a kill, a graceful stop notifies clients that the partitions have no leader."""
        await self._stop_temporarily(self._servers.kafka.nodes, self._outage_seconds, graceful=True)
        return "stopped"

    async def kill_all_database_nodes(self):
        await self._stop_temporarily(self._servers.mongo.nodes, self._outage_seconds)
        await self._wait_for_primary()
        return "killed"

    async def restart_replicas(self, name=None):
        name = name or self._rng.choice([*SERVICE_MODULES])
        for child in self._cluster.replicas[name]:
            await self._stop_gracefully(child)
            await _restart_process(child)
            await asyncio.sleep(0.5)
        return name

    async def scale_down_and_up(self):
        child = self._choose_replica()
        await self._stop_gracefully(child)
        await self._load.probe_agents()
        await _restart_process(child)
        return child.name

    async def close_service_connections(self):
        child = self._choose_replica()
        child.send_signal(signal.SIGUSR1)
        return child.name

    async def close_client_connections(self):
        name = self._rng.choice(_PUBLIC_SERVICES)
        self._cluster.balancers[name].drop_connections()
        return name

    async def stall_client_connections(self):
        """Open connections transfer nothing for some seconds, and then all buffered data."""
        name = self._rng.choice(_PUBLIC_SERVICES)
        transports = [writer.transport for writer in self._cluster.balancers[name].writers]
        for transport in transports:
            transport.pause_reading()
        await asyncio.sleep(self._rng.choice((0.5, 2, 4)))
        for transport in transports:
            transport.resume_reading()
        return name

    async def skew_clock(self):
        child = self._choose_replica()
        child.send_signal(signal.SIGUSR2)
        await asyncio.sleep(1.5)
        child.send_signal(signal.SIGUSR2)
        return child.name

    def _choose_replica(self, name=None):
        return self._rng.choice(self._cluster.replicas[name or self._rng.choice([*SERVICE_MODULES])])

    async def _wait_for_primary(self):
        return await wait_until(self._servers.mongo.find_primary)

    async def _stop_gracefully(self, child):
        if status := await child.stop():
            self._history.add_entry("crashed", name=child.name, error=f"exit status {status} after SIGTERM")

    async def _stop_temporarily(self, children, seconds, *, graceful=False):
        await run_concurrently(child.stop() if graceful else child.kill() for child in children)
        await asyncio.sleep(seconds)
        await run_concurrently(_restart_process(child) for child in children)
        return children[0].name


async def _freeze_process(child, seconds):
    child.send_signal(signal.SIGSTOP)
    try:
        await asyncio.sleep(seconds)
    finally:
        child.send_signal(signal.SIGCONT)
    return f"{child.name} for {seconds} s"


@retry(
    retry=retry_if_exception_type(StackError), stop=stop_after_attempt(11), wait=wait_fixed(1), reraise=True
)
async def _restart_process(child):
    """Retries as a supervisor does, because a service that starts during a failover exits."""
    await child.start()


@dataclass(frozen=True)
class Fault:
    inject: Callable[..., Awaitable[str]]
    weight: float


FAULTS = {
    "kill_service": Fault(FaultInjector.kill_service, weight=12),
    "lose_service": Fault(FaultInjector.kill_service_until_failover, weight=1),
    "freeze_service": Fault(FaultInjector.freeze_service, weight=6),
    "rolling_restart": Fault(FaultInjector.restart_replicas, weight=2),
    "scale": Fault(FaultInjector.scale_down_and_up, weight=2),
    "cut_service": Fault(FaultInjector.close_service_connections, weight=12),
    "cut_clients": Fault(FaultInjector.close_client_connections, weight=5),
    "stall_clients": Fault(FaultInjector.stall_client_connections, weight=4),
    "skew_clock": Fault(FaultInjector.skew_clock, weight=6),
    "kill_broker": Fault(FaultInjector.kill_broker, weight=2),
    "freeze_broker": Fault(FaultInjector.freeze_broker, weight=2),
    "kill_unpublished": Fault(FaultInjector.kill_with_unpublished_rows, weight=1),
    "kill_primary": Fault(FaultInjector.kill_primary, weight=1),
    "kill_database": Fault(FaultInjector.kill_database_node, weight=1),
    "freeze_database": Fault(FaultInjector.freeze_primary, weight=2),
    "kafka_outage": Fault(FaultInjector.kill_all_brokers, weight=0.2),
    "kafka_shutdown": Fault(FaultInjector.stop_all_brokers, weight=0.2),
    "mongo_outage": Fault(FaultInjector.kill_all_database_nodes, weight=0.3),
}
"""By the kind that `--only` takes."""


def generate_fault_kinds(rng):
    """Every kind once in random order, and then a weighted random sequence."""
    kinds, weights = list(FAULTS), [fault.weight for fault in FAULTS.values()]
    yield from rng.sample(kinds, len(kinds))
    while True:
        yield from rng.choices(kinds, weights)
