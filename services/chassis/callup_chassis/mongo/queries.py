"""Building blocks for MongoDB filters."""

from typing import Any

type Document = dict[str, Any]

NON_EMPTY_STRING: Document = {"$gt": ""}
"""Matches a field that holds an id. MongoDB uses an index that is partial on it only if a query has it."""


def build_prefix_filter(prefix: str) -> Document:
    """Match the strings that start with `prefix` and a colon, as one index range."""
    return {"$gt": f"{prefix}:", "$lt": f"{prefix};"}
