"""Matches requests against `allow` rules."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from callup_runtime.git.addresses import is_ambiguous, normalize_address
from callup_runtime.permissions.requests import (
    REPOSITORY_TOOL,
    PermissionRequest,
)
from callup_runtime.settings import RULE_PATTERN

# Git and the coding tools execute commands that these files configure, so an edit equals shell access.
_PROTECTED_NAMES = {
    ".git",
    ".claude",
    ".codex",
    ".gemini",
    ".opencode",
    ".mcp.json",
    "opencode.json",
    "opencode.jsonc",
}

# `other` matches expansion, redirection and nesting, which make a line impossible to split into commands.
_SHELL_TOKEN = re.compile(
    r"""(?P<separator>&&|\|\||[;|\n])|[^'"\\$`<>(){}\[\];&|#\n]+|'[^']*'|"[^"\\$`]*"|(?P<other>.)""",
    re.S,
)


def is_working_directory_access(request: PermissionRequest, directory: Path) -> bool:
    """Whether `request` reads inside `directory`, or edits an unprotected file there."""
    path = Path(request.detail)
    if request.tool not in ("Read", "Edit") or not path.is_relative_to(directory):
        return False
    parts = {part.casefold() for part in path.relative_to(directory).parts}
    return request.tool == "Read" or not parts & _PROTECTED_NAMES


def find_patterns(rules: Iterable[str], tool: str) -> list[str | None]:
    """The pattern of each rule that applies to `tool`, or None for a rule without a pattern."""
    parsed = filter(None, (RULE_PATTERN.match(rule.strip()) for rule in rules))
    return [rule[2] for rule in parsed if fnmatchcase(tool.lower(), rule[1].strip().lower())]


def is_permitted(rules: Iterable[str], request: PermissionRequest) -> bool:
    """A rule is a tool's name, such as `WebFetch`, or a name and a pattern, such as `Bash(pytest *)`."""
    patterns = [pattern or "*" for pattern in find_patterns(rules, request.tool)]
    if "*" in patterns or request.detail in patterns:
        return True
    if request.tool == REPOSITORY_TOOL:
        address = normalize_address(request.detail)
        return not is_ambiguous(request.detail) and any(
            match_address(address, normalize_address(pattern.strip())) for pattern in patterns
        )
    parts = split_shell_commands(request.detail) if request.tool == "Bash" else [request.detail]
    return bool(parts) and all(any(match_pattern(part, pattern) for pattern in patterns) for part in parts)


def match_address(address: str, pattern: str) -> bool:
    """Both are normalized. A `*` in the pattern's host matches no part of the path."""
    (host, _, path), (host_pattern, _, path_pattern) = address.partition("/"), pattern.partition("/")
    return match_pattern(host, host_pattern) and match_pattern(path, path_pattern)


def match_pattern(text: str, pattern: str) -> bool:
    # `git:*` is Claude Code's syntax for `git *`.
    pattern = re.sub(r"(?<=\w):\*$", " *", pattern.strip())
    return text == pattern.removesuffix(" *") or fnmatchcase(text, re.sub(r"[?\[]", r"[\g<0>]", pattern))


def split_shell_commands(line: str) -> list[str]:
    """The commands of a shell `line`. Empty if its syntax could hide a command."""
    commands: list[list[str]] = [[]]
    for token in _SHELL_TOKEN.finditer(line.replace(" 2>&1 ", " ").removesuffix(" 2>&1")):
        if token["other"]:
            return []
        if token["separator"]:
            commands.append([])
        else:
            commands[-1].append(token[0])
    return [text for command in commands if (text := "".join(command).strip())]
