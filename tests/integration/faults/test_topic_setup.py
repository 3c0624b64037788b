"""Topic setup on a managed cluster: two brokers, with auto-creation and a topic policy."""

import asyncio
import subprocess
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from callup_chassis.errors import ConfigurationError
from callup_chassis.service import Service
from callup_contracts import limits
from callup_local import binaries, environment, kafka
from callup_local.data_directory import lock_data_directory
from callup_local.processes import run_concurrently
from callup_ops.pipeline_admin import PipelineAdmin
from tests.support.waiting import wait_until

POLICY_SOURCE = Path(__file__).with_name("policy") / "ManagedTopicPolicy.java"
HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("platform")
    java, jars = await asyncio.to_thread(lambda: (binaries.ensure_java(), binaries.ensure_kafka_jars()))
    classpath = directory / "jars"
    classpath.mkdir()
    for jar in jars.glob("*.jar"):
        (classpath / jar.name).symlink_to(jar)
    for command in (
        ["javac", "-proc:none", "-cp", jars / "*", "-d", directory, POLICY_SOURCE],
        ["jar", "cf", classpath / "policy.jar", "-C", directory, "ManagedTopicPolicy.class"],
    ):
        await asyncio.to_thread(subprocess.run, command, check=True)
    broker_settings = {
        "auto.create.topics.enable": "true",
        "message.max.bytes": 1_048_588,
        "create.topic.policy.class.name": "ManagedTopicPolicy",
        "alter.config.policy.class.name": "ManagedTopicPolicy",
    }
    with lock_data_directory(directory / "stack") as stack_directory, pytest.MonkeyPatch.context() as patch:
        patch.setattr(kafka, "BROKER_PROPERTIES", kafka.BROKER_PROPERTIES | broker_settings)
        kafka_cluster = kafka.KafkaCluster(stack_directory, java, classpath, size=2)
        try:
            await kafka_cluster.start()
            yield kafka_cluster
        finally:
            await run_concurrently(node.kill() for node in kafka_cluster.nodes)


@pytest.fixture
async def connect_service(cluster, servers):
    async with AsyncExitStack() as exit_stack:

        async def connect_with_prefix(prefix, **changes):
            overrides = {"CALLUP_PREFIX": prefix, "CALLUP_SECRET_KEYS": "k" * 32, "CALLUP_PARTITIONS": "1"}
            variables = servers.env | cluster.env | overrides
            del variables["CALLUP_KAFKA_REPLICAS"]
            service = Service("operator", environment.parse_settings(variables).model_copy(update=changes))
            exit_stack.push_async_callback(service.close)
            await service.kafka.connect()
            await wait_until(service.kafka.admin.describe_cluster, lambda actual: len(actual["brokers"]) == 2)
            return service

        yield connect_with_prefix


async def create_platform_topics(service, **settings):
    topics = [NewTopic(name, 1, 2, topic_configs=settings) for name in service.kafka.topic_names.values()]
    await service.kafka.admin.create_topics(topics)
    await service.kafka.check_topics()


async def wait_for_settings(service, topic, expected):
    async def read_settings():
        resource = ConfigResource(ConfigResourceType.TOPIC, service.kafka.topic_names[topic])
        [response] = await service.kafka.admin.describe_configs([resource])
        return {name: value for name, value, *_ in response.resources[0][4] if name in expected}

    await wait_until(
        read_settings, lambda actual: actual == {name: str(value) for name, value in expected.items()}
    )


async def test_no_client_creates_a_topic_before_setup(connect_service):
    service = await connect_service("fresh")

    with pytest.raises(ConfigurationError, match="callup ops setup"):
        await PipelineAdmin(service).get_consumer_lag()
    await service.kafka._producer.client.add_topic(service.kafka.topic_names["issues"])

    assert [name for name in await service.kafka.admin.list_topics() if name.startswith("fresh")] == []


async def test_default_replication_fits_the_cluster_and_tolerates_a_restart(connect_service):
    service = await connect_service("default")

    assert await service.kafka.create_topics() == []

    assert set((await service.kafka.topics.check_partitions()).values()) == {2}
    await wait_for_settings(service, "triggers", {"min.insync.replicas": 1, "segment.ms": 24 * HOUR_MS})


async def test_setup_corrects_existing_topics_and_keeps_other_settings(connect_service):
    service = await connect_service("existing")
    preserved = {"retention.ms": 14 * HOUR_MS, "retention.bytes": 10**9}
    await create_platform_topics(service, **{name: str(value) for name, value in preserved.items()})

    assert await service.kafka.create_topics() == []

    corrected = {
        "max.message.bytes": limits.MAX_RECORD_BYTES,
        "segment.ms": 2 * HOUR_MS,
        "min.insync.replicas": 1,
    }
    await wait_for_settings(service, "issues", preserved | corrected)


async def test_setup_omits_the_settings_that_a_managed_service_restricts(connect_service):
    service = await connect_service("managed")

    warnings = await service.kafka.create_topics()

    await wait_for_settings(
        service, "tasks", {"max.message.bytes": limits.MAX_RECORD_BYTES, "segment.ms": 4 * HOUR_MS}
    )
    assert warnings == []


async def test_setup_fails_with_the_brokers_reason(connect_service):
    locked, oversized = await connect_service("locked"), await connect_service("oversized", kafka_replicas=3)
    await create_platform_topics(locked)

    with pytest.raises(ConfigurationError, match=r"max\.message\.bytes=1048588.*Ask the platform team"):
        await locked.kafka.create_topics()
    with pytest.raises(ConfigurationError, match=r"only 2 broker\(s\) are registered"):
        await oversized.kafka.create_topics()
