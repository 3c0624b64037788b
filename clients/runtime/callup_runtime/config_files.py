"""Reads, filters and writes the tools' configuration formats: JSON with comments, and TOML."""

import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from callup_runtime.errors import RunFailedError
from callup_runtime.json_types import JsonObject

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.S)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])", re.S)


def parse_config(text: str, *, is_toml: bool = False) -> JsonObject:
    """Raises `ValueError` unless `text` is a TOML document or a JSON object, which may have comments."""
    if is_toml:
        return tomllib.loads(text)
    try:
        config = json.loads(text)
    except ValueError:
        config = json.loads(_TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)).strip() or "{}")
    if not isinstance(config, dict):
        raise ValueError("the top-level value is not an object")
    return config


def read_config(path: Path) -> JsonObject:
    """One of the owner's configuration files. Empty if `path` does not exist."""
    try:
        return parse_config(path.read_text("utf-8-sig"), is_toml=path.suffix == ".toml")
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise RunFailedError(
            "runtime_error", f"Cannot parse {path} on the runtime's computer: {error}."
        ) from None


def select_keys(config: Mapping[str, object], patterns: Iterable[str]) -> JsonObject:
    """The parts of `config` that match `patterns`, which are dotted paths in which `*` is a wildcard."""
    split_patterns = [pattern.partition(".") for pattern in patterns]
    selected: JsonObject = {}
    for key, value in config.items():
        remainders = [remainder for head, _, remainder in split_patterns if fnmatchcase(key, head)]
        if "" in remainders:
            selected[key] = value
        elif remainders and isinstance(value, dict) and (children := select_keys(value, remainders)):
            selected[key] = children
    return selected


def merge_configs(*configs: JsonObject) -> JsonObject:
    """A deep merge in which later values win."""
    merged: JsonObject = {}
    for config in configs:
        for key, value in config.items():
            both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge_configs(merged[key], value) if both_tables else value
    return merged


def format_toml(config: JsonObject) -> str:
    return "".join(f"{_format_value(key)} = {_format_value(value)}\n" for key, value in config.items())


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_format_value(k)} = {_format_value(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_format_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
