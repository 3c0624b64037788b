import pytest

from tests.support.computer import Computer
from tests.support.fake_gateway import FakeGateway
from tests.support.model_server import ScriptedModelServer


@pytest.fixture(scope="session")
async def model():
    async with ScriptedModelServer() as server:
        yield server


@pytest.fixture
async def isolated_gateway():
    async with FakeGateway() as server:
        yield server


@pytest.fixture
async def isolated_computer(isolated_gateway, tmp_path):
    """It has no coding tool, and its daemon is not started."""
    computer = Computer(tmp_path / "computer", isolated_gateway.url, "the-owners-token")
    yield computer
    await computer.stop()


@pytest.fixture(scope="module")
async def gateway():
    async with FakeGateway() as server:
        yield server
