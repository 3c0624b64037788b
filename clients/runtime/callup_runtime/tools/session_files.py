"""A pair's session files: those in its private tool homes, and those recorded in the owner's home."""

import asyncio
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from callup_runtime.errors import DaemonError
from callup_runtime.paths import RuntimePaths
from callup_runtime.process.environment import select_variables
from callup_runtime.process.tool_process import run_command
from callup_runtime.tools.homes import OwnerPaths, get_pair_home
from callup_runtime.tools.withholding import restore_files

OPENCODE_DATABASE = "opencode.db"
_CLAUDE_PROJECT_NAME_LENGTH = 200


async def delete_session_files(paths: RuntimePaths, directory: Path) -> None:
    """Delete what every tool has recorded about the runs in the working directory `directory`.

    No tool may be running there. Idempotent. Raises `OSError` or `CannotRun` if the caller must retry.
    """
    home, owner = get_pair_home(paths, directory), OwnerPaths(os.environ)
    await restore_files(directory, home)
    await asyncio.to_thread(_delete_opencode_output, owner, home / "opencode" / OPENCODE_DATABASE, directory)
    for thread_id in await asyncio.to_thread(_find_codex_threads, owner, directory):
        await _run_tool("codex", "delete", "--force", thread_id)
    if session_ids := await asyncio.to_thread(_find_opencode_sessions, owner, directory):
        await asyncio.to_thread(_delete_opencode_output, owner, owner.opencode_database, directory)
        for session_id in session_ids:
            await _run_tool("opencode", "session", "delete", "--pure", session_id)
    await asyncio.to_thread(_delete_directories, owner, home, directory)


def import_claude_session(owner: OwnerPaths, home: Path, session_id: str) -> None:
    """Copy a session from the owner's home, unless the private `home` has it."""
    pattern = f"projects/*/{session_id}*"
    if not any(home.glob(pattern)):
        for source in owner.claude.glob(pattern):
            source.copy(_create_parent(home / source.relative_to(owner.claude)))


def import_codex_session(owner: OwnerPaths, home: Path, session_id: str) -> None:
    """Copy a session from the owner's home, unless the private `home` has it."""
    pattern = f"sessions/*/*/*/rollout-*-{session_id}.jsonl*"
    if not any(home.glob(pattern)):
        for source in owner.codex.glob(pattern):
            source.copy(_create_parent(home / source.relative_to(owner.codex)))


def import_gemini_sessions(owner: OwnerPaths, home: Path, directory: Path) -> None:
    """Copy the sessions of `directory` from the owner's home, unless the private `home` has any."""
    if not (home / "tmp").exists():
        for source in _find_gemini_projects(owner, "tmp", directory):
            source.copy(_create_parent(home / "tmp" / source.name))


def can_resume_after_move(paths: RuntimePaths, directory: Path, tool: str, session_id: str) -> bool:
    """An OpenCode session in the owner's database is never rewritten, so it keeps the old directory."""
    if tool != "opencode":
        return True
    return has_opencode_session(get_pair_home(paths, directory) / tool / OPENCODE_DATABASE, session_id)


def has_opencode_session(database: Path, session_id: str) -> bool:
    return bool(query_column(database, "SELECT id FROM session WHERE id = ?", session_id))


def relocate_codex_sessions(home: Path) -> None:
    """Codex indexes session files by absolute path. It rebuilds a missing index from those files."""
    for database in home.glob("state_*.sqlite"):
        paths = query_column(database, "SELECT rollout_path FROM threads")
        if not all(Path(path).is_relative_to(home) for path in paths):
            for file in home.glob(f"{database.name}*"):
                file.unlink(missing_ok=True)


def relocate_opencode_sessions(home: Path, directory: Path) -> None:
    """OpenCode stores each session's absolute working directory, which changes when `CALLUP_HOME` moves."""
    database = home / OPENCODE_DATABASE
    if query_column(database, "SELECT id FROM session WHERE directory != ?", str(directory)):
        with closing(sqlite3.connect(database)) as connection, connection:
            connection.execute("UPDATE session SET directory = ?", (str(directory),))


