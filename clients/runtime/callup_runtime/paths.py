"""The layout of the runtime's directory."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from callup_runtime.errors import DaemonError
from callup_runtime.model_files import load_model
from callup_runtime.settings import Settings


class RuntimePaths:
    def __init__(self, home: Path) -> None:
        self.home = home.resolve()
        self.root = self.home / "runtime"
        self.settings_file = self.root / "settings.json"
        self.work_directory = self.root / "work"
        self.repositories_directory = self.root / "repositories"
        self.private_directory = self.root / "private"
        self.identity_file = self.private_directory / "identity.json"
        self.grants_file = self.private_directory / "grants.json"
        self.status_file = self.private_directory / "status.json"
        self.journal_file = self.private_directory / "journal.db"
        self.pairs_directory = self.private_directory / "pairs"
        self.scratch_directory = self.private_directory / "scratch"

    def create_directories(self) -> None:
        for path in (
            self.home,
            self.root,
            self.work_directory,
            self.repositories_directory,
            self.private_directory,
            self.pairs_directory,
        ):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def load_settings(self) -> Settings:
        return load_model(self.settings_file, Settings) or Settings()

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Ensure that only one daemon uses this directory. Does not block."""
        self.create_directories()
        with (self.private_directory / "lock").open("w") as lock_file:
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise DaemonError(
                    f"A runtime is already running from {self.home}. "
                    "Stop it first, or set CALLUP_HOME to another directory."
                ) from None
            yield
