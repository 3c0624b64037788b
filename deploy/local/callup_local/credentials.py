"""`credentials.json`: the URL, token and Kafka account with which the owner connects to a stack."""

import json
from collections.abc import Mapping
from contextlib import suppress

from pydantic import BaseModel, Field

from callup_chassis.settings import Settings
from callup_local.data_directory import DataDirectory

FILE = "credentials.json"
OWNER_TOKEN = "owner-token"
"""The name of the owner's token among the secrets in `stack.json`."""
STORED_TOKEN_VARIABLE = "CALLUP_STORED_OWNER_TOKEN"
"""Passes that token to `callup_ops.bootstrap owner`."""


class OwnerGrant(BaseModel):
    """The output of `callup_ops.bootstrap owner`."""

    workspace_id: str
    member_id: str
    token: str | None = Field(repr=False)
    """None if the stored token is still valid."""


class KafkaAccount(BaseModel):
    username: str
    password: str = Field(repr=False)


class Credentials(BaseModel):
    workspace_id: str
    member_id: str
    token: str = Field(repr=False)
    url: str
    kafka: dict[str, str | list[str]] = Field(repr=False)
    """Keyword arguments for an `AIOKafkaConsumer`."""


def remove_file(data_directory: DataDirectory) -> None:
    """Delete `credentials.json`. If it holds the only copy of the owner's token, save that first."""
    path = data_directory.path / FILE
    if data_directory.get_secret(OWNER_TOKEN) is None:
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            data_directory.set_secret(OWNER_TOKEN, str(json.loads(path.read_bytes())["token"]))
    path.unlink(missing_ok=True)


def read_reader_account(variables: Mapping[str, str]) -> KafkaAccount | None:
    """The account that the user provides for consumers of an external Kafka."""
    username = variables.get("CALLUP_KAFKA_READER_USERNAME")
    password = variables.get("CALLUP_KAFKA_READER_PASSWORD", "")
    return KafkaAccount(username=username, password=password) if username else None


def build_reader_arguments(settings: Settings, reader: KafkaAccount | None) -> dict[str, str | list[str]]:
    """As `build_kafka_arguments`, but for `reader` instead of the services' account."""
    arguments = build_kafka_arguments(settings)
    if "sasl_mechanism" in arguments:
        del arguments["sasl_plain_username"], arguments["sasl_plain_password"]
        if reader:
            arguments |= {"sasl_plain_username": reader.username, "sasl_plain_password": reader.password}
    return arguments


def build_kafka_arguments(settings: Settings) -> dict[str, str | list[str]]:
    """For the services' account. With TLS, the caller adds an `ssl_context`, which JSON cannot hold."""
    protocol = "SSL" if settings.kafka_tls else "PLAINTEXT"
    if not settings.kafka_username:
        return {"bootstrap_servers": settings.kafka_servers, "security_protocol": protocol}
    return {
        "bootstrap_servers": settings.kafka_servers,
        "security_protocol": f"SASL_{protocol}",
        "sasl_mechanism": settings.kafka_mechanism,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password.get_secret_value() if settings.kafka_password else "",
    }
