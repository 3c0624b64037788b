"""Converts ids to display names. Each function that is returned caches its requests."""

from collections.abc import Callable
from functools import cache

from callup_cli.client import api
from callup_cli.client.lookup import LIST_PATHS, MENTIONABLE_KINDS, ResourceKind, find_mentionable_by_id
from callup_cli.client.responses import Issue, Resource
from callup_cli.ui.output import is_json_output

HIDDEN_RESOURCE_LABEL = "(hidden or removed)"


def create_name_lookup(kind: ResourceKind) -> Callable[[str | None], str | None]:
    """The returned function sends no request until it is called, and none for JSON output."""

    @cache
    def load_resources() -> dict[str, Resource]:
        return {resource["id"]: resource for resource in api.iterate_items(Resource, LIST_PATHS[kind])}

    @cache
    def get_name(resource_id: str | None) -> str | None:
        if resource_id is None or is_json_output():
            return None
        if kind in MENTIONABLE_KINDS:
            resource: Resource | None = find_mentionable_by_id(resource_id)
        else:
            resource = load_resources().get(resource_id)
        return resource["name"] if resource else HIDDEN_RESOURCE_LABEL

    return get_name


def create_issue_key_lookup() -> Callable[[str], str]:
    return cache(lambda issue_id: api.get(Issue, f"/v1/issues/{issue_id}")["key"])
