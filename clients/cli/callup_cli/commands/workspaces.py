"""`callup workspace`: the workspace's settings and members."""

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import MemberUpdate, WorkspaceUpdate, omit_none
from callup_cli.client.responses import Member, Workspace
from callup_cli.ui import completion, inputs, options
from callup_cli.ui.output import Columns, Group, format_fields, format_time, print_list, print_result
from callup_contracts.directory import Role

_MEMBER_COLUMNS: Columns[Member] = {
    "NAME": lambda member: member["name"],
    "ROLE": lambda member: member["role"],
    "JOINED": lambda member: format_time(member["created_at"]),
    "ID": lambda member: member["id"],
}


workspace_group = Group("workspace", help="Show and update the workspace and its members.")


@workspace_group.command("show")
def show_workspace() -> None:
    """Show the workspace's settings."""
    _print_workspace(api.get(Workspace, "/v1/workspace"))


@workspace_group.command("update")
@options.new_name_option
@click.option("--max-hops", metavar="N|none", help="Hold a chain of agents triggering agents after N hops.")
def update_workspace(new_name: str | None, max_hops: str | None) -> None:
    """Change the workspace's settings (admins)."""
    fields = omit_none(WorkspaceUpdate(name=new_name))
    if max_hops is not None:
        fields["max_hops"] = options.parse_optional_limit(max_hops)
    _print_workspace(api.patch(Workspace, "/v1/workspace", fields))


def _print_workspace(workspace: Workspace) -> None:
    fields = {
        "Name": workspace["name"],
        "Issue prefix": workspace["issue_prefix"],
        "Max hops": workspace["max_hops"] or "no limit",
        "Id": workspace["id"],
    }
    print_result(workspace, *format_fields(fields))


member_group = Group("member", help="List members, change their roles, and remove them.")
workspace_group.add_command(member_group)


@member_group.command("list")
def list_members() -> None:
    """List the members."""
    print_list(api.iterate_items(Member, "/v1/members"), _MEMBER_COLUMNS, "There are no members.")


@member_group.command("update")
@completion.add_name_argument("member")
@click.option("--role", type=options.LiteralChoice(Role), required=True, help="The new role.")
def update_member(name: str, role: str) -> None:
    """Change a member's role (admins)."""
    member = api.patch(Member, lookup.resolve_path("member", name), MemberUpdate(role=role))
    print_result(member, f"{member['name']} now has the role {member['role']}.")


@member_group.command("remove")
@completion.add_name_argument("member")
@options.yes_flag
def remove_member(name: str, yes: bool) -> None:
    """Remove a member, and stop the runs that wait on their behalf (admins)."""
    member = lookup.find_resource(Member, "member", name)
    inputs.require_confirmation(f"Remove {member['name']} from the workspace?", yes)
    api.delete(f"/v1/members/{member['id']}")
    print_result(member, f"Removed {member['name']}.")
