"""A real daemon in a temporary home directory, with real tools that use only the scripted model."""

import asyncio
import importlib.util
import json
import platform
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil

from tests.support.paths import CODING_TOOLS_DIRECTORY
from tests.support.waiting import wait_until

NODE_MODULES = CODING_TOOLS_DIRECTORY / "node_modules"
REAL_TOOLS = ("claude", "codex", "opencode", "gemini")
CODEX_CONFIG = """
model = "scripted"
model_provider = "scripted"

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


def get_tool_binary(tool):
    machine = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
    path = {
        "claude": Path(importlib.util.find_spec("claude_agent_sdk").origin).parent / "_bundled" / "claude",
        "opencode": NODE_MODULES / f"opencode-{sys.platform}-{machine}" / "bin" / "opencode",
    }.get(tool, NODE_MODULES / ".bin" / tool)
    assert path.exists(), f"{path} is missing: `make test` installs it"
    return path


def write_offline_configuration(home, url):
    """Configure each tool to use the scripted model at `url`, and return the variables to set."""
    (home / ".codex").mkdir(parents=True)
    (home / ".codex" / "config.toml").write_text(CODEX_CONFIG.format(url=url))
    (home / ".gemini").mkdir()
    gemini = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"maxAttempts": 1},
        "model": {"name": "gemini-2.5-flash"},
    }
    (home / ".gemini" / "settings.json").write_text(json.dumps(gemini))
    (home / ".gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.com\n")
    (home / ".npmrc").write_text("offline=true\n")
    (home / "opencode-models.json").write_text("{}")
    models = {name: {"name": name, "limit": {"context": 200_000, "output": 8000}} for name in ("one", "two")}
    provider = {
        "npm": "@ai-sdk/anthropic",
        "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
        "models": models,
    }
    opencode = {
        "model": "scripted/one",
        "enabled_providers": ["scripted"],
        "provider": {"scripted": provider},
    }
    return {
        **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "dummy-key"),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), url),
        # The scripted model refuses to proxy, so update checks and telemetry never leave loopback.
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), url),
        "NO_PROXY": "localhost,127.0.0.1,::1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "OPENCODE_CONFIG_CONTENT": json.dumps(opencode),
        # Loading the catalog of public models takes half of OpenCode's start-up time.
        "OPENCODE_MODELS_PATH": str(home / "opencode-models.json"),
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
    }


class Computer:
    def __init__(self, root, url, token, model=None, tools=()):
        self.root, self.home = root, root / "home"
        self.runtime_directory = root / "callup" / "runtime"
        self.log = root / "daemon.log"
        self.process = None
        self.runtime_directory.mkdir(parents=True)
        self.home.mkdir()
        (root / "bin").mkdir()
        (root / "tmp").mkdir(mode=0o700)
        for tool in tools:
            (root / "bin" / tool).symlink_to(get_tool_binary(tool))
        (root / "bin" / "node").symlink_to(shutil.which("node"))
        (root / "bin" / "git").symlink_to(shutil.which("git"))
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{root / 'bin'}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TMPDIR": str(root / "tmp"),
            "XDG_RUNTIME_DIR": str(root / "tmp"),
            "CALLUP_HOME": str(self.runtime_directory.parent),
            "CALLUP_URL": url,
            "CALLUP_TOKEN": token,
            **(write_offline_configuration(self.home, model.url) if model else {}),
        }
        # A setting with a missing program hides a tool that is installed in a system directory.
        self.settings = {
            "tools": {
                name: {"command": ["/absent"]} for name in REAL_TOOLS if self._is_system_tool(name, tools)
            }
        }
        self.configure()

    def _is_system_tool(self, name, tools):
        return name not in tools and shutil.which(name, path=self.env["PATH"]) is not None

    def configure(self, tools=(), **settings):
        self.settings |= settings
        self.settings["tools"].update(tools)
        (self.runtime_directory / "settings.json").write_text(json.dumps(self.settings))

    async def start(self, *options):
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *self._build_command("start", *options),
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    async def wait_until_online(self):
        def is_connected():
            assert self.process.returncode is None, self.log.read_text()
            return self.read_status().get("pid") == self.process.pid and self.read_status()["online"]

        await wait_until(is_connected)
        return self.read_status()["runtime_id"]

    async def stop(self, *, kill=False):
        if self.process and self.process.returncode is None:
            (self.process.kill if kill else self.process.terminate)()
            await asyncio.wait_for(self.process.wait(), 60)

    @asynccontextmanager
    async def run_daemon(self):
        """Yield the runtime's id once the daemon is connected."""
        try:
            await self.start()
            yield await self.wait_until_online()
        finally:
            await self.stop()

    async def run_cli(self, *arguments):
        """Run `callup runtime ARGUMENTS`, and return its exit status and its combined output."""
        process = await asyncio.create_subprocess_exec(
            *self._build_command(*arguments),
            env=self.env,
            cwd=self.root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        output, _ = await process.communicate()
        return process.returncode, output.decode()

    def _build_command(self, *arguments):
        return sys.executable, "-m", "callup_cli", "runtime", *arguments

    def read_status(self):
        file = self.runtime_directory / "private" / "status.json"
        return json.loads(file.read_text()) if file.exists() else {}

    def find_working_directory(self, issue_key):
        """The working directory of an issue that has one agent."""
        return next(
            (path.resolve() for path in (self.runtime_directory / "work").glob(f"{issue_key.lower()}-*")),
            None,
        )

    def list_descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)
