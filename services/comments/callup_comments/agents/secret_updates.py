"""Applies a request's `environment` and `mcp_servers` to an agent's stored secrets. No I/O."""

from collections.abc import Mapping

from callup_chassis.auth.agent_secrets import AgentSecrets, list_placeholder_paths
from callup_chassis.http.problems import build_invalid_error
from callup_contracts import limits
from callup_contracts.api.agents import AgentSettings
from callup_contracts.directory import McpServer
from callup_contracts.masking import find_agent_secrets
from callup_contracts.mcp_credentials import hide_credentials, hide_possible_credentials
from callup_contracts.url_credentials import PLACEHOLDER, has_url_credentials


def merge_secrets(stored: AgentSecrets, settings: AgentSettings) -> AgentSecrets:
    """A `PLACEHOLDER` in `settings` keeps the stored value. It is rejected where there is none to keep."""
    servers = stored.mcp_servers
    if settings.mcp_servers is not None:
        stored_servers = {server.name.lower(): server for server in stored.mcp_servers}
        servers = [
            _merge_server(stored_servers.get(server.name.lower()), server) for server in settings.mcp_servers
        ]
    return AgentSecrets(
        environment=_merge_environment(stored.environment, settings.environment or {}),
        mcp_servers=servers,
        retired_values=stored.retired_values,
    )


def list_retired_values(stored: AgentSecrets, updated: AgentSecrets) -> list[str]:
    """Return the values that `updated` no longer has, newest first, up to `limits.AGENT_BYTES` in total."""
    current_values = set(find_agent_secrets(updated.environment, updated.mcp_servers))
    previous_values = [*find_agent_secrets(stored.environment, stored.mcp_servers), *stored.retired_values]
    retired_values, byte_count = [], 0
    for value in dict.fromkeys(previous_values):
        if (
            value not in current_values
            and (byte_count := byte_count + len(value.encode())) <= limits.MAX_AGENT_BYTES
        ):
            retired_values.append(value)
    return retired_values


def _merge_environment(stored: Mapping[str, str], submitted: Mapping[str, str | None]) -> dict[str, str]:
    environment = dict(stored)
    for name, value in submitted.items():
        if value is None:
            environment.pop(name, None)
        elif value != PLACEHOLDER:
            environment[name] = value
        elif name not in stored:
            raise build_invalid_error(
                f"environment.{name}: {PLACEHOLDER} keeps a stored value, but none is stored."
            )
    return environment


def _merge_server(stored: McpServer | None, submitted: McpServer) -> McpServer:
    if submitted.url and has_url_credentials(submitted.url):
        raise build_invalid_error(
            f"mcp_servers.{submitted.name}.url: must not contain a password or token. Remove it, "
            "and send it in a header such as `Authorization: Basic BASE64`."
        )
    if stored is None:
        _reject_placeholders(submitted, "no stored server has this name")
        return submitted
    redacted_forms = (hide_credentials(stored), hide_possible_credentials(stored))
    url = stored.url if submitted.url in [form.url for form in redacted_forms] else submitted.url
    args = stored.args if submitted.args in [form.args for form in redacted_forms] else submitted.args
    # `args` selects the program for a `command` such as `npx` or `sh`, so it is part of the destination.
    if (url, submitted.command, args) != (stored.url, stored.command, stored.args):
        _reject_placeholders(submitted, "the server's url, command or args changed")
        return submitted
    return McpServer(
        name=submitted.name,
        url=url,
        headers=_merge_values(stored.headers, submitted.headers, f"mcp_servers.{submitted.name}.headers"),
        command=submitted.command,
        args=args,
        env=_merge_values(stored.env, submitted.env, f"mcp_servers.{submitted.name}.env"),
    )


def _merge_values(stored: Mapping[str, str], submitted: Mapping[str, str], path: str) -> dict[str, str]:
    """Unlike `environment`, a server's `headers` and `env` lose the names that `submitted` omits."""
    for name, value in submitted.items():
        if value == PLACEHOLDER and name not in stored:
            raise build_invalid_error(
                f"{path}.{name[:100]}: {PLACEHOLDER} keeps a stored value, but none is stored."
            )
    return {name: stored[name] if value == PLACEHOLDER else value for name, value in submitted.items()}


def _reject_placeholders(server: McpServer, cause: str) -> None:
    if paths := list_placeholder_paths(server):
        raise build_invalid_error(
            f"mcp_servers.{server.name}: {cause}, so {PLACEHOLDER} cannot keep a stored value. "
            f"Enter these again: {', '.join(paths)[:500]}."
        )
