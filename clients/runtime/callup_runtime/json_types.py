"""The type of JSON whose schema belongs to a coding tool or to MCP."""

from typing import Any

type JsonObject = dict[str, Any]
