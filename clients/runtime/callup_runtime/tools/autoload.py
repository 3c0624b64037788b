"""Finds the files in a working directory that would make a tool load something from outside it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from callup_runtime.config_files import parse_config

_IMPORT = re.compile(r"(?<![\w.])@((?:\\ |[^\s#])+)")
_FILE_SUBSTITUTION = re.compile(r"\{file:([^}]+)\}")
# A home directory, a variable, or a glob that can expand to an absolute path or to a parent directory.
_UNBOUNDED_PATH = re.compile(r"^[~$]|\$[{\w]|\{env:|[{,][/~]|[*?{\[].*\.\.")
_GLOB_CHARACTER = re.compile(r"[*?\[{]")


@dataclass(frozen=True, kw_only=True)
class AutoloadRules:
    """What one tool loads without a request from the model. Paths are relative to the working directory."""

    instruction_names: tuple[str, ...] = ()
    """File names that it loads from the working directory, and from subdirectories if `loads_nested`."""
    loads_nested: bool = False
    expands_imports: bool = False
    """Whether `@path` in an instruction file includes another file. The tool refuses one that is outside."""
    paths: tuple[str, ...] = ()
    """Other files, and directories from which it may load any file."""
    settings_files: tuple[str, ...] = ()
    path_keys: str = "(?!)"
    """Matches the dotted settings keys whose values are paths or globs in the working directory."""
    file_relative_keys: str = "(?!)"
    """The same, for paths that are relative to the settings file."""
    name_keys: str = "(?!)"
    """The same, for values that extend `instruction_names`."""
    boundary_keys: str = "(?!)"
    """Matches the keys that could extend the search for instructions to parent directories."""


@dataclass(frozen=True, kw_only=True)
class Escape:
    path: Path
    """Relative to the working directory."""
    reason: str


@dataclass
class ScanResult:
    escapes: list[Escape] = field(default_factory=list)
    """Files that the tool must not find."""
    outside_imports: list[Escape] = field(default_factory=list)
    """Instruction files with an import that the tool itself refuses."""


def scan_directory(directory: Path, rules: AutoloadRules) -> ScanResult:
    """Blocks on file I/O. It reads no file outside `directory`."""
    return _Scanner(directory.resolve(), rules).scan()


@dataclass(frozen=True)
class _LoadedPath:
    """A file or directory that the tool may load."""

    path: Path
    holds_instructions: bool


class _Scanner:
    def __init__(self, root: Path, rules: AutoloadRules) -> None:
        self._root, self._rules = root, rules
        self._names = set(rules.instruction_names)
        self._pending: list[_LoadedPath] = []
        self._visited: set[_LoadedPath] = set()
        self._escapes: dict[Path, str] = {}
        self._outside_imports: dict[Escape, None] = {}

    def scan(self) -> ScanResult:
        for name in self._rules.settings_files:
            self._check_settings(self._root / name)
        self._pending += [
            _LoadedPath(self._root / name, holds_instructions=False) for name in self._rules.paths
        ]
        self._pending += [_LoadedPath(self._root / name, holds_instructions=True) for name in self._names]
        if self._rules.loads_nested:
            self._pending += [
                _LoadedPath(path, holds_instructions=True) for path in self._find_nested_instructions()
            ]
        while self._pending:
            if (item := self._pending.pop()) not in self._visited:
                self._visited.add(item)
                self._visit_path(item.path, item.holds_instructions)
        escapes = [
            Escape(path=path.relative_to(self._root), reason=reason)
            for path, reason in sorted(self._escapes.items())
        ]
        return ScanResult(escapes=escapes, outside_imports=list(self._outside_imports))

    def _is_inside(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self._root)

    def _resolve_path(self, path: Path) -> Path | None:
        """The real path, or None if it is outside. Records the symlink, if any, through which it leaves."""
        current = Path(path.anchor)
        for part in path.parts[1:]:
            child = current / part
            is_link_inside = current.is_relative_to(self._root) and os.path.islink(child)  # noqa: PTH114
            if is_link_inside and not self._is_inside(child):
                self._escapes[child] = "it is a symlink that leads outside the working directory"
                return None
            current = Path(os.path.realpath(child))
        return current if current.is_relative_to(self._root) else None

    def _visit_path(self, path: Path, holds_instructions: bool) -> None:
        real_path = self._resolve_path(path)
        if real_path is None:
            return
        with suppress(OSError):
            if real_path.is_dir() and not holds_instructions:
                self._pending += [
                    _LoadedPath(child, holds_instructions=False) for child in real_path.iterdir()
                ]
            elif self._rules.expands_imports and (holds_instructions or path.suffix == ".md"):
                self._check_imports(real_path)

    def _check_imports(self, real_path: Path) -> None:
        text = real_path.read_text("utf-8", errors="replace") if real_path.is_file() else ""
        for name in dict.fromkeys(_IMPORT.findall(text.replace("\0", " "))):
            expanded = os.path.expanduser(name.replace("\\ ", " "))  # noqa: PTH111 (never raises)
            target = real_path.parent / expanded
            if self._is_inside(target):
                self._pending.append(_LoadedPath(Path(os.path.realpath(target)), holds_instructions=True))
            else:
                reason = f"its import of {name[:200]} leads outside the working directory"
                self._outside_imports[Escape(path=real_path.relative_to(self._root), reason=reason)] = None

    def _find_nested_instructions(self) -> Iterator[Path]:
        names = {name.casefold() for name in self._names}
        directories = [str(self._root)]
        while directories:
            with suppress(OSError), os.scandir(directories.pop()) as entries:
                for entry in entries:
                    if entry.name.casefold() in names:
                        yield Path(entry.path)
                    if entry.is_symlink():
                        # A read below a linked directory would load that directory's instructions.
                        candidates = (Path(entry.path, name) for name in self._names)
                        yield from filter(os.path.exists, candidates)
                    elif entry.is_dir() and entry.name != ".git":
                        directories.append(entry.path)

    def _check_settings(self, path: Path) -> None:
        real_path = self._resolve_path(path)
        if real_path is None or not real_path.is_file():
            return
        try:
            text = real_path.read_text("utf-8-sig")
            reason = self._find_outside_reference(path, text)
        except OSError, ValueError, RecursionError:
            reason = "it cannot be parsed, so the files that it names are unknown"
        if reason:
            self._escapes[path.parent.resolve() / path.name] = reason

    def _find_outside_reference(self, path: Path, text: str) -> str | None:
        references = [("{file:}", path.parent, name) for name in _FILE_SUBSTITUTION.findall(text)]
        for key, value in _flatten_strings(parse_config(text, is_toml=path.suffix == ".toml")):
            if re.fullmatch(self._rules.boundary_keys, key):
                return f"its `{key}` setting can extend the search to parent directories"
            if re.fullmatch(self._rules.file_relative_keys, key):
                references.append((key, path.parent, value))
            elif re.fullmatch(self._rules.path_keys, key):
                references.append((key, self._root, value))
            elif re.fullmatch(self._rules.name_keys, key):
                references.append((key, self._root, value))
                self._names.add(value)
        matches: list[Path] = []
        for key, base, value in references:
            literal_prefix = _GLOB_CHARACTER.split(value)[0]
            if (
                _UNBOUNDED_PATH.search(value)
                or "{file:" in value
                or not Path(os.path.normpath(base / literal_prefix)).is_relative_to(self._root)
            ):
                return f"its `{key}` setting names a path outside the working directory"
            matches += _expand_glob(base, value)
        self._pending += [_LoadedPath(match, holds_instructions=False) for match in matches]
        return None


def _expand_glob(base: Path, pattern: str) -> list[Path]:
    """A superset of the paths that a tool's glob library would match."""
    path = base / pattern
    if not _GLOB_CHARACTER.search(pattern):
        return [path]
    pattern = os.path.relpath(path, base)
    pattern = re.sub(r"\{.*\}", lambda braces: "**/*" if "/" in braces[0] else "*", pattern)
    # `**` does not follow symlinks here, but `*` does, and so finds the first link on a path.
    patterns = {pattern, pattern.replace("**/", "**/*/")}
    return [path, *(match for variant in patterns for match in base.glob(variant))]


def _flatten_strings(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Each string in `value` with its dotted key. List indexes are not part of a key."""
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _flatten_strings(child, f"{key}.{name}" if key else name)
    elif isinstance(value, list):
        for child in value:
            yield from _flatten_strings(child, key)
    elif isinstance(value, str):
        yield key, value
