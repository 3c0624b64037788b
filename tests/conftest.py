"""Options and checks that apply to every test. The fixtures are in the plugins."""

import os
import signal

import pytest

from callup_local import environment
from tests.support.paths import ROOT

pytest_plugins = ["tests.support.parallel", "tests.support.fixtures", "tests.support.team"]


def pytest_addoption(parser):
    parser.addoption("--containers", action="store_true", help="run Kafka and MongoDB with testcontainers")


def pytest_configure():
    """A shell's background job ignores SIGINT, and subprocesses that tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.path.is_relative_to(ROOT / "tests/unit") and "servers" in item.fixturenames:
        pytest.fail(
            f"{item.name} depends on the `servers` fixture, which unit tests must not use. "
            "Move it to tests/integration.",
            pytrace=False,
        )


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment(tmp_path_factory):
    """Hides the developer's login and servers from the tests."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name in (*environment.filter_variables(os.environ), "CALLUP_URL", "CALLUP_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("CALLUP_HOME", str(tmp_path_factory.mktemp("home")))
        yield
