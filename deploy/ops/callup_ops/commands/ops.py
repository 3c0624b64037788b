"""`callup ops`. Its commands access Kafka and MongoDB directly, and need no token and no running API."""

import asyncio
from pathlib import Path

import click

from callup_cli.ui.output import Group, format_fields, print_result
from callup_ops.commands import backups, pipeline, resume, service_tokens
from callup_ops.commands.execution import directory_option, run_operation

ops_group = Group(
    "ops",
    help="""Administer the servers directly.

    The servers are those that the `CALLUP_*` settings name, or with --dir those of a running `callup start`.
    """,
)


@ops_group.command("setup")
@directory_option
def set_up_servers(directory: Path | None) -> None:
    """Create topics and indexes, migrate the stored data, and apply the retention. It is idempotent."""
    run_operation(directory, lambda _operator: asyncio.sleep(0), set_up=True)
    print_result({}, "The servers are set up.")


@ops_group.command("install")
@click.option("--workspace", metavar="NAME", default="Callup", help="The first workspace's name (Callup).")
@click.option("--owner", metavar="NAME", default="Owner", help="Its owner's name (Owner).")
@directory_option
def install_version(workspace: str, owner: str, directory: Path | None) -> None:
    """Prepare the servers for this version: topics, migrations, indexes, retention, and the first owner.

    Also run it before each upgrade. It prints no secret: `callup ops recover NAME` signs the owner in.
    """
    was_created = run_operation(
        directory, lambda operator: operator.ensure_first_workspace(workspace, owner), set_up=True
    )
    lines = ["The servers are ready."]
    if was_created:
        lines.append(f"Created {workspace}. For a link that signs {owner} in, run `callup ops recover`.")
    print_result({"made_workspace": was_created}, *lines)


workspace_group = Group("workspace", help="Create workspaces.")
ops_group.add_command(workspace_group)


@workspace_group.command("create")
@click.argument("name")
@click.option("--owner", metavar="NAME", required=True, help="The name of its first member.")
@click.option("--prefix", metavar="KEY", default="CAL", help="The prefix of its issue keys (CAL).")
@directory_option
def create_workspace(name: str, owner: str, prefix: str, directory: Path | None) -> None:
    """Create a workspace, and print its owner's token."""
    result = run_operation(directory, lambda operator: operator.create_workspace(name, owner, prefix))
    fields = {"Workspace": result["workspace_id"], "Owner": result["member_id"], "Token": result["token"]}
    heading = f"Created {name}. The owner's token, for `callup login URL`, is displayed only once."
    print_result(result, heading, *format_fields(fields))


@ops_group.command("recover")
@click.argument("name")
@click.option(
    "--workspace", "workspace_id", metavar="ID", help="Required if several have a member of that name."
)
@directory_option
def recover_member(name: str, workspace_id: str | None, directory: Path | None) -> None:
    """Recover a locked-out member: remove their password and sessions, and print a sign-in link."""
    url = run_operation(directory, lambda operator: operator.recover_member(name, workspace_id))
    print_result(
        {"url": url}, f"This link signs {name} in once, within 15 minutes, to set a new password:", url
    )


for command in (*pipeline.COMMANDS, *backups.COMMANDS, *resume.COMMANDS, service_tokens.service_token_group):
    ops_group.add_command(command)
