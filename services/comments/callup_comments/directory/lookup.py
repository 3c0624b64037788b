"""Lookups in a loaded directory."""

from collections.abc import Mapping
from typing import Literal

from callup_chassis.clock import get_current_time
from callup_chassis.http.problems import build_not_found_error
from callup_contracts.directory import Directory, Token


def get_record[Record](records: Mapping[str, Record], kind: str, record_id: str) -> Record:
    """Raise a 404 error that names `kind` if there is none. The caller must be allowed to see `records`."""
    if (record := records.get(record_id.lower())) is None:
        raise build_not_found_error(kind, record_id)
    return record


def get_unexpired_tokens(directory: Directory, purpose: Literal["member", "invitation"]) -> dict[str, Token]:
    """Return the tokens by id."""
    current_time = get_current_time()
    return {
        token.id: token
        for token in directory.tokens.values()
        if token.purpose == purpose and (token.expires_at is None or token.expires_at > current_time)
    }
