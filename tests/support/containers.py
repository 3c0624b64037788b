"""Kafka and MongoDB from testcontainers, for `pytest --containers`. Their data is temporary."""

from contextlib import contextmanager

from pymongo import MongoClient
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from callup_local import binaries
from callup_local.data_directory import HOST, find_free_port
from callup_local.kafka import BROKER_PROPERTIES


@contextmanager
def run_containers():
    """Yield the `CALLUP_*` variables with which services connect to them."""
    with _run_mongo_container() as url, _run_kafka_container() as address:
        yield {"CALLUP_MONGO_URL": url, "CALLUP_KAFKA_SERVERS": address}


@contextmanager
def _run_mongo_container():
    # testcontainers' MongoDbContainer is not a replica set, so it does not support transactions.
    port = find_free_port()
    container = DockerContainer(f"mongo:{binaries.MONGODB_VERSION}", command="--replSet callup --bind_ip_all")
    container.ports["27017/tcp"] = (HOST, port)
    with container.waiting_for(LogMessageWaitStrategy("Waiting for connections")):
        url = f"mongodb://{HOST}:{port}/?directConnection=true"
        with MongoClient(url) as mongo:
            members = [{"_id": 0, "host": "localhost:27017"}]
            mongo.admin.command("replSetInitiate", {"_id": "callup", "members": members})
        LogMessageWaitStrategy("Transition to primary complete").wait_until_ready(container)
        yield url


@contextmanager
def _run_kafka_container():
    # testcontainers' KafkaContainer requires Confluent's image.
    port = find_free_port()
    properties = {
        **BROKER_PROPERTIES,
        "node.id": 1,
        "process.roles": "broker,controller",
        "listeners": f"PLAINTEXT://:{port},CONTROLLER://localhost:9093",
        "advertised.listeners": f"PLAINTEXT://{HOST}:{port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": "1@localhost:9093",
        "offsets.topic.replication.factor": 1,
    }
    env = {f"KAFKA_{key.upper().replace('.', '_')}": str(value) for key, value in properties.items()}
    container = DockerContainer(f"apache/kafka:{binaries.KAFKA_VERSION}", env=env)
    container.ports[f"{port}/tcp"] = (HOST, port)
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
        yield f"{HOST}:{port}"
