"""Creates Callup's topics, and checks and corrects the settings of existing ones."""

import asyncio
from dataclasses import dataclass
from typing import Any

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidConfigurationError,
    KafkaError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    for_code,
)

from callup_chassis.errors import ConfigurationError
from callup_chassis.kafka.aiokafka_internals import set_topic_setting
from callup_chassis.kafka.topic_settings import MAX_DEFAULT_REPLICATION_FACTOR, SettingRule, build_rules
from callup_chassis.retry import retry_call
from callup_chassis.settings import Settings
from callup_contracts.topics import TOPICS, Topic, build_topic_name

_SETTING_REJECTED_CODES = (InvalidConfigurationError.errno, PolicyViolationError.errno)
_DYNAMIC_TOPIC_CONFIG = 1
_MAX_METADATA_ATTEMPTS = 30


@dataclass(frozen=True, kw_only=True)
class _Deviation:
    topic_name: str
    rule: SettingRule
    value: str

    def describe(self) -> str:
        return (
            f"{self.topic_name} has {self.rule.name}={self.value}, so {self.rule.consequence}. "
            f"Set it to {self.rule.values[0]}."
        )


class TopicAdmin:
    def __init__(self, admin: Any, settings: Settings) -> None:
        self._admin, self._settings = admin, settings
        self._topics = {build_topic_name(topic, settings.prefix): topic for topic in TOPICS}

    async def set_up_topics(self) -> list[str]:
        """Idempotent. Returns warnings, and raises Misconfigured if a required setting cannot be set."""
        broker_count = len((await self._admin.describe_cluster())["brokers"])
        replication_factor = self._settings.kafka_replicas or min(
            broker_count, MAX_DEFAULT_REPLICATION_FACTOR
        )
        # Creating a topic needs a permission that the account may lack if all topics are provisioned.
        existing_names = set(await self._admin.list_topics())
        await self._create_topics(
            [name for name in self._topics if name not in existing_names], replication_factor
        )
        replication_factors = await self.check_partitions()
        deviations, warnings = await self._find_deviations(replication_factors)
        errors: list[str] = []
        reasons = await asyncio.gather(*(self._correct_deviation(deviation) for deviation in deviations))
        for deviation, reason in zip(deviations, reasons, strict=True):
            if reason:
                messages = errors if deviation.rule.is_required else warnings
                messages.append(f"{deviation.describe()} Kafka rejected the change: {reason}")
        if errors:
            raise ConfigurationError(" ".join(errors))
        warnings += [
            f"{name} has replication factor {actual_factor}, not {replication_factor}. "
            "Raise it with kafka-reassign-partitions."
            for name, actual_factor in replication_factors.items()
            if actual_factor < replication_factor
        ]
        return warnings

    async def check_partitions(self) -> dict[str, int]:
        """Check that each topic exists with CALLUP_PARTITIONS partitions. Returns the replication factors."""
        # A new topic's metadata takes a moment to reach every broker.
        descriptions = await retry_call(
            self._describe_topics,
            retry_on=ConfigurationError,
            max_attempts=_MAX_METADATA_ATTEMPTS,
            interval_seconds=0.05,
        )
        for topic in descriptions:
            if (count := len(topic["partitions"])) != self._settings.partitions:
                raise ConfigurationError(
                    f"{topic['topic']} has {count} partitions, but CALLUP_PARTITIONS is "
                    f"{self._settings.partitions}."
                )
        return {
            topic["topic"]: min(len(partition["replicas"]) for partition in topic["partitions"])
            for topic in descriptions
        }

    async def list_setting_problems(self) -> list[str]:
        try:
            deviations, warnings = await self._find_deviations(await self.check_partitions())
        except KafkaError as error:
            return [f"Cannot check the topics' settings: {error}"]
        return [deviation.describe() for deviation in deviations] + warnings

    async def _describe_topics(self) -> list[dict[str, Any]]:
        descriptions: list[dict[str, Any]] = await self._admin.describe_topics(list(self._topics))
        if missing_names := [topic["topic"] for topic in descriptions if topic["error_code"]]:
            raise ConfigurationError(
                f"The topic {missing_names[0]} is missing or forbidden: run `callup ops setup`."
            )
        return descriptions

    async def _create_topics(self, names: list[str], replication_factor: int) -> None:
        configs = {
            name: {rule.name: rule.values[0] for rule in build_rules(self._topics[name], replication_factor)}
            for name in names
        }
        for name, (code, reason) in (await self._request_creation(configs, replication_factor)).items():
            if code in _SETTING_REJECTED_CODES:
                allowed_settings = await self._find_allowed_settings(
                    name, self._topics[name], replication_factor
                )
                if not await self._request_creation({name: allowed_settings}, replication_factor):
                    continue
            raise ConfigurationError(f"Kafka refused to create {name}: {reason}")

    async def _find_allowed_settings(
        self, name: str, topic: Topic, replication_factor: int
    ) -> dict[str, str]:
        """Managed services restrict settings. Dry runs find the ones that this cluster allows."""
        allowed_settings: dict[str, str] = {}
        # Two passes: a policy that demands one setting rejects every dry run until that one is included.
        for rule in build_rules(topic, replication_factor) * 2:
            for value in () if rule.name in allowed_settings else rule.values:
                candidate = allowed_settings | {rule.name: value}
                if not await self._request_creation(
                    {name: candidate}, replication_factor, validate_only=True
                ):
                    allowed_settings = candidate
                    break
        return allowed_settings

    async def _request_creation(
        self, configs: dict[str, dict[str, str]], replication_factor: int, *, validate_only: bool = False
    ) -> dict[str, tuple[int, str]]:
        """Returns the error code and the broker's reason for each rejected topic."""
        if not configs:
            return {}
        topics = [
            NewTopic(name, self._settings.partitions, replication_factor, topic_configs=config)
            for name, config in configs.items()
        ]
        response = await self._admin.create_topics(topics, validate_only=validate_only)
        return {
            name: (code, _format_reason(code, message))
            for name, code, message in response.topic_errors
            if code not in (0, TopicAlreadyExistsError.errno)
        }

    async def _find_deviations(
        self, replication_factors: dict[str, int]
    ) -> tuple[list[_Deviation], list[str]]:
        """Also returns a warning for each topic whose settings cannot be read."""
        resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in replication_factors]
        [response] = await self._admin.describe_configs(resources)
        deviations, warnings = [], []
        for code, message, _, name, entries in response.resources:
            if code:
                warnings.append(
                    f"Cannot check the settings of {name}, which needs the DescribeConfigs permission: "
                    f"{_format_reason(code, message)}"
                )
                continue
            values = {key: value for key, value, *_ in entries if value is not None}
            overrides = {
                key: value for key, value, _, source, *_ in entries if source == _DYNAMIC_TOPIC_CONFIG
            }
            deviations += [
                _Deviation(topic_name=name, rule=rule, value=values[rule.name])
                for rule in build_rules(self._topics[name], replication_factors[name], overrides)
                if rule.name in values and not rule.accepts(values[rule.name])
            ]
        return deviations, warnings

    async def _correct_deviation(self, deviation: _Deviation) -> str | None:
        """Returns the broker's reason if it rejects every value."""
        reason = None
        for value in deviation.rule.values:
            if value == deviation.value:
                return None
            code, message = await set_topic_setting(
                self._admin, deviation.topic_name, deviation.rule.name, value
            )
            if not code:
                return None
            reason = reason or _format_reason(code, message)
        return reason


def _format_reason(code: int, message: str | None) -> str:
    name = for_code(code).__name__
    return f"{' '.join(message.split()).rstrip('.')} ({name})." if message else f"{name}."
