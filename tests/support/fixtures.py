"""Fixtures that provide real servers and real services."""

from contextlib import AsyncExitStack

import pytest

from tests.support.parallel import run_session_servers
from tests.support.stack import Stack, run_stack

_REPORTED_LOG_LINES, _REPORTED_LINE_CHARACTERS = 5, 3000


@pytest.fixture(scope="session")
async def servers(pytestconfig, tmp_path_factory):
    """Kafka and MongoDB, shared by all tests. `servers.env` has their `CALLUP_*` variables."""
    async with run_session_servers(pytestconfig, tmp_path_factory.mktemp("servers")) as servers:
        yield servers


@pytest.fixture(scope="session")
async def stack(servers, tmp_path_factory):
    """The four services, shared by the tests of one worker. A test that stops one must restart it."""
    async with run_stack(tmp_path_factory.mktemp("stack"), servers) as stack:
        yield stack


@pytest.fixture
async def private_stack(servers, tmp_path_factory):
    """A factory of stacks that stop with the test: `await private_stack(dedicated_servers=True, env={})`."""
    async with AsyncExitStack() as exit_stack:

        async def start_stack(*, dedicated_servers=False, size=1, env=None):
            directory = tmp_path_factory.mktemp("stack")
            return await exit_stack.enter_async_context(
                run_stack(directory, None if dedicated_servers else servers, size=size, env=env)
            )

        yield start_stack


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Add the end of each service's log to the report of a failed test."""
    report = yield
    stack = getattr(item, "funcargs", {}).get("stack")
    if report.failed and report.when == "call" and isinstance(stack, Stack):
        for name, child in stack.children.items():
            lines = stack.read_log(name).splitlines()[-_REPORTED_LOG_LINES:]
            report.sections.append(
                (str(child.log_path), "\n".join(line[:_REPORTED_LINE_CHARACTERS] for line in lines))
            )
    return report
