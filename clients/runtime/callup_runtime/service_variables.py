"""Decides which variables the installed service's file may hold, and stores the others privately."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import RootModel

from callup_runtime.masking import find_variable_secrets
from callup_runtime.model_files import load_model, save_model
from callup_runtime.paths import RuntimePaths
from callup_runtime.process.environment import select_variables
from callup_runtime.tools.discovery import KNOWN_ADAPTERS

# The service manager sets these at each login.
_SESSION_PREFIXES = (
    *("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "TERM", "TMPDIR", "XDG_RUNTIME_DIR", "XDG_SESSION"),
    *("XDG_SEAT", "XDG_VTNR", "XDG_CURRENT_DESKTOP", "XDG_MENU_PREFIX", "XDG_ACTIVATION_TOKEN"),
)
_HARMLESS_NAMES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TZ", "LANG", "LANGUAGE", "EMAIL", "CALLUP_HOME"),
    *(f"LC_{name}" for name in ("ALL", "ADDRESS", "COLLATE", "CTYPE", "IDENTIFICATION", "MEASUREMENT")),
    *(f"LC_{name}" for name in ("MESSAGES", "MONETARY", "NAME", "NUMERIC", "PAPER", "TELEPHONE", "TIME")),
    *("XDG_*_HOME", "XDG_*_DIRS", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR", "*_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSH", "GIT_SSL_CAINFO", "GIT_CONFIG_GLOBAL", "GIT_*_NAME", "GIT_*_EMAIL"),
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"),
    *("ANTHROPIC_MODEL", "ANTHROPIC_*_MODEL", "GEMINI_MODEL", "API_TIMEOUT_MS", "MAX_THINKING_TOKENS"),
    *("AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
    *("CLOUD_ML_REGION", "VERTEX_REGION_*", "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
)
_URL_NAMES = ("*_PROXY", "*_proxy", "*_BASE_URL", "AZURE_OPENAI_ENDPOINT")
# No userinfo, query or fragment, and no path segment that is long enough to be a token.
_PLAIN_URL = re.compile(r"(\w+://)?[\w.:\[\]-]+(/[\w.-]{0,15})*")
_FLAG_VALUES = ("", "0", "1", "true", "false")


@dataclass(frozen=True, kw_only=True)
class ServiceVariables:
    public: dict[str, str]
    """For the unit file or the plist."""
    private: dict[str, str]
    """Credentials, and every variable that is not known to be harmless."""


class _EnvironmentFile(RootModel[dict[str, str]]):
    pass


def is_harmless(name: str, value: str) -> bool:
    if value.lower() in _FLAG_VALUES:
        return True
    if any(fnmatchcase(name, pattern) for pattern in _HARMLESS_NAMES):
        return not find_variable_secrets(name, value) and not value.lstrip().startswith("{")
    return any(fnmatchcase(name, pattern) for pattern in _URL_NAMES) and bool(_PLAIN_URL.fullmatch(value))


def split_variables(paths: RuntimePaths, source: Mapping[str, str]) -> ServiceVariables:
    """Classify the variables in `source` that a tool would inherit."""
    patterns = [
        *paths.load_settings().pass_environment,
        *(pattern for adapter in KNOWN_ADAPTERS.values() for pattern in adapter.variable_patterns),
    ]
    variables = {
        name: value
        for name, value in select_variables(source, patterns).items()
        if not name.startswith(_SESSION_PREFIXES)
    }
    public = {name: value for name, value in variables.items() if is_harmless(name, value)}
    return ServiceVariables(
        public=public | {"CALLUP_HOME": str(paths.home)},
        private={name: value for name, value in variables.items() if name not in public},
    )


def get_environment_file(paths: RuntimePaths) -> Path:
    """The daemon reads it, since launchd has no such feature and systemd's has other quoting rules."""
    return paths.private_directory / "environment.json"


def save_private_variables(paths: RuntimePaths, variables: dict[str, str]) -> None:
    save_model(get_environment_file(paths), _EnvironmentFile(variables))


def load_private_variables(paths: RuntimePaths) -> dict[str, str]:
    stored = load_model(get_environment_file(paths), _EnvironmentFile)
    return stored.root if stored else {}
