"""Fixtures that run the CLI as members of each test's workspace."""

import pytest

from tests.support.cli import Cli
from tests.support.tcp_proxy import TcpProxy


@pytest.fixture
async def cli(team):
    return Cli(team.url, team.owner.token)


@pytest.fixture
async def bob(team):
    return Cli(team.url, (await team.add_member("Bob")).token)


@pytest.fixture
async def runtime_client(team):
    return await team.add_runtime()


@pytest.fixture
async def proxy(stack):
    async with TcpProxy(stack.ports["comments"]).listen() as proxy:
        yield proxy
