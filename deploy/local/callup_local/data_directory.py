"""A stack's data directory: its lock, its private subdirectories, and its stored ports and secrets."""

import fcntl
import os
import random
import secrets
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from callup_local.errors import StackError
from callup_runtime.files import write_private_file

HOST = "127.0.0.1"
# Below the ephemeral range, where an outgoing connection could take the port of a restarting child.
_PORTS = range(20000, 32768)


class _StackState(BaseModel):
    ports: dict[str, int] = {}
    secrets: dict[str, str] = {}


class DataDirectory:
    """Created by `lock_data_directory`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._state_file = path / "stack.json"
        self._allocated_ports: dict[str, int] = {}
        try:
            self._state = _StackState.model_validate_json(self._state_file.read_bytes())
        except FileNotFoundError:
            self._state = _StackState()
        except ValidationError:
            raise StackError(f"{self._state_file} is damaged. Restore it, or choose another --dir.") from None

    def ensure_subdirectory(self, name: str) -> Path:
        """Return a subdirectory with mode 0700."""
        path = self.path / name
        path.mkdir(mode=0o700, exist_ok=True)
        return path

    def ensure_secret(self, name: str) -> str:
        if name not in self._state.secrets:
            self.set_secret(name, secrets.token_hex(32))
        return self._state.secrets[name]

    def get_secret(self, name: str) -> str | None:
        return self._state.secrets.get(name)

    def set_secret(self, name: str, value: str) -> None:
        self._state.secrets[name] = value
        self._save_state()

    def allocate_port(self, name: str, *, default_port: int | None = None) -> int:
        """Return the stored port of `name` if it is free, or else another free port."""
        if name not in self._allocated_ports:
            port = self._state.ports.get(name, default_port)
            if port is None or port in self._allocated_ports.values() or _find_bind_error(port):
                port = find_free_port(excluded_ports=set(self._state.ports.values()))
            self.reserve_port(name, port)
        return self._allocated_ports[name]

    def reserve_port(self, name: str, port: int, option: str = "--port") -> None:
        if not 1 <= port <= 65535:
            raise StackError(f"There is no port {port}. Choose one from 1 to 65535 with {option}.")
        if (
            reason := "Callup uses it already"
            if port in self._allocated_ports.values()
            else _find_bind_error(port)
        ):
            raise StackError(f"Cannot listen on port {port}: {reason}. Choose another with {option}.")
        self._allocated_ports[name] = self._state.ports[name] = port
        self._save_state()

    def _save_state(self) -> None:
        write_private_file(self._state_file, self._state.model_dump_json(indent=2))


@contextmanager
def lock_data_directory(path: Path) -> Iterator[DataDirectory]:
    """Create the directory if needed, and hold an exclusive lock until the block or the process ends."""
    path = path.expanduser().absolute()
    try:
        path.mkdir(parents=True, exist_ok=True)
        # A non-empty directory keeps its mode. Each file that a stack creates in it is private.
        if not any(path.iterdir()):
            path.chmod(0o700)
        if path.stat().st_mode & stat.S_IWOTH:
            raise StackError(f"Every user may write to {path}. Choose a private directory with --dir.")
        lock = os.open(path / "stack.lock", os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise StackError(
            f"Cannot keep data in {path}: {error.strerror}. Choose another with --dir."
        ) from None
    try:
        if not try_lock(lock):
            raise StackError(f"Callup is already running in {path}. Stop it, or choose another with --dir.")
        yield DataDirectory(path)
    finally:
        os.close(lock)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def find_free_port(excluded_ports: set[int] | None = None) -> int:
    for port in random.SystemRandom().sample(_PORTS, 200):
        if port not in (excluded_ports or ()) and not _find_bind_error(port):
            return port
    raise StackError(
        f"No port from {_PORTS[0]} to {_PORTS[-1]} is free on {HOST}. Check that loopback is up."
    )


def _find_bind_error(port: int) -> str | None:
    with socket.socket() as probe_socket:
        probe_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe_socket.bind((HOST, port))
        except OSError as error:
            return error.strerror
    return None
