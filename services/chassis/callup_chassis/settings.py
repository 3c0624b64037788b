"""A replica's configuration, from `CALLUP_*` environment variables."""

from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, FilePath, IPvAnyNetwork, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from callup_chassis.errors import ConfigurationError
from callup_contracts.directory import with_error_message


def _split_commas(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


_COMMA_SEPARATED = BeforeValidator(_split_commas)
SecretKey = Annotated[SecretStr, Field(min_length=32)]
ServerAddress = Annotated[str, Field(pattern=r"^[^\s/@]+$"), with_error_message("must be host:port")]
WebUrl = Annotated[
    str, Field(pattern=r"^https?://[^\s/]+\S*$"), with_error_message("must be an http:// or https:// URL")
]
SocketUrl = Annotated[
    str, Field(pattern=r"^wss?://[^\s/]+\S*$"), with_error_message("must be a ws:// or wss:// URL")
]


class KafkaSettings(BaseSettings):
    """The settings that a reader of the public topics needs."""

    model_config = SettingsConfigDict(
        env_prefix="CALLUP_", env_ignore_empty=True, use_attribute_docstrings=True, hide_input_in_errors=True
    )

    kafka_servers: Annotated[list[ServerAddress], NoDecode, _COMMA_SEPARATED] = Field(min_length=1)
    """Bootstrap servers as `host:port`, separated by commas."""
    kafka_username: str | None = None
    """The SASL user name. Setting it enables SASL."""
    kafka_password: SecretStr | None = None
    """The SASL password."""
    kafka_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"
    """The SASL mechanism."""
    kafka_tls: bool = False
    """Whether to connect to Kafka over TLS."""
    kafka_ca_file: Path | None = None
    """CA certificates that verify the brokers, instead of the system's."""
    prefix: str = Field("callup", pattern=r"^[a-z][a-z0-9_-]{0,39}$")
    """The prefix of every topic, consumer group and database name."""


class Settings(KafkaSettings):
    host: str = "127.0.0.1"
    """The address that this replica listens on."""
    port: int = Field(8000, ge=1, le=65535)
    """The port that this replica listens on."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The minimum level that is logged."""
    secret_keys: Annotated[list[SecretKey], NoDecode, _COMMA_SEPARATED] = Field(min_length=1)
    """Keys of 32 characters or more, separated by commas. The first one signs; all of them verify."""

    mongo_url: SecretStr
    """The connection string of a MongoDB 8 replica set."""
    mongo_ca_file: FilePath | None = None
    """CA certificates that verify MongoDB, instead of the system's. Setting it enables TLS."""
    kafka_replicas: int | None = Field(None, ge=1)
    """Replication factor of the topics that setup creates: by default 3, or the broker count if lower."""
    partitions: int = Field(12, ge=1)
    """Partitions of each topic. Fixed at install; it limits the replicas that can consume a topic."""

    public_url: WebUrl = "http://127.0.0.1:8000"
    """The URL of the API, for members and runtimes."""
    gateway_url: SocketUrl = "ws://127.0.0.1:8003"
    """The URL of the runtime gateway, for runtimes."""
    router_url: WebUrl = "http://127.0.0.1:8001"
    """The URL of the router, for the comments service."""
    scheduler_url: WebUrl = "http://127.0.0.1:8002"
    """The URL of the scheduler, for the comments service."""
    instance_id: str | None = None
    """A name unique among running replicas. With it, a restarted replica regains its partitions at once."""
    trusted_proxies: Annotated[list[IPvAnyNetwork], NoDecode, _COMMA_SEPARATED] = [
        ip_network("127.0.0.1"),
        ip_network("::1"),
    ]
    """Addresses or networks whose `X-Forwarded-For` is trusted, separated by commas."""

    log_days: int | None = Field(None, ge=1, le=20_000)
    """Days for which execution logs and inbox items are kept. Unset keeps the stored value, at first 90."""
    metrics_port: int | None = Field(None, ge=1, le=65535)
    """Enables Prometheus metrics, on this port."""
    traces_url: WebUrl | None = Field(None, repr=False)
    """Enables tracing: the OTLP/HTTP endpoint of a collector, such as `http://collector:4318/v1/traces`."""
    traces_sample: float = Field(0.05, ge=0, le=1)
    """The fraction of traces that is sampled. Use the same value for all services."""

    def get_consumer_group(self, service_name: str, topic: str) -> str:
        """Return the id of the group in which `service_name` consumes `topic`."""
        return f"{self.prefix}.{service_name}.{topic}"


def load_from_environment[S: BaseSettings](settings_class: type[S]) -> S:
    """Raises ConfigurationError if a variable is missing or invalid."""
    try:
        return settings_class()
    except ValidationError as error:
        raise ConfigurationError(describe_settings_error(error)) from None


def load_settings() -> Settings:
    return load_from_environment(Settings)


def describe_settings_error(error: ValidationError) -> str:
    """Name each missing or invalid variable, without its value, which may be a secret."""
    messages = {
        f"CALLUP_{str(detail['loc'][0]).upper()}": "is not set"
        if detail["type"] == "missing"
        else f"is wrong: {detail['msg'].removeprefix('Value error, ')}"
        for detail in error.errors(include_input=False)
    }
    return " ".join(f"{name} {message}." for name, message in messages.items())
