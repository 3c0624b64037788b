"""`callup start` with replicas, and behind a proxy."""

import psutil

from callup_local import environment
from callup_local.data_directory import find_free_port
from tests.e2e.local.stacks import LocalStack
from tests.support.servers import drop_topics_and_databases
from tests.support.stack import generate_prefix
from tests.support.waiting import wait_until


async def test_balancer_address_survives_replica_failure(servers, tmp_path):
    gateway_port, data_directory = find_free_port(), tmp_path / "stack"
    options = ("--replicas", "2", "--listen", "127.0.0.2", "--gateway-port", str(gateway_port))
    env = servers.env | {"CALLUP_PREFIX": generate_prefix()}
    with LocalStack(
        data_directory, *options, "--public-url", "HTTPS://callup.example.com/", env=env
    ) as local:
        await local.wait_until_ready()
        listening = {
            connection.laddr
            for connection in psutil.Process(local.process.pid).net_connections()
            if not connection.raddr
        }
        assert {port for host, port in listening if host == "127.0.0.2"} == {local.port, gateway_port}

        (killed := local.get_child_process("comments-1")).kill()
        await wait_until(lambda: not killed.is_running())

        for _ in range(4):
            runtime = await local.api.request("POST", "/v1/runtimes", {"name": "laptop"})
        assert runtime["connect_url"] == "wss://callup.example.com/v1/connect"
    await drop_topics_and_databases(environment.parse_settings(environment.load_variables(data_directory)))
