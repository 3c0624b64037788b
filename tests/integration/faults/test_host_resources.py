"""A full disk and a low open-file limit. `/dev/full` and RLIMIT_NOFILE need no privileges."""

import socket

import psutil
import pytest

from callup_local.data_directory import HOST
from callup_local.errors import StackError
from callup_local.processes import ChildProcess
from tests.support.api import Client
from tests.support.waiting import wait_until


async def test_api_accepts_comments_when_its_log_cannot_be_written(stack, team, issue):
    original, port = stack.get_child("comments"), stack.data_directory.allocate_port("full-disk")
    variables = {**original.env, "CALLUP_PORT": str(port), "CALLUP_INSTANCE_ID": "full-disk"}
    replica = ChildProcess("full-disk", original.command, stack.data_directory, variables)
    client = Client(team.http, f"http://{HOST}:{port}", team.owner.token)

    async def is_ready():
        try:
            return (await client.send("GET", "/readyz"))[0] == 200
        except OSError:
            return False

    with open("/dev/full", "wb") as full_device:  # noqa: PTH123
        replica.spawn(stdout=full_device.fileno())
    try:
        await replica.wait_until(is_ready)

        status, _ = await client.send("POST", f"/v1/issues/{issue['id']}/comments", {"body": "stored"})

        assert status == 201
        assert "Cannot write the log. The disk is full" in replica.log_path.read_text()
    finally:
        assert await replica.stop() == 0


async def test_running_service_logs_that_it_has_reached_the_open_file_limit(stack):
    process = psutil.Process(stack.get_child("router").pid)
    soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_NOFILE)
    process.rlimit(psutil.RLIMIT_NOFILE, (8, hard_limit))
    try:
        await wait_until(lambda: "The open-file limit of 8 is reached" in stack.read_log("router"))
    finally:
        process.rlimit(psutil.RLIMIT_NOFILE, (soft_limit, hard_limit))


async def test_service_that_cannot_start_names_the_open_file_limit(stack):
    router = stack.get_child("router")
    command = ["/bin/sh", "-c", 'ulimit -n 20 && exec "$@"', "sh", *router.command]
    variables = {
        **router.env,
        "CALLUP_PORT": str(stack.data_directory.allocate_port("few-files")),
        "CALLUP_INSTANCE_ID": "few",
    }

    with pytest.raises(StackError, match="open-file limit of 20") as failure:
        await ChildProcess("few-files", command, stack.data_directory, variables).run()

    assert "password" not in str(failure.value)


async def test_unreachable_kafka_error_does_not_mention_password(stack):
    with socket.socket() as unused:
        unused.bind((HOST, 0))
        router = stack.get_child("router")
        variables = {**router.env, "CALLUP_KAFKA_SERVERS": f"{HOST}:{unused.getsockname()[1]}"}

        with pytest.raises(StackError, match="Kafka cannot be reached") as failure:
            await ChildProcess("no-kafka", router.command, stack.data_directory, variables).run()

    assert "password" not in str(failure.value)
