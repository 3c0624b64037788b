"""Reads the keys of `CALLUP_SECRET_KEYS` from the files in which an installation keeps them."""

import io
import json
import re
from pathlib import Path

from dotenv import dotenv_values
from pydantic import SecretStr

from callup_chassis.errors import ConfigurationError

_VARIABLE = "CALLUP_SECRET_KEYS"
_MIN_KEY_LENGTH = 32


def read_keys(path: Path) -> list[SecretStr]:
    """Accepts a local stack's `stack.json` or `environment.json`, a `.env` file, or a file of bare keys."""
    try:
        text = _extract_keys(path.read_text(encoding="utf-8-sig"))
    except ValueError, AttributeError:
        text = ""
    keys = [key for part in re.split(r"[,\n]", text) if len(key := part.strip()) >= _MIN_KEY_LENGTH]
    if not keys:
        raise ConfigurationError(
            f"{path} holds no key. Give a stack.json, a .env file, or the value of {_VARIABLE}."
        )
    return [SecretStr(key) for key in keys]


def _extract_keys(text: str) -> str:
    if text.lstrip().startswith("{"):
        content = json.loads(text)
        return str(content.get(_VARIABLE) or content.get("secrets", {}).get("services", ""))
    if _VARIABLE in text:
        return dotenv_values(stream=io.StringIO(text), interpolate=False).get(_VARIABLE) or ""
    return text
