"""Estimates the memory that a directory record takes in a service's cache."""

from pydantic import BaseModel

_MODEL_BYTES, _VALUE_BYTES, _TEXT_BLOCK_BYTES = 512, 96, 64


def estimate_bytes(value: object) -> int:
    """All scalars and short strings count the same, so changing a flag, a role or an id adds nothing."""
    match value:
        case str() | bytes():
            text_bytes = len(value) if isinstance(value, bytes) or value.isascii() else 4 * len(value)
            return _VALUE_BYTES + text_bytes - text_bytes % _TEXT_BLOCK_BYTES
        case list():
            return _VALUE_BYTES + sum(map(estimate_bytes, value))
        case dict():
            return _VALUE_BYTES + sum(map(estimate_bytes, [*value.keys(), *value.values()]))
        case BaseModel():
            return _MODEL_BYTES + sum(map(estimate_bytes, vars(value).values()))
    return _VALUE_BYTES
