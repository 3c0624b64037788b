"""`callup squad`: a leader agent, and the agents and members to whom it delegates."""

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import SquadFields, omit_none
from callup_cli.client.responses import Squad
from callup_cli.ui import completion, inputs, options
from callup_cli.ui.labels import create_name_lookup
from callup_cli.ui.output import (
    Columns,
    Group,
    format_fields,
    format_section,
    print_list,
    print_result,
    quote_text,
)

_squad_argument = completion.add_name_argument("squad")
_instructions_options = options.add_text_options("instructions", "The instructions for the squad's leader.")


squad_group = Group("squad", help="Group agents and members under a leader agent.")


@squad_group.command("list")
@options.archived_flag
def list_squads(archived: bool) -> None:
    """List the squads."""
    empty_message = (
        "No squad is archived." if archived else "There are no squads. `callup squad create` adds one."
    )
    print_list(api.iterate_items(Squad, "/v1/squads", archived=archived), _build_columns(), empty_message)


@squad_group.command("show")
@_squad_argument
def show_squad(name: str) -> None:
    """Show a squad's members and instructions."""
    _print_squad(api.get(Squad, lookup.resolve_path("squad", name)))


@squad_group.command("create")
@click.argument("name")
@completion.add_name_option(
    "--leader", kind="agent", required=True, help="The agent that receives the squad's work."
)
@completion.add_name_option(
    "--member", kind="mentionable", multiple=True, help="An agent or a member. Repeatable."
)
@_instructions_options
def create_squad(
    name: str, leader: str, member: tuple[str, ...], instructions: str | None, instructions_file: str | None
) -> None:
    """Create a squad."""
    fields = SquadFields(
        name=name,
        leader_id=lookup.resolve_id("agent", leader),
        members=[lookup.resolve_mentionable(reference) for reference in member],
        instructions=inputs.resolve_text(instructions, instructions_file),
    )
    squad = api.post(Squad, "/v1/squads", omit_none(fields))
    _print_squad(squad, f"Created the squad {squad['name']}.")


@squad_group.command("update")
@_squad_argument
@options.new_name_option
@completion.add_name_option("--leader", kind="agent", help="A new leader.")
@completion.add_name_option(
    "--add", kind="mentionable", multiple=True, help="Add an agent or a member. Repeatable."
)
@completion.add_name_option("--remove", kind="mentionable", multiple=True, help="Remove one. Repeatable.")
@_instructions_options
def update_squad(
    name: str,
    new_name: str | None,
    leader: str | None,
    add: tuple[str, ...],
    remove: tuple[str, ...],
    instructions: str | None,
    instructions_file: str | None,
) -> None:
    """Change a squad's name, leader, members or instructions."""
    squad = lookup.find_resource(Squad, "squad", name)
    fields = omit_none(
        SquadFields(
            name=new_name,
            leader_id=None if leader is None else lookup.resolve_id("agent", leader),
            instructions=inputs.resolve_text(instructions, instructions_file),
        )
    )
    if add or remove:
        removed_ids = {
            lookup.select_one("member of the squad", reference, squad["members"])["id"]
            for reference in remove
        }
        members = [
            lookup.build_reference(member) for member in squad["members"] if member["id"] not in removed_ids
        ]
        members += map(lookup.resolve_mentionable, add)
        fields["members"] = list({member["id"]: member for member in members}.values())
    _print_squad(api.patch(Squad, f"/v1/squads/{squad['id']}", fields))


@squad_group.command("archive")
@_squad_argument
def archive_squad(name: str) -> None:
    """Archive a squad. Its issues are reassigned to its leader, and no run starts."""
    squad = api.patch(Squad, lookup.resolve_path("squad", name), SquadFields(archived=True))
    print_result(squad, f"Archived {squad['name']}. Its issues are now its leader's.")


@squad_group.command("restore")
@_squad_argument
def restore_squad(name: str) -> None:
    """Restore an archived squad."""
    squad = api.patch(Squad, lookup.resolve_path("squad", name), SquadFields(archived=False))
    print_result(squad, f"Restored {squad['name']}.")


def _build_columns() -> Columns[Squad]:
    get_agent_name = create_name_lookup("agent")
    return {
        "NAME": lambda squad: squad["name"] + (" (archived)" if squad["archived"] else ""),
        "LEADER": lambda squad: get_agent_name(squad["leader_id"]),
        "YOU MAY RUN": lambda squad: squad["can_run"],
        "MEMBERS": lambda squad: [member["name"] or "(hidden)" for member in squad["members"]],
    }


def _print_squad(squad: Squad, *heading: str) -> None:
    fields = {header.capitalize(): get_value(squad) for header, get_value in _build_columns().items()}
    instructions = format_section("Instructions", quote_text(squad["instructions"]))
    print_result(squad, *heading, *format_fields({**fields, "Id": squad["id"]}), *instructions)
