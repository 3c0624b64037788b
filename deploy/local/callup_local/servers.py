"""A stack's MongoDB and Kafka. Each runs locally, unless a `CALLUP_*` variable names an external one."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Self

from callup_local import binaries
from callup_local.data_directory import DataDirectory
from callup_local.kafka import KafkaCluster
from callup_local.mongo import ReplicaSet
from callup_local.processes import ChildProcess, run_concurrently


class Servers:
    def __init__(self, data_directory: DataDirectory, variables: Mapping[str, str], size: int = 1) -> None:
        """Configure `size` nodes of each server that `variables` does not name.

        Blocks while it downloads their binaries, so do not call it from an event loop's thread.
        """
        self.mongo = (
            None
            if variables.get("CALLUP_MONGO_URL")
            else ReplicaSet(data_directory, binaries.ensure_mongod(), size)
        )
        self.kafka = (
            None
            if variables.get("CALLUP_KAFKA_SERVERS")
            else KafkaCluster(data_directory, binaries.ensure_java(), binaries.ensure_kafka_jars(), size)
        )
        self._local_servers = [server for server in (self.mongo, self.kafka) if server]
        self.env = {
            name: value
            for name, value in variables.items()
            if name.startswith(("CALLUP_MONGO_", "CALLUP_KAFKA_"))
        }
        """The `CALLUP_*` variables with which a service reaches both."""
        for server in self._local_servers:
            self.env |= server.env

    @property
    def children(self) -> list[ChildProcess]:
        return [node for server in self._local_servers for node in server.nodes]

    @asynccontextmanager
    async def run_processes(self) -> AsyncIterator[Self]:
        try:
            await run_concurrently(server.start() for server in self._local_servers)
            yield self
        finally:
            await run_concurrently(child.stop() for child in self.children)
