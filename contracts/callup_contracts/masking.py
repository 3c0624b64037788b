"""The masking rule that the server and the runtime share: which values are secret, and their replacement."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from callup_contracts.api.common import normalize_text
from callup_contracts.directory import McpServer
from callup_contracts.mcp_credentials import find_inline_credentials
from callup_contracts.url_credentials import find_url_credentials

MASK = "[secret]"
MIN_SECRET_LENGTH = 6
"""A shorter value, such as `1` or `true`, is masked only if its name is that of a credential."""
_CREDENTIAL_NAME = re.compile(r"(?:^|_)(?:TOKEN|API_?KEY|ACCESS_KEY|SECRET|SECRET_KEY|PASSWORD)$", re.I)
_AUTHORIZATION_VALUE = re.compile(r"^(?:Bearer|Basic|Token) +(\S+)$", re.I)
_REFERENCE_FIELDS = {
    *("status", "priority", "assignee", "delivery", "seen_runs"),
    *("id", "issue", "to", "reply_to", "beside", "cursor"),
}
"""REST fields and MCP arguments that select existing values, as `*_id` and `*_ids` do."""


class Mask:
    """Replaces each of `secrets` with `MASK`, also where it is trimmed, JSON-escaped or has LF for CRLF."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {
            form
            for secret in secrets
            for form in (
                secret,
                secret.strip(),
                secret.strip().replace("\r\n", "\n"),
                json.dumps(secret)[1:-1],
            )
        }
        self._secrets = sorted(filter(str.strip, forms), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._secrets)) or "(?!)")

    def __call__(self, text: str) -> str:
        # A tool's JSON can hold a lone surrogate, which UTF-8 cannot encode.
        return self._pattern.sub(MASK, text).encode(errors="replace").decode()

    def split(self, text: str) -> tuple[str, str]:
        """For streamed `text`: return the masked prefix, and the suffix that may begin a secret."""
        index = min((_find_partial_match(text, secret) for secret in self._secrets), default=len(text))
        for match in self._pattern.finditer(text):
            if match.start() < index < match.end():
                index = match.start()
        return self(text[:index]), text[index:]


def mask_text_fields(fields: dict[str, Any], mask: Mask) -> None:
    """Mask a request's strings in place. A field counts as free text unless it is known to be a reference."""
    containers: list[Any] = [fields]
    while containers:
        container = containers.pop()
        for key, value in container.items() if isinstance(container, dict) else enumerate(container):
            if key in _REFERENCE_FIELDS or str(key).endswith(("_id", "_ids")):
                continue
            if isinstance(value, str):
                container[key] = mask(normalize_text(value))
            elif isinstance(value, dict | list):
                containers.append(value)


def is_credential_name(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name))


def find_agent_secrets(environment: Mapping[str, str], mcp_servers: Sequence[McpServer]) -> Iterator[str]:
    """Yield the values of an agent's settings that must be masked."""
    named_values = list(environment.items())
    for server in mcp_servers:
        named_values += [*server.env.items(), *server.headers.items()]
        named_values += [("", value) for value in find_inline_credentials(server)]
    for name, value in named_values:
        if len(value) >= MIN_SECRET_LENGTH or is_credential_name(name):
            yield value
            yield from _AUTHORIZATION_VALUE.findall(value)
            yield from (part for part in find_url_credentials(value) if len(part) >= MIN_SECRET_LENGTH)


def _find_partial_match(text: str, secret: str) -> int:
    """Return the index of the longest suffix of `text` that is a proper prefix of `secret`."""
    index = text.find(secret[0], max(0, len(text) - len(secret) + 1))
    while index >= 0 and not secret.startswith(text[index:]):
        index = text.find(secret[0], index + 1)
    return len(text) if index < 0 else index
