"""The environment of a tool process: an allow-list of the daemon's variables, and the agent's variables."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from callup_contracts.masking import is_credential_name

_BASE_PATTERNS = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ"),
    *("LANG", "LANGUAGE", "LC_*", "XDG_*"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "GIT_SSH", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO"),
    *("GIT_AUTHOR_*", "GIT_COMMITTER_*", "GIT_CONFIG_GLOBAL", "EMAIL"),
)


def select_variables(source: Mapping[str, str], extra_patterns: Iterable[str] = ()) -> dict[str, str]:
    """`CALLUP_*` is excluded whatever `extra_patterns` matches, because it may hold the owner's token."""
    patterns = (*_BASE_PATTERNS, *extra_patterns)
    return {
        name: value
        for name, value in source.items()
        if not name.startswith("CALLUP_") and any(fnmatchcase(name, pattern) for pattern in patterns)
    }


def is_plain_credential(name: str, tool_patterns: Iterable[str]) -> bool:
    """Whether an agent may set the variable without approval.

    This is an allow-list, because too many variables can make a program execute code to list them all.
    """
    return is_credential_name(name) and not any(fnmatchcase(name, pattern) for pattern in tool_patterns)


def build_git_variables(work_root: Path, agent_name: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Stops git from discovering a checkout above `work_root`, or a bare repository that a tool wrote."""
    return {
        "GIT_CEILING_DIRECTORIES": str(work_root),
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "safe.bareRepository",
        "GIT_CONFIG_VALUE_0": "explicit",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_AUTHOR_NAME": agent_name,
        # Git uses this only if the owner has not set `user.email`.
        "EMAIL": environment.get("EMAIL", "agent@callup.invalid"),
    }
