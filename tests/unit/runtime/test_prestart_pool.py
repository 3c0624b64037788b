"""The limits of the pool of prestarted tools."""

import asyncio
from types import SimpleNamespace

import pytest

from callup_runtime.prestart import PrestartPool
from callup_runtime.settings import Settings
from tests.support.waiting import wait_until


class FakeAdapter:
    def __init__(self, megabytes):
        self.is_terminated = False
        self.launch = SimpleNamespace(tool="claude")
        self.process = SimpleNamespace(
            measure_resident_megabytes=lambda: megabytes, exit_status=asyncio.Future()
        )

    async def wait_until_ready(self):
        pass

    async def terminate(self):
        self.is_terminated = True
        self.process.exit_status.set_result(0)


@pytest.mark.parametrize(("max_megabytes", "expected_count"), [(1000, 3), (250, 2), (50, 0)])
async def test_oldest_tools_are_evicted_to_meet_limits(max_megabytes, expected_count):
    pool, tools = PrestartPool(None, lambda: None), [FakeAdapter(megabytes=100) for _ in range(5)]
    for index, tool in enumerate(tools):
        pool.add_tool(str(index), tool, Settings(prestart_tools=3, prestart_megabytes=max_megabytes))

    evicted_count = len(tools) - expected_count
    await wait_until(lambda: sum(tool.is_terminated for tool in tools) == evicted_count)

    assert [tool for tool in tools if not tool.is_terminated] == tools[evicted_count:]
    await pool.close()
