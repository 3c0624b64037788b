"""The chart's commands and variables, on TLS servers that grant only what deploy/operators/ does."""

import asyncio
import json
import ssl
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
import yaml
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import TopicAuthorizationFailedError
from jgo.maven import MavenContext
from pymongo import MongoClient

from callup_contracts.public import read_event
from callup_local import binaries
from callup_local.data_directory import lock_data_directory
from callup_local.kafka import BROKER_PROPERTIES
from callup_local.mongo import ReplicaSet
from callup_local.processes import ChildProcess, run_concurrently
from callup_local.service_modules import SERVICE_MODULES
from callup_runtime.files import write_private_file
from tests.deploy.programs import CALLUP_EXECUTABLE, render_chart, run_callup, run_program
from tests.deploy.proofs.main_job import build_address_env, verify_installation, wait_until_ready
from tests.support.paths import ROOT

OPERATORS = ROOT / "deploy/operators"
SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required"


def create_certificate(home, name):
    """Self-signed, for loopback. Returns its path, and that of a PEM file that also has its key."""
    key, cert, pem = (home / f"{name}.{kind}" for kind in ("key", "crt", "pem"))
    subject = "-subj", "/CN=loopback", "-addext", "subjectAltName=IP:127.0.0.1"
    run_program(
        "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert, *subject
    )
    write_private_file(pem, key.read_text() + cert.read_text())
    return cert, pem


def write_properties(path, properties):
    write_private_file(path, "".join(f"{key}={value}\n" for key, value in properties.items()))
    return path


