"""A Kafka cluster on loopback that requires a password from the stack's data directory."""

import logging
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from aiokafka import AIOKafkaClient
from aiokafka.errors import KafkaError, for_code

from callup_chassis.settings import Settings
from callup_local.credentials import KafkaAccount
from callup_local.data_directory import HOST, DataDirectory
from callup_local.errors import StackError, format_cause
from callup_local.kafka_acls import build_reader_acls
from callup_local.processes import ChildProcess, run_concurrently
from callup_runtime.files import write_private_file

_MECHANISM = "SCRAM-SHA-512"
_SERVICES_USER, _NODE_USER = "callup-services", "node"
_READER_USER = "callup"
"""In format 1 the services shared this account, so existing copies of it get only the reader's rights too."""
_SECURITY_PACKAGE = "org.apache.kafka.common.security"
# A record of 8 MiB, with room for its key, headers and batch.
_MAX_BATCH_BYTES = 9 * 2**20

_JVM_OPTIONS = (
    *("-Xms256m", "-Xmx768m", "-Xmn96m", "-XX:+UseSerialGC", "-XX:+ExitOnOutOfMemoryError"),
    # The optimising compiler costs a small computer more CPU time than it saves.
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
)
BROKER_PROPERTIES = {
    "auto.create.topics.enable": "false",
    "message.max.bytes": _MAX_BATCH_BYTES,
    "replica.fetch.max.bytes": _MAX_BATCH_BYTES,
    # Only a closed segment is ever deleted, and only the open one is checked after a crash.
    "log.segment.bytes": 64 * 2**20,
    "offsets.topic.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.coordinator.append.linger.ms": 0,
    # A killed broker serves again only after its old session has expired.
    "broker.session.timeout.ms": 3000,
    "broker.heartbeat.interval.ms": 500,
    "metadata.max.idle.interval.ms": 0,
    "metric.reporters": "",
    "num.network.threads": 1,
    "num.io.threads": 4,
    "background.threads": 2,
    "group.coordinator.threads": 1,
    "log.cleaner.dedupe.buffer.size": 4 * 2**20,
}

# Early readiness probes are expected to fail. Without a handler, `logging` would print their errors.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