def relocate_gemini_sessions(home: Path, directory: Path) -> None:
    """Gemini CLI finds sessions by absolute path, which changes when `CALLUP_HOME` moves."""
    for marker in home.glob("*/*/.project_root"):
        if marker.read_bytes().strip() != bytes(directory):
            (home / "projects.json").unlink(missing_ok=True)
            marker.write_bytes(bytes(directory))


def query_column(database: Path, query: str, *parameters: str) -> list[str]:
    """The first column of a read-only query. Empty if the database or the table does not exist."""
    if not database.is_file():
        return []
    try:
        with closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            return [row[0] for row in connection.execute(query, parameters)]
    except sqlite3.Error as error:
        if "no such table" in str(error):
            return []
        raise DaemonError(f"Cannot read {database}: {error}.") from None


def _create_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _delete_directories(owner: OwnerPaths, home: Path, directory: Path) -> None:
    for path in (
        *_find_claude_projects(owner, directory),
        *_find_gemini_projects(owner, "tmp", directory),
        *_find_gemini_projects(owner, "history", directory),
        home,
    ):
        with suppress(FileNotFoundError):
            shutil.rmtree(path)


def _find_claude_projects(owner: OwnerPaths, directory: Path) -> list[Path]:
    name = re.sub(r"[^A-Za-z0-9]", "-", str(directory))
    if len(name) <= _CLAUDE_PROJECT_NAME_LENGTH:
        return [owner.claude / "projects" / name]
    # A longer name is truncated and ends in a hash, so only the transcripts identify the directory.
    field = f'"cwd":{json.dumps(str(directory), ensure_ascii=False)}'.encode()
    transcripts = owner.claude.glob(f"projects/{name[:_CLAUDE_PROJECT_NAME_LENGTH]}-*/*.jsonl")
    return [transcript.parent for transcript in transcripts if field in transcript.read_bytes()]


def _find_gemini_projects(owner: OwnerPaths, parent_name: str, directory: Path) -> list[Path]:
    markers = (owner.gemini / parent_name).glob("*/.project_root")
    return [marker.parent for marker in markers if marker.read_bytes().strip() == bytes(directory)]


def _find_codex_threads(owner: OwnerPaths, directory: Path) -> list[str]:
    query = "SELECT id FROM threads WHERE cwd = ? ORDER BY id DESC"
    databases = Path(owner.environment.get("CODEX_SQLITE_HOME") or owner.codex).glob("state_*.sqlite")
    return [thread_id for path in databases for thread_id in query_column(path, query, str(directory))]


def _find_opencode_sessions(owner: OwnerPaths, directory: Path) -> list[str]:
    return query_column(owner.opencode_database, "SELECT id FROM session WHERE directory = ?", str(directory))


def _delete_opencode_output(owner: OwnerPaths, database: Path, directory: Path) -> None:
    """OpenCode stores long tool output in files beside its login, and only their paths in `database`."""
    query = (
        "SELECT json_extract(part.data, '$.state.metadata.outputPath') FROM part "
        "JOIN session ON session.id = part.session_id WHERE session.directory = ?"
    )
    for path in filter(None, query_column(database, query, str(directory))):
        (owner.opencode_data / "tool-output" / Path(path).name).unlink(missing_ok=True)


async def _run_tool(name: str, *arguments: str) -> None:
    """These sessions are rows in the owner's databases, so only the tool itself can delete them safely."""
    program = shutil.which(name)
    if program is None:
        raise DaemonError(f"Cannot delete session {arguments[-1]}: `{name}` is not on the PATH.")
    result = await run_command([program, *arguments], select_variables(os.environ, [f"{name.upper()}_*"]))
    if result.exit_status:
        raise DaemonError(
            f"`{name} {' '.join(arguments)}` exited with status {result.exit_status}: {result.output[-300:]}"
        )
