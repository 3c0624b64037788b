"""The lifecycle of one `callup start`. The tests share its data directory, and each leaves it usable."""

import json
import signal
import stat
import sys
from contextlib import ExitStack

import aiohttp
import psutil
import pytest
from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaError
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from callup_local import environment
from callup_local.data_directory import HOST, lock_data_directory
from callup_local.processes import ChildProcess
from tests.e2e.local.kafka_reader import assert_reads_public_topics_only
from tests.e2e.local.stacks import LocalStack
from tests.support.waiting import filter_alive, wait_until

CHILDREN = ["mongo-1", "kafka-1", "comments", "router", "scheduler", "runtime-gateway"]


@pytest.fixture(scope="module")
def ensure_started(tmp_path_factory):
    """Returns the stack that runs in the shared directory, and restarts it if it has exited."""
    directory, starts = tmp_path_factory.mktemp("start") / "my données", []
    with ExitStack() as exit_stack:

        async def get_running_stack():
            if not starts or starts[-1].process.poll() is not None:
                starts.append(
                    exit_stack.enter_context(LocalStack(directory, port=starts[0].port if starts else None))
                )
            return await starts[-1].wait_until_ready()

        yield get_running_stack


@pytest.fixture
async def local(ensure_started):
    return await ensure_started()


def read_stack_state(local):
    return json.loads((local.directory / "stack.json").read_text())


async def test_credentials_grant_access_to_api_and_public_topics(local):
    credentials = local.credentials

    assert credentials["url"] == f"http://{HOST}:{local.port}"
    me = await local.api.request("GET", "/v1/me")
    assert (me["id"], me["role"]) == (credentials["member_id"], "owner")
    issue = await local.api.request("POST", "/v1/issues", {"title": "Seen from outside"})
    await assert_reads_public_topics_only(credentials["kafka"], issue["id"])


async def test_all_processes_listen_only_on_loopback(local):
    listening = {
        connection.laddr
        for process in local.list_descendants()
        for connection in process.net_connections("all")
        if connection.status == psutil.CONN_LISTEN
    }

    assert listening == {(HOST, port) for port in read_stack_state(local)["ports"].values()}


async def test_secrets_are_absent_from_readable_files_logs_and_command_lines(local):
    secrets = [*read_stack_state(local)["secrets"].values(), local.credentials["token"]]

    for path in (local.directory, *local.directory.iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) in (0o600, 0o700), path
    visible_texts = [" ".join(process.cmdline()) for process in local.list_descendants()]
    visible_texts += [local.output, *(log.read_text() for log in (local.directory / "logs").iterdir())]
    assert not [secret for secret in secrets if any(secret in text for text in visible_texts)]


async def test_mongodb_rejects_unauthenticated_client(local):
    with MongoClient(environment.load_variables(local.directory)["CALLUP_MONGO_URL"]) as owner:
        assert any(name.startswith("callup") for name in owner.list_database_names())

    with MongoClient(HOST, read_stack_state(local)["ports"]["mongo-1"], directConnection=True) as other:
        for command in ({"listDatabases": 1}, {"createUser": "me", "pwd": "mine", "roles": ["root"]}):
            with pytest.raises(OperationFailure, match="requires authentication"):
                other.admin.command(command)


@pytest.mark.parametrize(
    ("listener", "mechanism", "user"),
    [
        ("kafka-1", "SCRAM-SHA-512", "callup"),
        ("kafka-1", "PLAIN", "node"),
        ("kafka-1-controller", "PLAIN", "node"),
    ],
)
@pytest.mark.parametrize("protocol", ["PLAINTEXT", "SASL_PLAINTEXT"])
async def test_kafka_rejects_unauthenticated_client(local, listener, mechanism, user, protocol):
    port = read_stack_state(local)["ports"][listener]
    other = AIOKafkaConsumer(
        bootstrap_servers=f"{HOST}:{port}",
        security_protocol=protocol,
        sasl_mechanism=mechanism,
        sasl_plain_username=user,
        sasl_plain_password="a guess",
    )
    try:
        with pytest.raises(KafkaError):
            await other.start()
    finally:
        await other.stop()


async def test_second_start_in_same_directory_fails_without_side_effects(local):
    children, credentials = local.list_descendants(), local.credentials

    with LocalStack(local.directory) as second:
        assert await second.wait_for_exit() == 1

    [line] = second.output.splitlines()
    assert "already running" in line
    assert filter_alive(*children) == children
    assert json.loads((local.directory / "credentials.json").read_text()) == credentials


async def test_killed_children_are_restarted_without_data_loss(local):
    issue = await local.api.request("POST", "/v1/issues", {"title": "Before the deaths"})
    dead = {name: local.get_child_process(name) for name in CHILDREN}

    for process in dead.values():
        process.kill()

    async def is_ready(name):
        url = f"http://{HOST}:{read_stack_state(local)['ports'][name]}/readyz"
        try:
            async with aiohttp.request("GET", url) as response:
                return response.ok
        except aiohttp.ClientError:
            return False

    for name in CHILDREN:
        await local.wait_for_output(f"{name} was killed by signal 9")
    for name in CHILDREN[2:]:
        await wait_until(lambda name=name: is_ready(name))
    assert (await local.api.request("GET", f"/v1/issues/{issue['id']}"))["title"] == "Before the deaths"
    assert len(local.list_descendants()) == len(CHILDREN)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
async def test_terminated_stack_leaves_no_process_and_keeps_data(local, ensure_started, number):
    issue = await local.api.request("POST", "/v1/issues", {"title": "To be kept"})
    children, before, ports = local.list_descendants(), local.credentials, read_stack_state(local)["ports"]

    local.process.send_signal(number)

    assert await local.wait_for_exit() == (0 if number == signal.SIGINT else -number)
    if number == signal.SIGINT:
        assert not filter_alive(*children)
    elif sys.platform == "linux":
        await wait_until(lambda: not filter_alive(*children))
    # Simulates an orphan on a system without PR_SET_PDEATHSIG. The next start must kill it.
    with lock_data_directory(local.directory) as data_directory:
        orphan = ChildProcess(
            "orphan", [sys.executable, "-c", "import time; time.sleep(300)"], data_directory
        )
        orphan.spawn()
        await wait_until((local.directory / "pids/orphan.pid").exists)
    (local.directory / "credentials.json").write_text("never read")
    try:
        restarted = await ensure_started()
        assert not orphan.is_running
    finally:
        await orphan.kill()
        (local.directory / "pids/orphan.pid").unlink()
    assert not filter_alive(*children)
    assert read_stack_state(restarted)["ports"] == ports
    assert restarted.credentials == before
    assert len(await restarted.api.list_all("/v1/tokens")) == 1
    assert (await restarted.api.request("GET", f"/v1/issues/{issue['id']}"))["title"] == "To be kept"
