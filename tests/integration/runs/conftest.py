import pytest

from tests.integration.runs.scenario import RunScenario


@pytest.fixture
async def scenario(team):
    runtime = await team.add_runtime()
    agent = await team.owner.create_agent("Ada", runtime)
    return RunScenario(team, runtime, agent, await team.owner.create_issue())
