"""Finds the tools that are installed on this computer."""

import asyncio
import os
import re
import shutil
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from callup_contracts.directory import Tool
from callup_runtime.errors import DaemonError
from callup_runtime.process.environment import select_variables
from callup_runtime.process.tool_process import CommandResult, run_command
from callup_runtime.settings import ProgramSettings, Settings
from callup_runtime.tools.acp import AcpAdapter
from callup_runtime.tools.adapter import ToolAdapter
from callup_runtime.tools.claude import ClaudeAdapter
from callup_runtime.tools.codex import CodexAdapter
from callup_runtime.tools.gemini import GeminiAdapter
from callup_runtime.tools.opencode import OpenCodeAdapter
from callup_runtime.tools.programs import EventProgramAdapter, TextProgramAdapter

KNOWN_ADAPTERS: dict[str, type[ToolAdapter]] = {
    "claude": ClaudeAdapter,
    "codex": CodexAdapter,
    "opencode": OpenCodeAdapter,
    "gemini": GeminiAdapter,
}
_PROTOCOL_ADAPTERS: dict[str, type[ToolAdapter]] = {
    "text": TextProgramAdapter,
    "events": EventProgramAdapter,
    "acp": AcpAdapter,
}
_SAMPLE_COMMAND = (sys.executable, "-IS", str(Path(__file__).parents[1] / "sample.py"))


@dataclass(frozen=True, kw_only=True)
class InstalledTool:
    name: str
    adapter_class: type[ToolAdapter]
    command: tuple[str, ...]
    version: str | None = None

    @property
    def descriptor(self) -> Tool:
        return Tool(name=self.name, version=self.version, steering=self.adapter_class.supports_steering)


@dataclass(frozen=True, kw_only=True)
class DiscoveryResult:
    tools: list[InstalledTool]
    """`sample` is last, because the first tool is the default."""
    errors: list[str]
    """One message for each tool that is installed or configured, but unusable."""


async def discover_tools(settings: Settings) -> DiscoveryResult:
    executables = {
        name: path for name in KNOWN_ADAPTERS if name not in settings.tools and (path := shutil.which(name))
    }
    results = [
        *await asyncio.gather(*(_probe_known_tool(name, path) for name, path in executables.items())),
        *(_resolve_program(name, program) for name, program in settings.tools.items() if name != "sample"),
        InstalledTool(
            name="sample",
            adapter_class=EventProgramAdapter,
            command=_SAMPLE_COMMAND,
            version=version("callup"),
        ),
    ]
    return DiscoveryResult(
        tools=[result for result in results if isinstance(result, InstalledTool)],
        errors=[str(result) for result in results if isinstance(result, DaemonError)],
    )


async def _probe_known_tool(name: str, path: str) -> InstalledTool | DaemonError:
    command = (str(Path(path).absolute()),)
    try:
        result = await run_tool_command(KNOWN_ADAPTERS[name], *command, "--version")
    except DaemonError as error:
        return error
    if result.exit_status:
        return DaemonError(
            f"`{path} --version` exited with status {result.exit_status}. Reinstall {name}. "
            f"Output: {result.output[-300:]}"
        )
    match = re.search(r"\d+\.\d+[\w.+-]*", result.output)
    return InstalledTool(
        name=name,
        adapter_class=KNOWN_ADAPTERS[name],
        command=command,
        version=match[0][:100] if match else None,
    )


def _resolve_program(name: str, program: ProgramSettings) -> InstalledTool | DaemonError:
    path = shutil.which(os.path.expanduser(program.command[0]))  # noqa: PTH111 (keeps a leading ./)
    if path is None:
        return DaemonError(
            f"The tool {name} needs {program.command[0]}, which is not a program on this computer."
        )
    command = (str(Path(path).absolute()), *program.command[1:])
    return InstalledTool(name=name, adapter_class=_PROTOCOL_ADAPTERS[program.protocol], command=command)


async def run_tool_command(adapter_class: type[ToolAdapter], *command: str) -> CommandResult:
    """Run a short command, such as `--version`, with the variables that the tool inherits."""
    environment = select_variables(os.environ, adapter_class.variable_patterns)
    return await run_command(command, environment | {"GEMINI_CLI_NO_RELAUNCH": "true"})
