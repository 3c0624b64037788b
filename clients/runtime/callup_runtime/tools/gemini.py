"""The adapter for Gemini CLI, over ACP. It cannot be steered: a second prompt would cancel the first."""

import json

from callup_contracts.runs import Usage
from callup_runtime.json_types import JsonObject
from callup_runtime.tools.acp import AcpAdapter
from callup_runtime.tools.adapter import ProcessOptions
from callup_runtime.tools.autoload import AutoloadRules
from callup_runtime.tools.homes import ensure_symlink
from callup_runtime.tools.provider_settings import read_gemini_settings, read_gemini_variables
from callup_runtime.tools.session_files import import_gemini_sessions, relocate_gemini_sessions
from callup_runtime.tools.skills import install_skills

_APPROVAL_TOOLS = ["run_shell_command", "write_file", "replace", "web_fetch", "google_web_search"]
_LOGIN_FILES = ("oauth_creds.json", "google_accounts.json", "gemini-credentials.json")
# A repository's `.env` cannot change a variable that is set, even to an empty value.
_FIXED_VARIABLES = {
    # Gemini CLI starts no MCP server in an untrusted directory. `settings_paths` guards what trust enables.
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
    "GEMINI_CLI_NO_RELAUNCH": "true",
    # Each of these can name a path outside the working directory.
    "GEMINI_SYSTEM_MD": "false",
    "GEMINI_WRITE_SYSTEM_MD": "false",
    "GEMINI_CLI_IDE_WORKSPACE_PATH": "",
}
_ADMIN_VARIABLES = ("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH")


class GeminiAdapter(AcpAdapter):
    variable_patterns = ("GEMINI_*", "GOOGLE_*")
    settings_paths = (".gemini", ".env")
    autoload = AutoloadRules(
        instruction_names=("GEMINI.md",),
        loads_nested=True,
        expands_imports=True,
        paths=(".gemini", ".agents", ".env"),
        settings_files=(".gemini/settings.json",),
        path_keys=r"context\.includeDirectories|general\.plan\.directory|(adminP|p)olicyPaths",
        name_keys=r"context\.fileName",
        boundary_keys=r"context\.memoryBoundaryMarkers",
    )
    login_hint = "run `gemini` and log in"

    def build_process_options(self) -> ProcessOptions:
        install_skills(self.launch.directory, self.launch.skills)
        names = ["callup", *(server.name for server in self.launch.mcp_servers)]
        rules: list[JsonObject] = [
            {"toolName": _APPROVAL_TOOLS, "decision": "ask_user"},
            {"toolName": "activate_skill", "decision": "allow"},
            *({"toolName": "*", "mcpName": name, "decision": "allow"} for name in names),
        ]
        policy = "".join(
            "[[rule]]\npriority = 900\n"
            + "".join(f"{key} = {json.dumps(value)}\n" for key, value in rule.items())
            for rule in rules
        )
        arguments = [
            "--acp",
            "--approval-mode=default",
            f"--admin-policy={self.write_scratch_file('callup.toml', policy)}",
            *(f"--allowed-mcp-server-names={name}" for name in names),
        ]
        if self.launch.model:
            arguments.append(f"--model={self.launch.model}")
        variables = {
            **read_gemini_variables(self.owner_paths, self.variable_patterns),
            **{name: self.launch.environment.get(name, "") for name in _ADMIN_VARIABLES},
            **_FIXED_VARIABLES,
            "GEMINI_CLI_HOME": str(self.home),
        }
        return ProcessOptions(arguments=arguments, variables=variables)

    def prepare_home(self) -> None:
        settings = read_gemini_settings(self.owner_paths)
        # Gemini CLI loads instructions from every parent directory up to the first one that has a marker.
        is_repository = (self.launch.directory / ".git").exists()
        settings["context"] = {"memoryBoundaryMarkers": [".git"] if is_repository else []}
        self.write_home_file(".gemini/settings.json", json.dumps(settings))
        for name in _LOGIN_FILES:
            ensure_symlink(self.home / ".gemini" / name, self.owner_paths.gemini / name)
        # Gemini CLI loads the nearest `.env` of any parent directory. This empty one ends that search.
        boundary = self.paths.root / ".gemini" / ".env"
        boundary.parent.mkdir(exist_ok=True)
        boundary.touch()
        if self.launch.session_id:
            import_gemini_sessions(self.owner_paths, self.home / ".gemini", self.launch.directory)
            relocate_gemini_sessions(self.home / ".gemini", self.launch.directory)

    async def select_model(self, model: str, session: JsonObject) -> None:
        """The `--model` argument has already selected it."""

    def parse_usage(self, usage: JsonObject) -> Usage:
        """Gemini CLI includes cached tokens in `inputTokens`."""
        parsed_usage = super().parse_usage(usage)
        return parsed_usage.model_copy(
            update={"input_tokens": max(0, parsed_usage.input_tokens - parsed_usage.cached_tokens)}
        )
