"""A pytest plugin for `--numprocesses`: shared servers, work distribution and port ranges for xdist workers.

Workers share one Kafka and one MongoDB. Each stack has a unique prefix, so tests must not change or assert on
server-wide state; those that do start dedicated servers.
"""

import asyncio
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import pytest

from callup_local import data_directory
from tests.support.paths import ROOT
from tests.support.servers import get_external_server_env, run_servers
lazy from tests.support.containers import run_containers

_SLOWEST_DIRECTORIES = (
    "e2e/local",
    "e2e/runtime",
    "chaos",
    "integration/migration",
    "integration/faults",
    "deploy",
    "e2e/web",
    "e2e",
    "docs",
    "integration",
)
"""Scheduled in this order, so that the run does not end with one worker in a long file."""
_CALLUP_START_GROUP = "callup-start"
_WORKER_PORTS = range(10_000, 20_000)
"""Below the range from which a `callup start` subprocess allocates."""
_SERVER_ENV_KEY = pytest.StashKey[dict[str, str]]()

runs_callup_start = pytest.mark.xdist_group(_CALLUP_START_GROUP)
"""Keeps a test on the worker that runs `tests/e2e/local`.

A port is not reserved between its allocation and its use, so concurrent starts could choose the same one.
"""


@asynccontextmanager
async def run_session_servers(config, directory):
    """Uses the controller's servers in a worker, else containers, external servers or new processes."""
    async with AsyncExitStack() as exit_stack:
        if _is_worker(config):
            external_env = config.workerinput["server_env"]
        elif config.getoption("containers"):
            external_env = exit_stack.enter_context(run_containers())
        else:
            external_env = get_external_server_env()
        yield await exit_stack.enter_async_context(run_servers(directory, external_env))


def _is_worker(config):
    return hasattr(config, "workerinput")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """In the controller, start the servers before xdist starts the workers."""
    config = session.config
    if not config.pluginmanager.has_plugin("dsession"):
        return
    directory = tempfile.TemporaryDirectory(prefix="callup-test-servers-")
    runner, exit_stack = asyncio.Runner(), AsyncExitStack()
    # Clean-up functions run in reverse order.
    config.add_cleanup(directory.cleanup)
    config.add_cleanup(runner.close)
    config.add_cleanup(lambda: runner.run(exit_stack.aclose()))
    servers = runner.run(exit_stack.enter_async_context(run_session_servers(config, Path(directory.name))))
    config.stash[_SERVER_ENV_KEY] = servers.env


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["server_env"] = node.config.stash[_SERVER_ENV_KEY]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """The unit of work is a file, unless an `xdist_group` mark names a larger one."""
    if not _is_worker(config):
        return
    for item in items:
        if item.path.is_relative_to(ROOT / "tests/e2e/local"):
            item.add_marker(runs_callup_start)
        elif not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))
    items.sort(key=_get_schedule_index)


def _get_schedule_index(item):
    for index, directory in enumerate(_SLOWEST_DIRECTORIES):
        if item.path.is_relative_to(ROOT / "tests" / directory):
            return index
    return len(_SLOWEST_DIRECTORIES)


@pytest.fixture(scope="session", autouse=True)
def _worker_port_range(pytestconfig):
    """Gives each worker a disjoint range of ports to allocate from."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        if _is_worker(pytestconfig):
            worker_count = pytestconfig.workerinput["workercount"]
            worker_index = int(pytestconfig.workerinput["workerid"].removeprefix("gw")) % worker_count
            monkeypatch.setattr(data_directory, "_PORTS", _WORKER_PORTS[worker_index::worker_count])
        yield
