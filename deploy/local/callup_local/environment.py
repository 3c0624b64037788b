"""The `CALLUP_*` variables of a stack's services, saved in its data directory for `callup ops`."""

import json
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from callup_chassis.settings import Settings, describe_settings_error
from callup_local.errors import StackError, format_cause
from callup_runtime.files import write_private_file

_FILE = "environment.json"
_FIELDS = {f"CALLUP_{field.upper()}": field for field in Settings.model_fields}


def filter_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the non-empty variables that are fields of `Settings`."""
    return {name: value for name, value in variables.items() if name in _FIELDS and value}


def parse_settings(env: Mapping[str, str]) -> Settings:
    try:
        return Settings.model_validate(
            {_FIELDS[name]: value for name, value in filter_variables(env).items()}
        )
    except ValidationError as error:
        raise StackError(f"{describe_settings_error(error)} Correct it or unset it.") from None


def save_variables(directory: Path, env: Mapping[str, str]) -> None:
    write_private_file(directory / _FILE, json.dumps(env, indent=2))


def load_variables(directory: Path) -> dict[str, str]:
    """The variables with which the stack in `directory` last started. They contain its secrets."""
    try:
        env: dict[str, str] = json.loads((directory / _FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise StackError(
            f"Cannot read a stack's settings in {directory}: {format_cause(error)}. Run `callup start` there."
        ) from None
    return env
