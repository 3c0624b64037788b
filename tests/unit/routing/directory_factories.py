"""A directory in memory, for the pure functions. A record's id is its name in lower case."""

from datetime import UTC, datetime

from callup_contracts.directory import Agent, Author, Directory, Member, Runtime, Squad, Workspace
from callup_contracts.messaging.triggers import ActorContext

NOW = datetime(2030, 1, 1, tzinfo=UTC)
_COMMON_FIELDS = {"workspace_id": "w", "created_at": NOW}


def build_agent(name, **fields):
    defaults = {"id": name.lower(), "owner_id": "olive", "runtime_id": "laptop", "access": "workspace"}
    return Agent(name=name, **_COMMON_FIELDS, **defaults | fields)


def build_directory(*extra_records):
    directory = Directory(Workspace(id="w", name="Test", issue_prefix="CAL", **_COMMON_FIELDS))
    for record in (
        Member(id="olive", name="Olive", role="owner", **_COMMON_FIELDS),
        Member(id="max", name="Max", role="member", **_COMMON_FIELDS),
        Runtime(id="laptop", name="laptop", owner_id="olive", **_COMMON_FIELDS),
        Runtime(id="bare", name="bare", owner_id="olive", tools=[], **_COMMON_FIELDS),
        *map(build_agent, ("Ada", "Bea", "Cy")),
        build_agent("Secret", access="only_me"),
        build_agent("Old", archived=True),
        build_agent("Loose", runtime_id=None),
        build_agent("Stranded", runtime_id="removed"),
        build_agent("Toolless", runtime_id="bare"),
        Squad(id="core", name="Core", owner_id="olive", leader_id="ada", **_COMMON_FIELDS),
        Squad(id="past", name="Past", owner_id="olive", leader_id="bea", archived=True, **_COMMON_FIELDS),
        *extra_records,
    ):
        directory.apply_record(record)
    return directory


def build_actor_context(name, **fields):
    """A member, or an agent that acts for Max."""
    if name in ("olive", "max"):
        return ActorContext(author=Author(type="member", id=name, name=name), actor_ids=[name])
    return ActorContext(author=Author(type="agent", id=name, name=name), actor_ids=["max"], hop=1, **fields)
