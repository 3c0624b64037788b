"""Finds the values to mask in what the runtime sends to the server."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote

from callup_contracts.frames import Task
from callup_contracts.masking import MIN_SECRET_LENGTH, find_agent_secrets, is_credential_name
from callup_contracts.url_credentials import find_url_credentials
from callup_runtime.config_files import parse_config

_SECRET_NAME = re.compile(
    r"_(TOKEN|(API|ACCESS|SECRET|PRIVATE)?KEY|SECRETS?|PASS(WORD|WD|PHRASE)?|CREDENTIALS?|AUTH(ORIZATION)?"
    r"|BEARER|COOKIE|SIG(NATURE)?|PAT|DSN|HEADERS?|CONFIG_CONTENT|EXTRA_BODY)_"
)
# These name a secret's location or configure its use.
_REFERENCE_NAME = re.compile(
    r"_(FILE|PATH|DIR|SOCK|URL|URI|HOST|TYPE|MODE|HELPER|MS|LIMIT)_$|^_(GIT_CONFIG_KEY|GOOGLE_APPLICATION)_"
)
_SECRET_TABLES = ("headers", "env", "environment")
# Claude Code separates headers with newlines, and Gemini CLI with commas.
_HEADER = re.compile(r"(?:^|,)\s*[\w-]+\s*:(?!//)\s*(.+?)\s*(?=$|,\s*[\w-]+\s*:)", re.M)
_ASSIGNMENT = re.compile(r"""([\w-]+)=([^\s&,;#"']+)""")
_AUTHORIZATION = re.compile(r"""\b(?:Bearer|Basic|Token) +([^\s,;"']+)""", re.I)


def find_task_secrets(task: Task, environment: Mapping[str, str]) -> Iterator[str]:
    """The run's token, the agent's values, and the credentials in the daemon's environment."""
    yield task.token
    yield from find_agent_secrets(task.agent.environment, task.agent.mcp_servers)
    for name, value in (*environment.items(), *task.agent.environment.items()):
        yield from find_variable_secrets(name, value)


def find_variable_secrets(name: str, value: str) -> set[str]:
    """The whole `value` if `name` marks it as secret, and the secrets in its JSON, headers and URLs."""
    secrets = _find_secrets(value, is_secret=_is_secret_name(name))
    return {secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH}


def _is_secret_name(name: str) -> bool:
    """Accepts `UPPER_CASE`, `kebab-case` and `camelCase`."""
    normalized_name = "_" + re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]", "_", name).upper() + "_"
    return is_credential_name(name) or bool(
        _SECRET_NAME.search(normalized_name) and not _REFERENCE_NAME.search(normalized_name)
    )


def _find_secrets(text: str, *, is_secret: bool) -> Iterator[str]:
    yield from find_url_credentials(text)
    for name, value in _ASSIGNMENT.findall(text):
        if _is_secret_name(name):
            yield from (value, unquote(value))
    if is_secret:
        yield text
        yield from _AUTHORIZATION.findall(text)
    with suppress(ValueError, RecursionError):
        yield from _find_json_secrets(parse_config(text), is_secret=False)
        return
    if is_secret:
        yield from _HEADER.findall(text)


def _find_json_secrets(value: object, *, is_secret: bool) -> Iterator[str]:
    if isinstance(value, str):
        yield from _find_secrets(value, is_secret=is_secret)
    elif isinstance(value, list):
        for previous, child in zip([None, *value], value, strict=False):
            # As in a command's arguments: ["--api-key", "VALUE"].
            follows_option = isinstance(previous, str) and previous[:1] == "-" and _is_secret_name(previous)
            yield from _find_json_secrets(child, is_secret=is_secret or follows_option)
    elif isinstance(value, dict):
        for key, child in value.items():
            # `access` and `refresh` hold the OAuth tokens in OpenCode's login data.
            is_secret_key = key in (*_SECRET_TABLES, "access", "refresh") or _is_secret_name(key)
            yield from _find_json_secrets(child, is_secret=is_secret or is_secret_key)
