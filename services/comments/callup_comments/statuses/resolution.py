"""Resolves a status name that a user typed. No I/O."""

from typing import NamedTuple, get_args

from callup_chassis.http.problems import build_invalid_error
from callup_contracts.directory import Directory, normalize_name
from callup_contracts.states import StatusCategory

CATEGORIES: tuple[StatusCategory, ...] = get_args(StatusCategory)
"""Each is also the id and the name of a built-in status."""


class ResolvedStatus(NamedTuple):
    id: str
    category: StatusCategory


def normalize_status_name(name: str) -> str:
    """`In Progress` and `in-progress` both become `in_progress`."""
    return normalize_name(name).replace(" ", "_").replace("-", "_")


def resolve_status(directory: Directory, name: str) -> ResolvedStatus:
    """`name` is a status's name or id. Raises a 422 error if no status matches."""
    normalized_name = normalize_status_name(name)
    for category in CATEGORIES:
        if normalized_name == category:
            return ResolvedStatus(id=category, category=category)
    for status in directory.statuses.values():
        if normalized_name in (normalize_status_name(status.name), normalize_status_name(status.id)):
            return ResolvedStatus(id=status.id, category=status.category)
    names = ", ".join([*CATEGORIES, *(status.name for status in directory.statuses.values())])
    raise build_invalid_error(f"There is no status {name!r}. The statuses are: {names}.")
