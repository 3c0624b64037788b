"""Resolves the names and ids on a command line to resources. A similar name is only ever suggested."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Literal, TypeForm
lazy from difflib import get_close_matches

from callup_cli.client import api
from callup_cli.client.bodies import Reference
from callup_cli.client.responses import Mentionable, Named, Resource
from callup_cli.errors import ConflictError, InvalidInputError, NotFoundError, PermissionDeniedError
lazy from callup_contracts.directory import normalize_name

type ResourceKind = Literal["agent", "member", "project", "runtime", "squad", "status", "token"]

LIST_PATHS: dict[ResourceKind, str] = {
    "agent": "/v1/agents",
    "member": "/v1/members",
    "project": "/v1/projects",
    "runtime": "/v1/runtimes",
    "squad": "/v1/squads",
    "status": "/v1/statuses",
    "token": "/v1/tokens",
}
MENTIONABLE_KINDS = ("agent", "member", "squad")
_ARCHIVABLE_KINDS: tuple[ResourceKind, ...] = ("agent", "squad")
_MAX_SUGGESTIONS = 3


def parse_id(reference: str) -> str | None:
    """Return `reference` as a lowercase UUID, or `None` if it is not one."""
    resource_id = reference.strip().lower()
    return resource_id if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", resource_id) else None


def filter_by_name[T: Named](name: str, candidates: Sequence[T]) -> list[T]:
    """Return the candidates named `name`, under the strictest normalization that matches any."""
    if exact_matches := [candidate for candidate in candidates if candidate["name"] == name]:
        return exact_matches
    normalizers: tuple[Callable[[str], str], ...] = (normalize_name, _normalize_separators)
    for normalize in normalizers:
        if matches := [
            candidate for candidate in candidates if normalize(candidate["name"]) == normalize(name)
        ]:
            return matches
    return []


def select_one[T: Named](noun: str, reference: str, candidates: Sequence[T]) -> T:
    """Return the one candidate whose id or name is `reference`. `noun` describes it in errors."""
    matches = [candidate for candidate in candidates if candidate.get("id") == reference.strip().lower()]
    matches = matches or filter_by_name(reference, candidates)
    if len(matches) > 1:
        ids = ", ".join(str(match.get("id", match["name"])) for match in matches)
        raise InvalidInputError(f"More than one {noun} is named {reference!r}. Give one of these: {ids}.")
    if not matches:
        suggestion = _suggest_names(reference, (candidate["name"] for candidate in candidates))
        raise NotFoundError(f"There is no {noun} {reference!r}.{suggestion}")
    return matches[0]


def find_resource[T: Resource](resource_type: TypeForm[T], kind: ResourceKind, reference: str) -> T:
    """Archived agents and squads are searched only if no active one has the name."""
    candidates = list(api.iterate_items(resource_type, LIST_PATHS[kind]))
    if kind in _ARCHIVABLE_KINDS and not filter_by_name(reference, candidates):
        candidates += api.iterate_items(resource_type, LIST_PATHS[kind], archived=True)
        candidates = list({candidate["id"]: candidate for candidate in candidates}.values())
    return select_one(kind, reference, candidates)


def resolve_id(kind: ResourceKind, reference: str) -> str:
    if resource_id := parse_id(reference):
        return resource_id
    mentionable = _find_mentionable_by_name(reference) if kind in MENTIONABLE_KINDS else None
    if mentionable and mentionable["type"] == kind:
        return mentionable["id"]
    return find_resource(Resource, kind, reference)["id"]


def resolve_path(kind: ResourceKind, reference: str) -> str:
    return f"{LIST_PATHS[kind]}/{resolve_id(kind, reference)}"


def resolve_mentionable(reference: str) -> Reference:
    """Resolve the name or id of a member, an agent or a squad. `me` is the caller."""
    name = reference.strip().lstrip("@＠")
    if parse_id(name):
        return resolve_mentionable_id(name)
    if mentionable := _find_mentionable_by_name(name):
        return build_reference(mentionable)
    if name.lower() == "me":
        return Reference(type="member", id=api.get_current_member()["id"])
    with suppress(PermissionDeniedError):
        for kind in _ARCHIVABLE_KINDS:
            archived = list(api.iterate_items(Resource, LIST_PATHS[kind], archived=True))
            if matches := filter_by_name(name, archived):
                raise ConflictError(
                    f"{matches[0]['name']} is archived. Restore it with `callup {kind} restore`."
                )
    candidates = list(api.iterate_items(Mentionable, "/v1/names"))
    return build_reference(select_one("member, agent or squad", name, candidates))


def resolve_mentionable_id(reference: str) -> Reference:
    resource_id = parse_id(reference)
    if resource_id is None:
        raise InvalidInputError(
            f"{reference!r} is not an id. `callup agent list --output json` shows agents' ids."
        )
    mentionable = find_mentionable_by_id(resource_id)
    # The server reports the error for a hidden, archived or unknown agent.
    return Reference(type=mentionable["type"] if mentionable else "agent", id=resource_id)


def build_reference(mentionable: Mentionable) -> Reference:
    return Reference(type=mentionable["type"], id=mentionable["id"])


def find_mentionable_by_id(resource_id: str) -> Mentionable | None:
    matches = api.get_page(Mentionable, "/v1/names", id=resource_id)["items"]
    return matches[0] if matches else None


def _find_mentionable_by_name(name: str) -> Mentionable | None:
    """Takes one request, for a workspace of any size."""
    matches = api.get_page(Mentionable, "/v1/names", q=name, limit=1)["items"]
    return matches[0] if matches and normalize_name(matches[0]["name"]) == normalize_name(name) else None


def _normalize_separators(name: str) -> str:
    return normalize_name(name.replace("_", " ").replace("-", " ")).removeprefix("@")


def _suggest_names(reference: str, names: Iterable[str]) -> str:
    names_by_key = {_normalize_separators(name): name for name in names}
    query = _normalize_separators(reference)
    similar_keys = [
        *(key for key in names_by_key if query and query in key),
        *get_close_matches(query, names_by_key),
    ]
    suggestions = list(dict.fromkeys(repr(names_by_key[key]) for key in similar_keys))[:_MAX_SUGGESTIONS]
    return f" Did you mean {' or '.join(suggestions)}?" if suggestions else ""
