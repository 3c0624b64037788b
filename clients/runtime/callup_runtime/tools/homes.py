"""Where each tool keeps its state: in the owner's home directory, and in a private one for each pair."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from callup_runtime.paths import RuntimePaths


def get_homes_root(paths: RuntimePaths) -> Path:
    return paths.private_directory / "tool-homes"


def get_pair_home(paths: RuntimePaths, directory: Path) -> Path:
    """The parent of every tool's private home for the working directory `directory`.

    The key is a relative path: it survives both a move of `CALLUP_HOME` and a pair's adoption of a spare.
    """
    relative_path = os.path.relpath(directory, paths.work_directory)
    return get_homes_root(paths) / hashlib.sha256(os.fsencode(relative_path)).hexdigest()[:32]


@dataclass(frozen=True)
class OwnerPaths:
    """The locations that the tools use when the owner starts them with `environment`."""

    environment: Mapping[str, str]

    def _get_path(self, variable: str, default: Path) -> Path:
        return Path(self.environment.get(variable) or default)

    @property
    def home(self) -> Path:
        return self._get_path("HOME", Path.home())

    @property
    def xdg_config(self) -> Path:
        return self._get_path("XDG_CONFIG_HOME", self.home / ".config")

    @property
    def claude(self) -> Path:
        return self._get_path("CLAUDE_CONFIG_DIR", self.home / ".claude")

    @property
    def claude_state_file(self) -> Path:
        return self._get_path("CLAUDE_CONFIG_DIR", self.home) / ".claude.json"

    @property
    def codex(self) -> Path:
        return self._get_path("CODEX_HOME", self.home / ".codex")

    @property
    def gemini(self) -> Path:
        return self._get_path("GEMINI_CLI_HOME", self.home) / ".gemini"

    @property
    def opencode_data(self) -> Path:
        return self._get_path("XDG_DATA_HOME", self.home / ".local" / "share") / "opencode"

    @property
    def opencode_database(self) -> Path:
        return self.opencode_data / (self.environment.get("OPENCODE_DB") or "opencode.db")


def ensure_symlink(link: Path, target: Path) -> None:
    """Make `link` point at `target`, which need not exist, replacing any existing file or link."""
    if link.is_symlink() and link.readlink() == target:
        return
    link.unlink(missing_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(target)