class KafkaCluster:
    """Each node is a broker and a controller. Syncing every record is configured for each topic."""

    def __init__(self, data_directory: DataDirectory, java: Path, jars: Path, size: int = 1) -> None:
        self._data_directory = data_directory
        self.reader = KafkaAccount(username=_READER_USER, password=data_directory.ensure_secret("kafka"))
        self._services_account = KafkaAccount(
            username=_SERVICES_USER, password=data_directory.ensure_secret("kafka-services")
        )
        self._java_command: list[str | Path] = [java, *_JVM_OPTIONS, "-cp", jars / "*"]
        node_ids = range(1, size + 1)
        self.ports = [data_directory.allocate_port(f"kafka-{node_id}") for node_id in node_ids]
        self.controller_ports = [
            data_directory.allocate_port(f"kafka-{node_id}-controller") for node_id in node_ids
        ]
        self.nodes = [self._create_node(node_id) for node_id in node_ids]

    @property
    def env(self) -> dict[str, str]:
        return {
            "CALLUP_KAFKA_SERVERS": ",".join(f"{HOST}:{port}" for port in self.ports),
            "CALLUP_KAFKA_USERNAME": self._services_account.username,
            "CALLUP_KAFKA_PASSWORD": self._services_account.password,
            "CALLUP_KAFKA_MECHANISM": _MECHANISM,
            "CALLUP_KAFKA_TLS": "false",
            "CALLUP_KAFKA_REPLICAS": str(len(self.ports)),
        }

    async def start(self) -> None:
        """Start the nodes, and wait until every broker is ready."""
        await run_concurrently(self._format_storage(node) for node in self.nodes)
        await run_concurrently(node.start() for node in self.nodes)
        if not await self._is_serving(1, self._services_account):
            await self._create_services_account()

    async def authorize_reader(self, settings: Settings) -> None:
        """Idempotent. `settings` has the prefix of the topics and consumer groups."""
        try:
            async with self._open_client(1, self._services_account, timeout_ms=60_000) as client:
                for request in build_reader_acls(self.reader.username, settings):
                    [(error_code, message)] = (await client.send(1, request)).creation_responses
                    if error_code:
                        raise for_code(error_code)(message)
        except (KafkaError, OSError) as error:
            raise StackError(
                f"Cannot create the ACLs of Kafka's reader account: {format_cause(error)}"
            ) from None

    def _create_node(self, node_id: int) -> ChildProcess:
        name = f"kafka-{node_id}"
        node_directory = self._data_directory.ensure_subdirectory(name)
        properties = {
            **BROKER_PROPERTIES,
            **self._build_cluster_properties(node_id),
            **self._build_security_properties(),
        }
        write_private_file(
            node_directory / "server.properties",
            "".join(f"{key}={value}\n" for key, value in properties.items()),
        )
        command = [*self._java_command, "kafka.Kafka", "server.properties"]
        return ChildProcess(
            name,
            command,
            self._data_directory,
            cwd=node_directory,
            probe=partial(self._is_serving, node_id, self.reader),
        )

    def _build_cluster_properties(self, node_id: int) -> dict[str, object]:
        size, listener = len(self.ports), f"BROKER://{HOST}:{self.ports[node_id - 1]}"
        voters = (f"{voter_id}@{HOST}:{port}" for voter_id, port in enumerate(self.controller_ports, 1))
        return {
            "process.roles": "broker,controller",
            "node.id": node_id,
            "log.dirs": "data",
            "listeners": f"{listener},CONTROLLER://{HOST}:{self.controller_ports[node_id - 1]}",
            "advertised.listeners": listener,
            "inter.broker.listener.name": "BROKER",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "default.replication.factor": size,
            "offsets.topic.replication.factor": size,
            "min.insync.replicas": size // 2 + 1,
        }

    def _build_security_properties(self) -> dict[str, object]:
        # Controllers hold the SCRAM accounts, so nodes cannot use one to find each other.
        node_login = self._build_node_login()
        return {
            "listener.security.protocol.map": "BROKER:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": f"{_MECHANISM},PLAIN",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            f"listener.name.broker.{_MECHANISM.lower()}.sasl.jaas.config": (
                f"{_SECURITY_PACKAGE}.scram.ScramLoginModule required;"
            ),
            "listener.name.broker.plain.sasl.jaas.config": node_login,
            "sasl.mechanism.controller.protocol": "PLAIN",
            "listener.name.controller.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.controller.plain.sasl.jaas.config": node_login,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:{_NODE_USER};User:{_SERVICES_USER}",
        }

    def _build_node_login(self) -> str:
        password = self._data_directory.ensure_secret("kafka-controller")
        return (
            f"{_SECURITY_PACKAGE}.plain.PlainLoginModule required "
            f'username="{_NODE_USER}" password="{password}" user_{_NODE_USER}="{password}";'
        )

    async def _format_storage(self, node: ChildProcess) -> None:
        node_directory = self._data_directory.ensure_subdirectory(node.name)
        if (node_directory / "data/meta.properties").exists():
            return
        # Any 22 characters of base64 are a cluster id.
        cluster = self._data_directory.ensure_secret("kafka-cluster")[:21] + "A"
        accounts = " ".join(
            f"--add-scram {_MECHANISM}=[name={account.username},password={account.password}]"
            for account in (self.reader, self._services_account)
        )
        await self._run_tool(
            node.name,
            node_directory,
            f"kafka.tools.StorageTool format --config server.properties --cluster-id {cluster} {accounts}",
        )

    async def _create_services_account(self) -> None:
        """For storage that was formatted without it. aiokafka has no request that creates an account."""
        node = self.nodes[0]
        node_directory = self._data_directory.ensure_subdirectory(node.name)
        write_private_file(
            node_directory / "admin.properties",
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
            f"sasl.jaas.config={self._build_node_login()}\n",
        )
        await self._run_tool(
            "kafka-config",
            node_directory,
            f"kafka.admin.ConfigCommand --bootstrap-server {HOST}:{self.ports[0]} "
            f"--command-config admin.properties --alter --entity-type users --entity-name {_SERVICES_USER} "
            f"--add-config {_MECHANISM}=[password={self._services_account.password}]",
        )
        (node_directory / "admin.properties").unlink()
        await node.wait_until(partial(self._is_serving, 1, self._services_account))

    async def _run_tool(self, name: str, working_directory: Path, arguments: str) -> None:
        # Java reads the arguments from a file, which keeps passwords out of `ps`.
        write_private_file(working_directory / "tool.args", f"{arguments}\n")
        # A tool may print an account's keys, which must not reach the log.
        await ChildProcess(
            name, [*self._java_command, "@tool.args"], self._data_directory, cwd=working_directory
        ).run(subprocess.DEVNULL)
        (working_directory / "tool.args").unlink()

    async def _is_serving(self, node_id: int, account: KafkaAccount) -> bool:
        try:
            async with self._open_client(node_id, account) as client:
                return client.cluster.broker_metadata(node_id) is not None
        except KafkaError, OSError:
            return False

    @asynccontextmanager
    async def _open_client(
        self, node_id: int, account: KafkaAccount, timeout_ms: int = 5000
    ) -> AsyncIterator[AIOKafkaClient]:
        client = AIOKafkaClient(
            bootstrap_servers=f"{HOST}:{self.ports[node_id - 1]}",
            security_protocol="SASL_PLAINTEXT",
            sasl_mechanism=_MECHANISM,
            sasl_plain_username=account.username,
            sasl_plain_password=account.password,
            request_timeout_ms=timeout_ms,
        )
        try:
            await client.bootstrap()
            yield client
        finally:
            await client.close()
