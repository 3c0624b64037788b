"""One installation that the release wrote and this version then migrated, shared by the tests here."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from pymongo import MongoClient

from callup_local.data_directory import lock_data_directory
from callup_ops.install import connect_and_set_up
from tests.integration.migration.dataset import write_dataset
from tests.support.released import ReleasedStack, run_released_cli
from tests.support.servers import connect_mongo, drop_topics_and_databases
from tests.support.stack import Stack
from tests.support.team import Team


@dataclass(kw_only=True)
class UpgradedInstallation:
    stack: Stack
    """This version's services, on the ports and with the keys that the release had."""
    team: Team
    data: SimpleNamespace
    """What `write_dataset` returned. Its clients and runtimes work against `stack`."""
    backup_path: Path
    """The release's backup of the data set."""
    mongo: MongoClient

    def get_database(self, service_name):
        return self.mongo[f"{self.stack.settings.prefix}_{service_name}"]


def pytest_itemcollected(item):
    """Writing the data set is slow, so the tests that use it run on one worker."""
    if "upgraded" in item.fixturenames:
        item.add_marker(pytest.mark.xdist_group("upgraded"))


@pytest.fixture(scope="session")
async def upgraded(servers, tmp_path_factory):
    directory = tmp_path_factory.mktemp("upgraded")
    backup_path = directory / "released.backup"
    async with AsyncExitStack() as exit_stack:
        with lock_data_directory(directory / "stack") as stack_directory:
            released = ReleasedStack(stack_directory, servers, {"CALLUP_LOG_DAYS": "365"})
            exit_stack.push_async_callback(drop_topics_and_databases, released.settings)
            connector = aiohttp.TCPConnector(force_close=True)
            http = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
            team = Team(
                await exit_stack.enter_async_context(http), released.url, await released.create_first_owner()
            )
            async with released.run_processes():
                data = await write_dataset(team)
                await run_released_cli("ops", "backup", backup_path, env=released.env)

        stack_directory = exit_stack.enter_context(lock_data_directory(directory / "stack"))
        stack = Stack(
            stack_directory, servers, {"CALLUP_PREFIX": released.settings.prefix}, dedicated_servers=False
        )
        async with connect_and_set_up(stack.settings):
            pass
        await exit_stack.enter_async_context(stack.run_processes())
        for runtime in team.runtimes:
            exit_stack.push_async_callback(runtime.disconnect)
        mongo = exit_stack.enter_context(connect_mongo(stack.settings, tz_aware=True))
        yield UpgradedInstallation(stack=stack, team=team, data=data, backup_path=backup_path, mongo=mongo)