async def start_kafka(exit_stack, data_directory, java, pem):
    secure, internal, controller = (
        f"127.0.0.1:{data_directory.allocate_port(name)}" for name in ("tls", "inside", "controller")
    )
    properties = BROKER_PROPERTIES | {
        "process.roles": "broker,controller",
        "node.id": 1,
        "log.dirs": data_directory.path / "kafka",
        "listeners": f"SECURE://{secure},INSIDE://{internal},CONTROLLER://{controller}",
        "listener.security.protocol.map": "SECURE:SASL_SSL,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "INSIDE",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "offsets.topic.replication.factor": 1,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pem,
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.secure.scram-sha-512.sasl.jaas.config": f"{SCRAM};",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    file = write_properties(data_directory.path / "server.properties", properties)
    users = [
        item
        for item in yaml.safe_load_all((OPERATORS / "strimzi.yaml").read_text())
        if item["kind"] == "KafkaUser"
    ]
    names = [user["metadata"]["name"] for user in users]
    accounts = " ".join(
        f"--add-scram SCRAM-SHA-512=[name={name},password={data_directory.ensure_secret(name)}]"
        for name in names
    )
    write_private_file(
        data_directory.path / "args", f"kafka.tools.StorageTool format -c {file} -t {'c' * 21}A {accounts}"
    )
    await asyncio.to_thread(run_program, *java, f"@{data_directory.path / 'args'}")
    broker = ChildProcess("kafka", [*java, "kafka.Kafka", file], data_directory)
    exit_stack.push_async_callback(broker.kill)
    broker.spawn()
    grants = {}
    for name, user in zip(names, users, strict=True):
        for acl in user["spec"]["authorization"]["acls"]:
            kind, resource, pattern = acl["resource"].values()
            pattern = pattern.replace("prefix", "prefixed")
            text = f"--allow-principal User:{name} --resource-pattern-type {pattern}"
            text += "".join(f" --operation {operation}" for operation in acl["operations"])
            grants.setdefault(text, []).append(f"--{kind}={resource}")
    for text, resources in grants.items():
        command = "org.apache.kafka.tools.AclCommand", "--bootstrap-server", internal, "--add", *text.split()
        await asyncio.to_thread(run_program, *java, *command, *resources)
    return secure


async def start_mongo(exit_stack, data_directory, mongod, cert, pem):
    mongo = ReplicaSet(data_directory, mongod)
    tls = "--tlsMode", "allowTLS", "--tlsCertificateKeyFile", pem, "--tlsCAFile", cert
    mongo.nodes[0].command = [*mongo.nodes[0].command, *tls, "--tlsAllowConnectionsWithoutCertificates"]
    exit_stack.push_async_callback(mongo.nodes[0].kill)
    await mongo.start()
    [user] = yaml.safe_load((OPERATORS / "mongodb.yaml").read_text())["spec"]["users"]
    roles = [{"role": item["name"], "db": item["db"]} for item in user["roles"]]
    url = mongo.env["CALLUP_MONGO_URL"]
    with MongoClient(url) as client:
        client.admin.command(
            "createUser", "limited", pwd=data_directory.ensure_secret("limited"), roles=roles
        )
    return f"mongodb://limited:{data_directory.ensure_secret('limited')}@{url.partition('@')[2]}"


def render_containers(server, secrets, cert):
    """Each container's command and variables, with what a cluster would supply filled in."""
    containers = {}
    for item in render_chart(
        "operators", "--set", f"kafka.servers={{{server}}},kafka.replicas=1,kafka.partitions=2"
    ):
        if item["kind"] in ("Job", "Deployment"):
            [container] = item["spec"]["template"]["spec"]["containers"]
            env = {
                entry["name"]: entry.get("value")
                or secrets[tuple(entry["valueFrom"]["secretKeyRef"].values())]
                for entry in container["env"]
            }
            containers[container["name"]] = (
                container["args"],
                env | {k: str(cert) for k in env if k.endswith("_FILE")},
            )
    return containers


@pytest.fixture(scope="module")
async def secure_installation(tmp_path_factory):
    async with AsyncExitStack() as exit_stack:
        data_directory = exit_stack.enter_context(lock_data_directory(tmp_path_factory.mktemp("secure")))
        jdk, mongod, jars = [
            await asyncio.to_thread(get)
            for get in (binaries.ensure_java, binaries.ensure_mongod, binaries.ensure_kafka_jars)
        ]
        maven = MavenContext(repo_cache=data_directory.ensure_subdirectory("maven"), local_repos=[])
        tools = [
            maven.project("org.apache.kafka", name).at_version(binaries.KAFKA_VERSION).artifact().resolve()
            for name in ("kafka-tools", "kafka-tools-api")
        ]
        java = [jdk, "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", ":".join(map(str, [jars / "*", *tools]))]
        cert, pem = create_certificate(data_directory.path, "servers")
        server, url = await asyncio.gather(
            start_kafka(exit_stack, data_directory, java, pem),
            start_mongo(exit_stack, data_directory, mongod, cert, pem),
        )
        secrets = {
            ("callup-signing", "keys"): data_directory.ensure_secret("signing"),
            ("callup", "password"): data_directory.ensure_secret("callup"),
            ("callup-mongo", "connectionString.standard"): url,
        }
        containers = render_containers(server, secrets, cert)
        ports = {name: data_directory.allocate_port(name) for name in SERVICE_MODULES}
        arguments, env = containers.pop("install")
        await run_callup(*arguments, env=env)
        children = []
        for name, (arguments, container_env) in containers.items():
            listening = {
                "CALLUP_PORT": str(ports[name]),
                "CALLUP_METRICS_PORT": str(data_directory.allocate_port(f"{name}-metrics")),
            }
            children.append(
                ChildProcess(
                    name,
                    [CALLUP_EXECUTABLE, *arguments],
                    data_directory,
                    container_env | build_address_env(ports) | listening,
                )
            )
            exit_stack.push_async_callback(children[-1].kill)
        await run_concurrently(child.start() for child in children)
        await wait_until_ready(ports.values())
        env |= build_address_env(ports) | {"CALLUP_METRICS_PORT": ""}
        credentials = await run_callup(
            "ops", "workspace", "create", "Trial", "--owner", "Olive", "-o", "json", env=env
        )
        async with verify_installation(env["CALLUP_PUBLIC_URL"], json.loads(credentials.stdout)):
            yield SimpleNamespace(
                data_directory=data_directory, env=env, java=java, server=server, cert=cert, mongod=mongod
            )


async def test_ops_commands_need_no_additional_privilege(secure_installation):
    await run_callup("ops", "install", env=secure_installation.env | {"CALLUP_LOG_DAYS": "3"})
    await run_callup(
        "ops", "backup", secure_installation.data_directory.path / "backup", env=secure_installation.env
    )

    assert "/sign-in#" in (await run_callup("ops", "recover", "Owner", env=secure_installation.env)).stdout
    assert "survey" not in (secure_installation.data_directory.path / "logs/router.log").read_text()


async def test_kafkas_console_consumer_and_tail_read_the_public_topics_as_a_consumer(secure_installation):
    password = secure_installation.data_directory.ensure_secret("reports")
    properties = {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.jaas.config": f'{SCRAM} username="reports" password="{password}";',
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": secure_installation.cert,
    }
    file = write_properties(secure_installation.data_directory.path / "reports.properties", properties)
    env = {name: value for name, value in secure_installation.env.items() if "KAFKA" in name}
    env |= {"CALLUP_KAFKA_USERNAME": "reports", "CALLUP_KAFKA_PASSWORD": password}
    options = (
        f"--bootstrap-server {secure_installation.server} "
        f"--command-config {file} --group reports.java --from-beginning"
    )

    tail_lines = (
        await run_callup("events", "tail", "--no-follow", "-o", "json", env=env)
    ).stdout.splitlines()
    console = await asyncio.to_thread(
        run_program,
        *(*secure_installation.java, "org.apache.kafka.tools.consumer.ConsoleConsumer", *options.split()),
        *("--include", r"callup\..*", "--max-messages", len(tail_lines), "--timeout-ms", 60_000),
    )

    events = [read_event(line.encode()) for line in console.stdout.splitlines() if line.startswith("{")]
    assert {event.id for event in events} == {json.loads(line)["id"] for line in tail_lines}
    assert {"callup.agent.updated", "callup.comment.created", "callup.run.updated"} <= {
        e.type for e in events
    }


async def test_a_consumer_can_neither_read_an_internal_topic_nor_write_a_public_one(secure_installation):
    account = {
        "bootstrap_servers": secure_installation.server,
        "security_protocol": "SASL_SSL",
        "ssl_context": ssl.create_default_context(cafile=secure_installation.cert),
        "sasl_mechanism": "SCRAM-SHA-512",
        "sasl_plain_username": "reports",
        "sasl_plain_password": secure_installation.data_directory.ensure_secret("reports"),
    }
    for topic in ("triggers", "commands", "tasks", "results", "steps", "dead-letters"):
        consumer = AIOKafkaConsumer(f"callup.{topic}.v1", **account)
        with pytest.raises(TopicAuthorizationFailedError):
            await consumer.start()
        await consumer.stop()
    async with AIOKafkaProducer(**account) as producer:
        with pytest.raises(TopicAuthorizationFailedError):
            await producer.send_and_wait("callup.runs.v1", b"{}")


async def test_a_bad_certificate_or_a_standalone_mongodb_stops_a_service_with_one_line(secure_installation):
    data_directory = secure_installation.data_directory
    untrusted_cert = str(create_certificate(data_directory.path, "untrusted")[0])
    port = data_directory.allocate_port("standalone")
    options = (
        "--dbpath",
        data_directory.ensure_subdirectory("standalone"),
        "--bind_ip",
        "127.0.0.1",
        "--port",
        port,
        "--nounixsocket",
    )
    standalone = ChildProcess("standalone", [secure_installation.mongod, *options], data_directory)
    invalid_settings = [
        ("TLS", {"CALLUP_KAFKA_CA_FILE": untrusted_cert}),
        ("certificate", {"CALLUP_MONGO_CA_FILE": untrusted_cert}),
        ("standalone", {"CALLUP_MONGO_CA_FILE": "", "CALLUP_MONGO_URL": f"mongodb://127.0.0.1:{port}"}),
    ]
    standalone.spawn()
    try:
        for text, change in invalid_settings:
            result = await run_callup("serve", "router", env=secure_installation.env | change, status=2)
            [line] = (result.stdout + result.stderr).splitlines()
            assert text in line
    finally:
        await standalone.kill()
