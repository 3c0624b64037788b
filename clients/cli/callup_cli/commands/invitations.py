"""`callup invitation`."""

import click

from callup_cli.client import api
from callup_cli.client.bodies import InvitationCreate
from callup_cli.client.responses import Invitation, NewInvitation
from callup_cli.terminal import print_stderr
from callup_cli.ui import options
from callup_cli.ui.output import Columns, Group, format_time, print_list, print_result

_COLUMNS: Columns[Invitation] = {
    "ID": lambda invitation: invitation["id"],
    "ROLE": lambda invitation: invitation["role"],
    "CREATED": lambda invitation: format_time(invitation["created_at"]),
    "EXPIRES": lambda invitation: format_time(invitation["expires_at"]),
}


invitation_group = Group("invitation", help="Invite people to the workspace (admins).")


@invitation_group.command("create")
@click.option("--admin", is_flag=True, help="The invitee becomes an admin.")
def create_invitation(admin: bool) -> None:
    """Create an invitation for one person. Only its code goes to standard output."""
    invitation = api.post(
        NewInvitation, "/v1/invitations", InvitationCreate(role="admin" if admin else "member")
    )
    print_stderr(f"This code works once, until {format_time(invitation['expires_at'])}, with:")
    print_stderr(f"  callup join {api.get_connection().url} --name NAME")
    print_result(invitation, invitation["code"])


@invitation_group.command("list")
def list_invitations() -> None:
    """List the open invitations."""
    print_list(api.iterate_items(Invitation, "/v1/invitations"), _COLUMNS, "No invitation is open.")


@invitation_group.command("revoke")
@click.argument("invitation_id", metavar="INVITATION", type=options.parse_key)
def revoke_invitation(invitation_id: str) -> None:
    """Revoke an invitation, by its id."""
    api.delete(f"/v1/invitations/{invitation_id}")
    print_result({"id": invitation_id}, "Revoked the invitation.")
