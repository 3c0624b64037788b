"""Selects and describes an agent's runtime. Another member's runtime is always displayed with its owner."""

from collections.abc import Callable
from functools import cache

from callup_cli.client import api, lookup
from callup_cli.client.responses import AgentSummary, Member, Resource, Runtime
from callup_cli.errors import InvalidInputError
from callup_cli.terminal import print_warnings
from callup_cli.ui.labels import HIDDEN_RESOURCE_LABEL, create_name_lookup
from callup_cli.ui.output import is_json_output


def get_default_id() -> str | None:
    """Return the id of the caller's only runtime, or `None` if the caller has none."""
    member_id = api.get_current_member()["id"]
    caller_runtimes = [runtime for runtime in _list_runtimes() if runtime["owner_id"] == member_id]
    if len(caller_runtimes) > 1:
        names = ", ".join(runtime["name"] for runtime in caller_runtimes)
        raise InvalidInputError(f"Select its runtime with --runtime: {names}.")
    return caller_runtimes[0]["id"] if caller_runtimes else None


def resolve_id(reference: str) -> str:
    """`reference` is an id, a name or `OWNER/NAME`. A name prefers the caller's runtimes."""
    member_id, runtimes = api.get_current_member()["id"], _list_runtimes()
    runtime_id = lookup.parse_id(reference) or _find_by_name(reference, runtimes, member_id)["id"]
    for runtime in runtimes:
        if runtime["id"] == runtime_id and runtime["shared"] and runtime["owner_id"] != member_id:
            owner_name = _get_member_names().get(runtime["owner_id"])
            print_warnings(
                f"{owner_name} owns {runtime['name']}, and can read its agents' secrets and chats."
            )
    return runtime_id


def create_describer() -> Callable[[AgentSummary], str | None]:
    """Return a function that names an agent's runtime: `NAME`, or `OWNER/NAME` if their owners differ."""
    get_runtimes = cache(lambda: {runtime["id"]: runtime for runtime in _list_runtimes()})
    get_member_name = create_name_lookup("member")

    def describe_runtime(agent: AgentSummary) -> str | None:
        if agent["runtime_id"] is None or is_json_output():
            return None
        runtime = get_runtimes().get(agent["runtime_id"])
        if runtime is None:
            return HIDDEN_RESOURCE_LABEL
        if runtime["owner_id"] == agent["owner_id"]:
            return runtime["name"]
        return f"{get_member_name(runtime['owner_id'])}/{runtime['name']}"

    return describe_runtime


def _find_by_name(reference: str, runtimes: list[Runtime], member_id: str) -> Resource:
    matches = lookup.filter_by_name(reference, runtimes)
    if caller_matches := [runtime for runtime in matches if runtime["owner_id"] == member_id]:
        return lookup.select_one("runtime", reference, caller_matches)
    if len(matches) == 1:
        return matches[0]
    member_names = _get_member_names()
    qualified = [
        Resource(id=runtime["id"], name=f"{member_names.get(runtime['owner_id'])}/{runtime['name']}")
        for runtime in matches or runtimes
    ]
    if matches:
        choices = ", ".join(f"{runtime['name']} ({runtime['id']})" for runtime in qualified)
        raise InvalidInputError(
            f"More than one runtime is named {reference!r}. Give one of these: {choices}."
        )
    return lookup.select_one("runtime", reference, qualified)


def _get_member_names() -> dict[str, str]:
    return {member["id"]: member["name"] for member in api.iterate_items(Member, "/v1/members")}


def _list_runtimes() -> list[Runtime]:
    return list(api.iterate_items(Runtime, "/v1/runtimes"))
