"""Fixtures that give each test a new workspace."""

from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import pytest

from callup_comments.operator import open_operator
from tests.support.api import Client, FakeRuntime


class Team:
    """A workspace whose owner is named Olive. `credentials` has `workspace_id`, `member_id` and `token`."""

    def __init__(self, http, url, credentials):
        self.http, self.url, self.id = http, url, credentials["workspace_id"]
        self.owner = Client(http, url, credentials["token"], credentials["member_id"], "Olive")
        self.runtimes = []

    def create_client(self, token):
        return Client(self.http, self.url, token)

    def create_run_client(self, task):
        return self.create_client(task["token"])

    async def add_member(self, name, role="member"):
        invitation = await self.owner.post("/v1/invitations", {"role": role})
        member = await self.create_client(None).post(
            "/v1/members", {"code": invitation["code"], "name": name}
        )
        return Client(self.http, self.url, member["token"], member["id"], name)

    async def add_runtime(self, owner=None, *, connect=True, shared=False, **hello_fields):
        owner = owner or self.owner
        runtime = FakeRuntime(owner, await owner.post("/v1/runtimes", {"name": "laptop", "shared": shared}))
        self.runtimes.append(runtime)
        return await runtime.connect(**hello_fields) if connect else runtime


@asynccontextmanager
async def create_team(stack, stack_operator=None):
    async with AsyncExitStack() as exit_stack:
        stack_operator = stack_operator or await exit_stack.enter_async_context(open_operator(stack.settings))
        http = await exit_stack.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
            )
        )
        team = Team(http, stack.url, await stack_operator.create_workspace("Test", "Olive"))
        try:
            yield team
        finally:
            for runtime in team.runtimes:
                await runtime.disconnect()


@pytest.fixture(scope="session")
async def stack_operator(stack):
    """Direct access to the shared stack. `stack_operator.db` is the comments service's database."""
    async with open_operator(stack.settings) as stack_operator:
        yield stack_operator


@pytest.fixture
async def team(stack, stack_operator):
    async with create_team(stack, stack_operator) as team:
        yield team


@pytest.fixture
async def other_team(stack, stack_operator):
    async with create_team(stack, stack_operator) as team:
        yield team


@pytest.fixture
async def runtime(team):
    return await team.add_runtime()


@pytest.fixture
async def ada(team, runtime):
    return await team.owner.create_agent("Ada", runtime)


@pytest.fixture
async def issue(team):
    return await team.owner.create_issue()
