"""The entry point of the `callup` command. A subcommand's module is imported only when it is used."""

import atexit
import gc
import io
import sys
from typing import NamedTuple, override
lazy from pkgutil import resolve_name

import click

from callup_cli.errors import INTERRUPTED_EXIT_CODE, CliError


class Subcommand(NamedTuple):
    summary: str
    import_path: str
    """`module:name` of the click command or group."""
    requires_server_extra: bool = False


def _define_client_command(summary: str, relative_path: str) -> Subcommand:
    return Subcommand(summary, f"callup_cli.commands.{relative_path}")


def _define_server_command(summary: str, import_path: str) -> Subcommand:
    return Subcommand(summary, import_path, requires_server_extra=True)


SUBCOMMANDS = {
    "issue": _define_client_command("Create, find, assign and follow issues.", "issues:issue_group"),
    "comment": _define_client_command("Write to members and agents on an issue.", "comments:comment_group"),
    "explain": _define_client_command(
        "Show the rule that routed a comment, and its deliveries.", "deliveries:explain_trigger"
    ),
    "action": _define_client_command(
        "Save frequent requests, and post them on issues.", "quick_actions:action_group"
    ),
    "chat": _define_client_command("Chat with an agent in private.", "chats:chat_group"),
    "run": _define_client_command("Inspect, stop and retry runs, and answer approvals.", "runs:run_group"),
    "held": _define_client_command(
        "Resume or drop deliveries that a hop limit or a budget holds.", "deliveries:held_group"
    ),
    "usage": _define_client_command("Show the token usage of an issue's runs.", "runs:show_usage"),
    "inbox": _define_client_command("List and mark your notifications.", "inbox:inbox_group"),
    "attachment": _define_client_command("Download a comment's files.", "attachments:attachment_group"),
    "agent": _define_client_command("Create and configure agents.", "agents:agent_group"),
    "squad": _define_client_command("Group agents and members under a leader agent.", "squads:squad_group"),
    "runtime": _define_client_command(
        "Connect and manage the computers that run agents.", "runtimes:runtime_group"
    ),
    "project": _define_client_command(
        "Give issues a shared description and a repository.", "projects:project_group"
    ),
    "status": _define_client_command("List the statuses, and add custom ones.", "statuses:status_group"),
    "workspace": _define_client_command(
        "Show and update the workspace and its members.", "workspaces:workspace_group"
    ),
    "invitation": _define_client_command("Invite people to the workspace.", "invitations:invitation_group"),
    "login": _define_client_command("Sign in to a server.", "account:sign_in"),
    "open": _define_client_command("Open the web page, signed in.", "account:open_page"),
    "join": _define_client_command("Join a workspace with an invitation.", "account:join_workspace"),
    "logout": _define_client_command("Delete the saved login.", "account:sign_out"),
    "me": _define_client_command("Show and update your name and preferences.", "account:me_group"),
    "token": _define_client_command("Create and revoke your tokens.", "tokens:token_group"),
    "completion": _define_client_command(
        "Print a shell's completion script.", "completion:print_completion_script"
    ),
    "start": _define_server_command(
        "Run all of Callup on this computer.", "callup_local.commands:start_stack"
    ),
    "serve": _define_server_command("Run one replica of one service.", "callup_local.commands:run_service"),
    "ops": _define_server_command("Administer the servers directly.", "callup_ops.commands.ops:ops_group"),
    "events": _define_server_command(
        "Read the public events from Kafka.", "callup_ops.commands.events:events_group"
    ),
}


class RootGroup(click.Group):
    """Loads `SUBCOMMANDS` on demand, and converts the errors that any of them can raise."""

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUBCOMMANDS:
            return None
        command: click.Command = resolve_name(SUBCOMMANDS[cmd_name].import_path)
        return command

    @override
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing and args[0] not in SUBCOMMANDS:
            raise click.NoSuchCommand(args[0], possibilities=SUBCOMMANDS, ctx=ctx)
        return super().resolve_command(ctx, args)

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, subcommand.summary) for name, subcommand in SUBCOMMANDS.items()])

    @override
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED_EXIT_CODE)
        except ModuleNotFoundError as error:
            # Server commands import the services lazily, so that their help works without the extra.
            if not (ctx.invoked_subcommand and SUBCOMMANDS[ctx.invoked_subcommand].requires_server_extra):
                raise
            hint = "In Callup's source directory, run: pip install '.[server]'"
            raise CliError(f"This command needs the server extra ({error.name} is missing). {hint}") from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise CliError(f"{error.filename}: {error.strerror}." if error.filename else str(error)) from None


@click.group(
    cls=RootGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="callup", message="callup %(version)s")
def callup() -> None:
    """People and AI coding agents working on the same issues."""


def main() -> None:
    # Skips the garbage collections of interpreter shutdown, which take a sixth of a command's CPU time.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    callup(prog_name="callup")
