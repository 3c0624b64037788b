"""A MongoDB replica set on loopback that requires a password from the stack's data directory."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pymongo import MongoClient
from pymongo.database import Database
from pymongo.errors import ConnectionFailure, NotPrimaryError, OperationFailure

from callup_local.data_directory import HOST, DataDirectory
from callup_local.errors import StackError
from callup_local.processes import ChildProcess, run_concurrently
from callup_runtime.files import write_private_file

_REPLICA_SET_NAME = _USER = "callup"
_AUTHENTICATION_FAILED_CODE = 18
_STILL_LOADING_CODES = (94, 109)  # NotYetInitialized, ConfigurationInProgress
_PARAMETERS = {
    # Otherwise any local user could create the first account. Set-up authenticates with the key file.
    "enableLocalhostAuthBypass": "false",
    "diagnosticDataCollectionEnabled": "false",
    # Callup reads no old snapshots, and keeping five minutes of them costs cache and writes.
    "minSnapshotHistoryWindowInSeconds": "5",
    "shutdownTimeoutMillisForSignaledShutdown": "0",
}
# By default, four threads spin to write out pages that are about to change again.
_EVICTION_CONFIG = (
    "eviction=(threads_min=1,threads_max=1),eviction_dirty_target=25,eviction_dirty_trigger=45,"
    "eviction_updates_target=20,eviction_updates_trigger=40"
)

type AdminDatabase = Database[dict[str, Any]]


class ReplicaSet:
    def __init__(self, data_directory: DataDirectory, mongod: Path, size: int = 1) -> None:
        self._key, self._password = (
            data_directory.ensure_secret("mongo-key"),
            data_directory.ensure_secret("mongo"),
        )
        self._data_directory = data_directory
        names = [f"mongo-{number}" for number in range(1, size + 1)]
        self.ports = [data_directory.allocate_port(name) for name in names]
        self.nodes = [self._create_node(mongod, name) for name in names]
        self._hosts = [f"{HOST}:{port}" for port in self.ports]

    @property
    def env(self) -> dict[str, str]:
        address = f"{_USER}:{self._password}@{','.join(self._hosts)}"
        return {"CALLUP_MONGO_URL": f"mongodb://{address}/?replicaSet={_REPLICA_SET_NAME}&authSource=admin"}

    async def start(self) -> None:
        """Start the nodes, and wait until a primary accepts writes."""
        await run_concurrently(node.start() for node in self.nodes)
        await self.nodes[0].wait_until(partial(self._run_check, self.ports[0], self._configure_replica_set))
        await self.nodes[0].wait_until(self._ensure_user)

    async def find_primary(self) -> ChildProcess | None:
        for node, port in zip(self.nodes, self.ports, strict=True):
            if node.is_running and await self._run_check(port, _is_primary):
                return node
        return None

    def _create_node(self, mongod: Path, name: str) -> ChildProcess:
        node_directory, port = (
            self._data_directory.ensure_subdirectory(name),
            self._data_directory.allocate_port(name),
        )
        (node_directory / "data").mkdir(mode=0o700, exist_ok=True)
        write_private_file(node_directory / "key", self._key)
        command: list[str | Path] = [
            mongod,
            *("--replSet", _REPLICA_SET_NAME, "--keyFile", "key", "--dbpath", "data"),
            *("--bind_ip", HOST, "--port", str(port), "--nounixsocket"),
            *("--wiredTigerCacheSizeGB", "1", "--oplogSize", "512", "--quiet", "--slowms", "2000"),
            *("--wiredTigerEngineConfigString", _EVICTION_CONFIG),
            *(f"--setParameter={key}={value}" for key, value in _PARAMETERS.items()),
        ]
        return ChildProcess(
            name,
            command,
            self._data_directory,
            cwd=node_directory,
            probe=partial(self._run_check, port, _ping_server),
        )

    async def _run_check(self, port: int, check: Callable[[AdminDatabase], bool]) -> bool:
        # The async client leaks a socket if it is closed while its monitor connects.
        return await asyncio.to_thread(self._run_check_blocking, port, check)

    def _run_check_blocking(self, port: int, check: Callable[[AdminDatabase], bool]) -> bool:
        """Authenticate as a node, on a new client: one from before an election may lack sessions."""
        client: MongoClient[dict[str, Any]] = MongoClient(
            HOST,
            port,
            username="__system",
            password=self._key,
            authSource="local",
            authMechanism="SCRAM-SHA-256",
            directConnection=True,
            serverSelectionTimeoutMS=500,
            socketTimeoutMS=30_000,
            serverMonitoringMode="poll",
        )
        try:
            with client:
                return check(client.admin)
        except ConnectionFailure, NotPrimaryError:
            return False
        except OperationFailure as error:
            if error.code == _AUTHENTICATION_FAILED_CODE:
                raise StackError(f"Another MongoDB has taken port {port}. Start again.") from error
            raise

    def _configure_replica_set(self, admin: AdminDatabase) -> bool:
        members = [{"_id": number, "host": host} for number, host in enumerate(self._hosts)]
        stored_config = admin.client.local.system.replset.find_one()
        if stored_config is None:
            admin.command("replSetInitiate", {"_id": _REPLICA_SET_NAME, "members": members})
        elif [member["host"] for member in stored_config["members"]] != self._hosts:
            # A stored port was in use and was replaced, and the configuration lists members by address.
            try:
                admin.command("replSetReconfig", {**stored_config, "members": members}, force=True)
            except OperationFailure as error:
                if error.code not in _STILL_LOADING_CODES:
                    raise
                return False
        return True

    async def _ensure_user(self) -> bool:
        return any(await asyncio.gather(*(self._run_check(port, self._upsert_user) for port in self.ports)))

    def _upsert_user(self, admin: AdminDatabase) -> bool:
        if not _is_primary(admin):
            return False
        existing_users = admin.command("usersInfo", _USER)["users"]
        admin.command(
            "updateUser" if existing_users else "createUser",
            _USER,
            pwd=self._password,
            roles=["root"],
            mechanisms=["SCRAM-SHA-256"],
            writeConcern={"w": "majority"},
        )
        return True


def _ping_server(admin: AdminDatabase) -> bool:
    return bool(admin.command("ping")["ok"])


def _is_primary(admin: AdminDatabase) -> bool:
    return bool(admin.command("hello")["isWritablePrimary"])
