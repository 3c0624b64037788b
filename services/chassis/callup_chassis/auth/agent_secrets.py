"""Encrypts and decrypts the secret settings of an agent record."""

from pydantic import Field

from callup_chassis.auth.keyring import Keyring
from callup_chassis.serialization import encode_json
from callup_contracts.base import FrozenModel
from callup_contracts.directory import Agent, McpServer
from callup_contracts.mcp_credentials import hide_possible_credentials
from callup_contracts.url_credentials import PLACEHOLDER


class AgentSecrets(FrozenModel):
    """The plaintext of `Agent.encrypted_secrets`. A `PLACEHOLDER` in it marks a value that was lost."""

    environment: dict[str, str] = Field({}, repr=False)
    mcp_servers: list[McpServer] = Field([], repr=False)
    retired_values: list[str] = Field([], repr=False)
    """Replaced or removed values that an unfinished run may still hold. They are only used for masking."""

    def list_missing_names(self) -> list[str]:
        """Return the path of each lost value, such as `mcp_servers.docs.headers.Authorization`."""
        values = {f"environment.{name}": value for name, value in self.environment.items()}
        names = [name for name, value in values.items() if value == PLACEHOLDER]
        for server in self.mcp_servers:
            names += [f"mcp_servers.{server.name}.{path}" for path in list_placeholder_paths(server)]
        return names


def list_placeholder_paths(server: McpServer) -> list[str]:
    """Return the parts of `server` that hold `PLACEHOLDER`, such as `url` or `headers.Authorization`."""
    has_placeholder = {
        "url": PLACEHOLDER in (server.url or ""),
        "args": any(PLACEHOLDER in argument for argument in server.args),
        **{f"headers.{name}": value == PLACEHOLDER for name, value in server.headers.items()},
        **{f"env.{name}": value == PLACEHOLDER for name, value in server.env.items()},
    }
    return [path for path, is_placeholder in has_placeholder.items() if is_placeholder]


def decrypt_secrets(keyring: Keyring, agent: Agent) -> AgentSecrets:
    """Raises `DecryptionError` if `keyring` does not hold the data key that encrypted them."""
    if agent.encrypted_secrets is None:
        return get_unencrypted_settings(agent)
    return AgentSecrets.model_validate_json(
        keyring.decrypt(agent.encrypted_secrets, context=_build_context(agent))
    )


def get_unencrypted_settings(agent: Agent) -> AgentSecrets:
    """Return what remains of the secrets without the data key: names, and a placeholder for each value."""
    return AgentSecrets(environment=agent.environment, mcp_servers=agent.mcp_servers)


def encrypt_secrets(keyring: Keyring, agent: Agent, secrets: AgentSecrets) -> Agent:
    """Return a copy of `agent` that holds `secrets` as ciphertext, and only their names as plaintext."""
    is_empty = secrets == AgentSecrets()
    ciphertext = None if is_empty else keyring.encrypt(encode_json(secrets), context=_build_context(agent))
    return agent.model_copy(
        update={
            "environment": dict.fromkeys(secrets.environment, PLACEHOLDER),
            "mcp_servers": [hide_possible_credentials(server) for server in secrets.mcp_servers],
            "encrypted_secrets": ciphertext,
        }
    )


def _build_context(agent: Agent) -> str:
    return f"agent:{agent.id}"
