"""Extracts the login and provider settings from the owner's configuration of each tool.

Every list of keys is an allow-list, so a kind of setting that a new release adds stays out of runs.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dotenv import dotenv_values

from callup_runtime.config_files import merge_configs, parse_config, read_config, select_keys
from callup_runtime.errors import RunFailedError
from callup_runtime.json_types import JsonObject
from callup_runtime.process.environment import select_variables
from callup_runtime.tools.homes import OwnerPaths

CLAUDE_LOGIN_KEYS = ("oauthAccount", "primaryApiKey", "customApiKeyResponses")
_CLAUDE_KEYS = (
    *("apiKeyHelper", "proxyAuthHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"),
    *("forceLogin*", "model", "fallbackModel", "modelOverrides", "availableModels", "effortLevel"),
    # It can only restrict a run.
    "permissions.deny",
)
_CODEX_KEYS = (
    *("model", "model_provider", "model_providers", "oss_provider", "service_tier", "model_catalog_json"),
    *("model_reasoning_*", "model_verbosity", "model_context_window", "model_auto_compact_token_limit"),
    *("openai_base_url", "chatgpt_base_url", "forced_login_method", "forced_chatgpt_workspace_id"),
    "analytics.enabled",
)
_GEMINI_KEYS = (
    *("security.auth", "model", "modelConfigs", "billing"),
    *("general.maxAttempts", "general.retryFetchErrors", "privacy.usageStatisticsEnabled"),
)
_OPENCODE_KEYS = ("model", "small_model", "provider", "enabled_providers", "disabled_providers", "plugin")
# OpenCode implements third-party logins as npm packages, conventionally named like `opencode-gemini-auth`.
_LOGIN_PLUGIN = re.compile(r"(@[\w.-]+/)?([\w.]+-)*o?auth(-[\w.]+)*(@[\w.^~-]+)?")
_RELATIVE_FILE_SUBSTITUTION = re.compile(r"\{file:(?![/~{])")


def read_claude_settings(owner: OwnerPaths, variables: Iterable[str]) -> JsonObject:
    """`variables` are the patterns of the names that may stay in its `env` setting."""
    settings = read_config(owner.claude / "settings.json")
    return select_keys(settings, _CLAUDE_KEYS) | {
        "env": select_variables(settings.get("env") or {}, variables)
    }


def read_codex_config(owner: OwnerPaths) -> JsonObject:
    config = read_config(owner.codex / "config.toml")
    profile = config.get("profiles", {}).get(config.get("profile"), {})
    selected = select_keys(merge_configs(config, profile), _CODEX_KEYS)
    if catalog := selected.get("model_catalog_json"):
        selected["model_catalog_json"] = str(owner.codex / Path(catalog).expanduser())
    return selected


def read_codex_variables(owner: OwnerPaths, variables: Iterable[str]) -> dict[str, str]:
    """From Codex's `.env` file: those that match `variables`, and those that a provider names."""
    names = list(variables)
    for provider in read_codex_config(owner).get("model_providers", {}).values():
        names += [provider.get("env_key", ""), *provider.get("env_http_headers", {}).values()]
    return _read_dotenv(owner, owner.codex / ".env", names)


def read_gemini_settings(owner: OwnerPaths) -> JsonObject:
    return select_keys(read_config(owner.gemini / "settings.json"), _GEMINI_KEYS)


def read_gemini_variables(owner: OwnerPaths, variables: Iterable[str]) -> dict[str, str]:
    path = owner.gemini / ".env"
    return _read_dotenv(owner, path if path.exists() else owner.gemini.with_name(".env"), variables)


def read_opencode_config(owner: OwnerPaths) -> JsonObject:
    """Merges the owner's files, in OpenCode's order of precedence."""
    names = ("opencode.json", "opencode.jsonc")
    paths = [owner.xdg_config / "opencode" / name for name in ("config.json", *names)]
    if custom_file := owner.environment.get("OPENCODE_CONFIG"):
        paths.append(Path(custom_file))
    paths += [owner.home / ".opencode" / name for name in names]
    if custom_directory := owner.environment.get("OPENCODE_CONFIG_DIR"):
        paths += [Path(custom_directory, name) for name in names]
    return merge_configs(*(_select_opencode_keys(_read_opencode_file(path)) for path in paths))


def read_opencode_inline_config(owner: OwnerPaths) -> JsonObject:
    try:
        return _select_opencode_keys(parse_config(owner.environment.get("OPENCODE_CONFIG_CONTENT", "")))
    except ValueError as error:
        raise RunFailedError("runtime_error", f"Cannot parse OPENCODE_CONFIG_CONTENT: {error}.") from None


def _read_opencode_file(path: Path) -> JsonObject:
    """`{file:NAME}` is relative to the file that has it, so it becomes absolute."""
    prefix = json.dumps(f"{{file:{path.parent}/")[1:-1]
    return parse_config(_RELATIVE_FILE_SUBSTITUTION.sub(lambda _: prefix, json.dumps(read_config(path))))


def _select_opencode_keys(config: JsonObject) -> JsonObject:
    selected = select_keys(config, _OPENCODE_KEYS)
    plugins = [
        plugin
        for plugin in selected.pop("plugin", ())
        if _LOGIN_PLUGIN.fullmatch(plugin if isinstance(plugin, str) else plugin[0])
    ]
    return selected | {"plugin": plugins} if plugins else selected


def _read_dotenv(owner: OwnerPaths, path: Path, variables: Iterable[str]) -> dict[str, str]:
    """A variable that is already set takes precedence over the file."""
    values: dict[str, str | None] = {}
    with suppress(UnicodeError):
        values = dotenv_values(path, interpolate=False)
    unset = {name: value for name, value in values.items() if value and name not in owner.environment}
    return select_variables(unset, variables)
