"""A data directory that the release's `callup start` wrote, including its Kafka and MongoDB."""

import aiohttp
import pytest

from callup_local import environment
from callup_ops.backup import write_backup
from callup_ops.backup_format import read_backup
from tests.deploy.programs import run_callup
from tests.e2e.local.kafka_reader import assert_reads_public_topics_only
from tests.e2e.local.stacks import LocalStack
from tests.support.api import Client
from tests.support.parallel import runs_callup_start
from tests.support.released import get_released_environment
from tests.support.waiting import wait_until


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
        yield session


@runs_callup_start
async def test_start_migrates_a_released_data_directory_and_keeps_its_credentials(http, tmp_path):
    directory, env = tmp_path / "data", {"CALLUP_HOME": str(tmp_path / "home")}
    with LocalStack(directory, env=env | get_released_environment()) as released:
        await released.wait_until_ready()
        owner = Client(http, released.credentials["url"], released.credentials["token"])
        runtime = await owner.post("/v1/runtimes", {"name": "laptop"})
        agent = await owner.create_agent(
            "Ada", runtime_id=runtime["id"], environment={"TOKEN": "secret-value"}
        )
        issue = await owner.create_issue("Written by the release")
        await owner.post_comment(issue, "@Ada first")
        [run] = await wait_until(lambda: owner.list_all("/v1/runs"))

        result = await run_callup("ops", "install", "--dir", directory, status=2)
        assert "Stop every replica of comments, router, runtime-gateway, scheduler" in result.stderr
        with (tmp_path / "backup").open("w+b") as file:
            write_backup(environment.parse_settings(environment.load_variables(directory)), file)
            file.seek(0)
            header, records = read_backup(file)
            assert (header.callup_backup, "end" in list(records)[-1]) == (1, True)

    with LocalStack(directory, port=released.port, env=env) as upgraded:
        await upgraded.wait_until_ready()
        comment = await owner.post_comment(issue, "@Ada second")

        await owner.wait_for_delivery(comment, run_id=run["id"])
        assert len(await owner.list_all(f"/v1/issues/{issue['id']}/comments")) == 2
        assert (await owner.get(f"/v1/agents/{agent['id']}"))["environment_names"] == ["TOKEN"]
        assert upgraded.credentials == released.credentials
        assert len(await owner.list_all("/v1/tokens")) == 1
        # In the release, this account also had the services' privileges.
        await assert_reads_public_topics_only(upgraded.credentials["kafka"], issue["id"])
