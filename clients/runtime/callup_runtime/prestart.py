"""A pool of tools that are started before their task arrives, which hides their start-up time.

A prestarted tool either has a pair's session loaded, for a follow-up, or waits in a spare directory, for an
agent's next issue. It has no token and no prompt, and only a run with an equal `LaunchSpec` uses it.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from callup_contracts.frames import Task
from callup_runtime.errors import DaemonError, RunFailedError
from callup_runtime.settings import Settings
from callup_runtime.tools.adapter import LaunchSpec, ToolAdapter
from callup_runtime.workdirs.pairs import Pair, PairStore

type AdapterFactory = Callable[[Pair], ToolAdapter | None]

_IDLE_TIMEOUT_SECONDS = 900


class PrestartPool:
    def __init__(self, pairs: PairStore, on_change: Callable[[], None]) -> None:
        self._pairs, self._on_change = pairs, on_change
        self._tools: dict[str, ToolAdapter] = {}
        """By pair key or spare key, oldest first."""
        self._spares: dict[str, Pair] = {}
        self._spare_preparations: dict[str, asyncio.Task[None]] = {}
        self._megabytes_by_tool: dict[str, float] = {}
        """By tool name, the resident memory that was last measured after a handshake."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._evictions: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._tools)

    def has_capacity(self, count: int, tool_name: str, settings: Settings) -> bool:
        """Whether `count` processes of the tool would fit in an empty pool."""
        megabytes = count * self._megabytes_by_tool.get(tool_name, 0)
        return count <= settings.prestart_tools and megabytes < settings.prestart_megabytes

    def add_tool(self, key: str, tool: ToolAdapter, settings: Settings) -> None:
        self.evict_tool(key)
        self._tools[key] = tool
        self._enforce_limits(settings)
        self._spawn_task(self._monitor_tool(key, tool, settings))
        self._on_change()

    def add_spare(self, task: Task, create_adapter: AdapterFactory, settings: Settings) -> None:
        key = _build_spare_key(task)
        if key in self._tools:
            # It becomes the newest entry.
            self._tools[key] = self._tools.pop(key)
        elif key not in self._spare_preparations:
            self._spare_preparations[key] = self._spawn_task(
                self._prepare_spare(key, task, create_adapter, settings)
            )

    async def adopt_spare(self, task: Task, pair: Pair) -> None:
        """Assign the agent's spare directory, if any, and its prestarted tool to a new `pair`."""
        key = _build_spare_key(task)
        if pair.ready or pair.directory.exists() or key not in self._spares:
            return
        spare = self._spares.pop(key)
        self._tools[pair.key] = self._tools.pop(key)
        is_unchanged = False
        try:
            is_unchanged = await self._pairs.adopt_spare(spare, pair)
        finally:
            # The tool may have loaded the repository's instructions from the previous commit.
            if not is_unchanged:
                self.evict_tool(pair.key)
            if not pair.ready:
                self._spawn_task(self._pairs.discard_spare(spare))

    async def take_tool(self, key: str, launch: LaunchSpec) -> ToolAdapter | None:
        """Remove the tool of `key` from the pool. It is terminated if it does not match `launch`."""
        tool = self._tools.pop(key, None)
        if tool and (tool.launch != launch or tool.is_finished):
            await asyncio.shield(self._spawn_task(tool.terminate()))
            return None
        return tool

    def evict_tool(self, key: str) -> None:
        if tool := self._tools.pop(key, None):
            eviction = self._spawn_task(self._terminate_tool(tool, self._spares.pop(key, None)))
            self._evictions.add(eviction)
            eviction.add_done_callback(self._evictions.discard)

    async def evict_and_wait(self, key: str) -> None:
        """Like `evict_tool`, but returns once every evicted tool has exited."""
        self.evict_tool(key)
        if self._evictions:
            await asyncio.wait(self._evictions)

    def evict_all(self) -> None:
        for preparation in self._spare_preparations.values():
            preparation.cancel()
        self._spare_preparations.clear()
        for key in list(self._tools):
            self.evict_tool(key)

    async def close(self) -> None:
        self.evict_all()
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def _prepare_spare(
        self, key: str, task: Task, create_adapter: AdapterFactory, settings: Settings
    ) -> None:
        spare, tool = self._pairs.create_spare(task), None
        try:
            with suppress(RunFailedError, OSError, DaemonError):
                await self._pairs.prepare_directory(spare)
                tool = create_adapter(spare)
        finally:
            self._spare_preparations.pop(key, None)
            if tool is None:
                self._spawn_task(self._pairs.discard_spare(spare))
        if tool:
            self._spares[key] = spare
            self.add_tool(key, tool, settings)

    async def _monitor_tool(self, key: str, tool: ToolAdapter, settings: Settings) -> None:
        """Start `tool`, and evict it when it exits or reaches the idle timeout."""
        with suppress(RunFailedError, OSError, TimeoutError):
            if self._tools.get(key) is tool:
                async with asyncio.timeout(_IDLE_TIMEOUT_SECONDS):
                    await tool.wait_until_ready()
                    self._megabytes_by_tool[tool.launch.tool] = tool.process.measure_resident_megabytes()
                    self._enforce_limits(settings)
                    await asyncio.shield(tool.process.exit_status)
        # `adopt_spare` may have changed its key.
        for current_key, pooled_tool in list(self._tools.items()):
            if pooled_tool is tool:
                self.evict_tool(current_key)
                self._on_change()

    async def _terminate_tool(self, tool: ToolAdapter, spare: Pair | None) -> None:
        await tool.terminate()
        if spare:
            await self._pairs.discard_spare(spare)

    def _enforce_limits(self, settings: Settings) -> None:
        while len(self._tools) > settings.prestart_tools:
            self.evict_tool(next(iter(self._tools)))
        while self._estimate_megabytes() > settings.prestart_megabytes:
            self.evict_tool(next(iter(self._spares or self._tools)))

    def _estimate_megabytes(self) -> float:
        return sum(self._megabytes_by_tool.get(tool.launch.tool, 0) for tool in self._tools.values())

    def _spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _build_spare_key(task: Task) -> str:
    return f"{task.agent_id} {task.project and task.project.repository}"
