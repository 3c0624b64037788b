"""`callup ops service-token`: read-only tokens for other teams' programs."""

from pathlib import Path

import click

from callup_cli.terminal import print_stderr
from callup_cli.ui.output import Group, format_time, print_list, print_result
from callup_ops.commands.execution import directory_option, run_operation

_workspace_option = click.option(
    "--workspace", "workspace_id", metavar="ID", help="Required if there are several."
)


service_token_group = Group("service-token", help="Let another team's program read a workspace's history.")


@service_token_group.command("create")
@click.argument("name")
@_workspace_option
@directory_option
def create_token(name: str, workspace_id: str | None, directory: Path | None) -> None:
    """Create a read-only token. Only the token goes to standard output."""
    token = run_operation(directory, lambda operator: operator.issue_service_token(name, workspace_id))
    print_stderr(f"Created the service token {token['name']}. It is displayed only once.")
    print_result(token, token["token"])


@service_token_group.command("list")
@_workspace_option
@directory_option
def list_tokens(workspace_id: str | None, directory: Path | None) -> None:
    """List the service tokens."""
    print_list(
        run_operation(directory, lambda operator: operator.list_service_tokens(workspace_id)),
        {"NAME": lambda token: token["name"], "CREATED": lambda token: format_time(token["created_at"])},
        "There are no service tokens.",
    )


@service_token_group.command("revoke")
@click.argument("name")
@_workspace_option
@directory_option
def revoke_token(name: str, workspace_id: str | None, directory: Path | None) -> None:
    """Revoke a service token immediately."""
    run_operation(directory, lambda operator: operator.revoke_service_token(name, workspace_id))
    print_result({"name": name}, f"Revoked the service token {name}.")
