"""Tracks the live gateways, and the newest connection of each runtime.

A gateway holds one lease for all of its connections, timed only by MongoDB's clock. When a lease expires,
any other gateway revokes it and reports its runtimes as disconnected. A revoked lease is never renewed:
its gateway, if still running, closes its connections and acquires a new lease.
"""

import asyncio
import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress

from callup_chassis.errors import TransientError, WriteConflictError
from callup_chassis.kafka.client import Kafka
from callup_chassis.kafka.records import ProducerRecord
from callup_chassis.mongo.client import Mongo
from callup_chassis.mongo.queries import Document
from callup_chassis.observability.logs import log
from callup_chassis.serialization import encode_json, parse_document
from callup_contracts.ids import generate_id
from callup_contracts.messaging.commands import RuntimeDisconnected
from callup_gateway.models import GatewayLease, LatestConnection

LEASE_SECONDS = 20
"""Longer than a failover of Kafka or MongoDB."""
_RENEWAL_INTERVAL_SECONDS = 4
_RELEASE_TIMEOUT_SECONDS = 2
_EXPIRED_FILTER: Document = {"dead": False, "$expr": {"$lt": ["$until", "$$NOW"]}}
_EXPIRY_EXPRESSION: Document = {"$add": ["$$NOW", LEASE_SECONDS * 1000]}
_NEXT_EPOCH_EXPRESSION: Document = {"$max": [{"$add": [{"$ifNull": ["$epoch", 0]}, 1]}, {"$toLong": "$$NOW"}]}


class LeaseManager:
    def __init__(self, mongo: Mongo, kafka: Kafka, instance_id: str | None) -> None:
        self._leases = mongo.get_collection("runtime-gateway", "gateways")
        self._connections = mongo.get_collection("runtime-gateway", "connections")
        self._kafka = kafka
        self._instance_id = instance_id
        self._lease_id = ""
        self._partition_count = 1
        self.partition = 0
        """The partition of `tasks` that this gateway consumes."""

    async def acquire_lease(self, partition_count: int) -> None:
        """Take the lowest free slot index. Gateways may share a partition, at the cost of extra reads."""
        await self._connections.create_index({"gateway_id": 1})
        await self._leases.create_index({"seat": 1}, unique=True, partialFilterExpression={"dead": False})
        if self._instance_id:
            await self._revoke_leases({"instance_id": self._instance_id})
        await self._revoke_leases(_EXPIRED_FILTER)
        self._partition_count = partition_count
        self.partition = (await self._create_lease(itertools.count())).seat % partition_count

    async def allocate_epoch(self, workspace_id: str, runtime_id: str) -> int:
        """An epoch is at least the time in milliseconds, so epochs still increase after a restore."""
        fields = {"epoch": _NEXT_EPOCH_EXPRESSION, "gateway_id": self._lease_id, "workspace_id": workspace_id}
        document = await self._connections.upsert({"_id": runtime_id}, [{"$set": fields}])
        return parse_document(LatestConnection, document).epoch

    async def run_renewal_loop(self, on_lease_lost: Callable[[], None]) -> None:
        """Renew the lease, and reap expired ones. If it was revoked, replace it and call `on_lease_lost`."""
        while True:
            try:
                if not await self._renew_lease():
                    await self._create_lease(itertools.count(self.partition, self._partition_count))
                    on_lease_lost()
                await asyncio.wait_for(self._reap_expired_leases(), _RENEWAL_INTERVAL_SECONDS)
            except (TransientError, TimeoutError) as error:
                log.warning("lease renewal failed", cause=str(error))
            await asyncio.sleep(_RENEWAL_INTERVAL_SECONDS)

    async def release_lease(self) -> None:
        try:
            await asyncio.wait_for(self._revoke_leases({"_id": self._lease_id}), _RELEASE_TIMEOUT_SECONDS)
        except (TransientError, TimeoutError) as error:
            log.warning("lease release failed", cause=str(error))

    async def _create_lease(self, slot_indexes: Iterator[int]) -> GatewayLease:
        """Use a new lease id, so that the clean-up of the previous lease cannot match later connections."""
        lease_id = generate_id()
        while True:
            fields = {
                "until": _EXPIRY_EXPRESSION,
                "dead": False,
                "seat": next(slot_indexes),
                "instance_id": {"$literal": self._instance_id},
            }
            with suppress(WriteConflictError):
                document = await self._leases.upsert({"_id": lease_id}, [{"$set": fields}])
                self._lease_id = lease_id
                return parse_document(GatewayLease, document)

    async def _renew_lease(self) -> bool:
        query = {"_id": self._lease_id, "dead": False}
        return bool(await self._leases.update(query, [{"$set": {"until": _EXPIRY_EXPRESSION}}]))

    async def _revoke_leases(self, query: Document) -> None:
        await self._leases.update(query, {"$set": {"dead": True}})

    async def _reap_expired_leases(self) -> None:
        await self._revoke_leases(_EXPIRED_FILTER)
        for lease_document in await self._leases.find({"dead": True}):
            lease = parse_document(GatewayLease, lease_document)
            documents = await self._connections.find({"gateway_id": lease.id})
            await self._kafka.publish(
                [
                    _build_disconnect_record(parse_document(LatestConnection, document))
                    for document in documents
                ]
            )
            await self._leases.delete({"_id": lease.id})


def _build_disconnect_record(connection: LatestConnection) -> ProducerRecord:
    command = RuntimeDisconnected(
        workspace_id=connection.workspace_id, runtime_id=connection.id, epoch=connection.epoch, partition=0
    )
    return ProducerRecord("commands", connection.id, encode_json(command))
