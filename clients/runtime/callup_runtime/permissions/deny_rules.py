"""Matches requests against `deny` rules. Unlike an `allow` rule, one matching part of a request suffices."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from callup_runtime.git.addresses import is_ambiguous, normalize_address
from callup_runtime.permissions.requests import REPOSITORY_TOOL, PermissionRequest
from callup_runtime.permissions.rules import find_patterns, match_address, match_pattern, split_shell_commands

type DenyMatch = Literal["certain", "possible", "none"]
"""A `possible` match needs the owner's approval even if an `allow` rule covers it."""

_SHELL_OPERATORS = re.compile(r"[;&|\n()`{}<>]")
_MAX_COMMAND_OFFSET = 16
"""How many leading tokens, such as `env A=1` or `sudo`, are skipped in search of the command."""


def match_deny_rules(rules: Iterable[str], request: PermissionRequest, directory: Path) -> DenyMatch:
    patterns = [(pattern or "*").strip() for pattern in find_patterns(rules, request.tool)]
    if not patterns:
        return "none"
    if "*" in patterns:
        return "certain"
    if request.tool == "Bash":
        return _match_shell_line(request.detail, patterns)
    if request.tool == REPOSITORY_TOOL:
        address = normalize_address(request.detail).casefold()
        if any(match_address(address, normalize_address(pattern).casefold()) for pattern in patterns):
            return "certain"
        return "possible" if is_ambiguous(request.detail) else "none"
    if request.tool in ("Read", "Edit"):
        # The request's path is resolved, so the patterns must be too.
        patterns += [os.path.realpath(directory / os.path.expanduser(pattern)) for pattern in patterns]  # noqa: PTH111
    return "certain" if any(match_pattern(request.detail, pattern) for pattern in patterns) else "none"


def _match_shell_line(line: str, patterns: list[str]) -> DenyMatch:
    commands = split_shell_commands(line)
    for command in commands or [line, *_SHELL_OPERATORS.split(line)]:
        if any(match_pattern(form, pattern) for form in _expand_command(command) for pattern in patterns):
            return "certain"
    # The line could compute the command, or spell it as `git -C . push` or `sh -c 'git push'`.
    if not commands or any(_contains_tokens(line, pattern) for pattern in patterns):
        return "possible"
    return "none"


def _expand_command(command: str) -> Iterator[str]:
    """`command` as written, and without its quotes, wrapper commands and program directory."""
    yield command.strip()
    try:
        tokens = shlex.split(command)
    except ValueError:
        tokens = command.split()
    for offset, token in enumerate(tokens[:_MAX_COMMAND_OFFSET]):
        # A token with a space is a quoted argument, such as a commit message.
        if " " not in token:
            yield " ".join(tokens[offset:])
            yield " ".join([token.rpartition("/")[2], *tokens[offset + 1 :]])


def _contains_tokens(line: str, pattern: str) -> bool:
    """Whether the tokens of `pattern` occur in `line` in the same order."""
    tokens = iter(re.findall(r"[\w.-]+", re.sub(r"['\"]", "", line)))
    return all(token in tokens for token in re.findall(r"[\w.-]+", pattern))
