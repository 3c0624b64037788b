"""`callup runtime`: the workspace's runtimes. Other modules define the local daemon's commands."""

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import RuntimeFields, omit_none
from callup_cli.client.responses import NewRuntime, Runtime
from callup_cli.commands import daemon, runtime_cleanup, runtime_settings
from callup_cli.ui import completion, inputs, options
from callup_cli.ui.labels import create_name_lookup
from callup_cli.ui.output import Columns, Group, format_fields, format_section, print_list, print_result

_runtime_argument = completion.add_name_argument("runtime")


runtime_group = Group(
    "runtime",
    help="Connect and manage the computers that run agents.",
    commands=[*daemon.COMMANDS, runtime_cleanup.clean_directories, *runtime_settings.COMMANDS],
)


@runtime_group.command("list")
def list_runtimes() -> None:
    """List the runtimes, and whether each is online."""
    empty_message = "There are no runtimes. `callup runtime start` connects this computer."
    print_list(api.iterate_items(Runtime, "/v1/runtimes"), _build_columns(), empty_message)


@runtime_group.command("show")
@_runtime_argument
def show_runtime(name: str) -> None:
    """Show a runtime and its coding tools."""
    _print_runtime(api.get(Runtime, lookup.resolve_path("runtime", name)))


@runtime_group.command("create")
@click.argument("name")
@click.option("--shared", is_flag=True, help="Let other members bind agents to it.")
def create_runtime(name: str, shared: bool) -> None:
    """Register a custom runtime program, and print its token.

    `callup runtime start` registers itself.
    """
    runtime = api.post(NewRuntime, "/v1/runtimes", RuntimeFields(name=name, shared=shared))
    fields = {"Id": runtime["id"], "Connect at": runtime["connect_url"], "Token": runtime["token"]}
    print_result(
        runtime, f"Registered {runtime['name']}. Its token is displayed only once.", *format_fields(fields)
    )


@runtime_group.command("update")
@_runtime_argument
@options.new_name_option
@click.option("--shared/--private", default=None, help="Whether other members may bind agents to it.")
@options.yes_flag
def update_runtime(name: str, new_name: str | None, shared: bool | None, yes: bool) -> None:
    """Rename a runtime, share it, or make it private."""
    runtime = lookup.find_resource(Runtime, "runtime", name)
    if runtime["shared"] and shared is False:
        inputs.require_confirmation(
            f"Make {runtime['name']} private? That unbinds others' agents and cancels their runs.", yes
        )
    fields = omit_none(RuntimeFields(name=new_name, shared=shared))
    _print_runtime(api.patch(Runtime, f"/v1/runtimes/{runtime['id']}", fields))


@runtime_group.command("remove")
@_runtime_argument
@options.yes_flag
def remove_runtime(name: str, yes: bool) -> None:
    """Remove a runtime and revoke its token."""
    runtime = lookup.find_resource(Runtime, "runtime", name)
    inputs.require_confirmation(
        f"Remove {runtime['name']}? Its runs end, and its agents are left with no runtime.", yes
    )
    api.delete(f"/v1/runtimes/{runtime['id']}")
    print_result(runtime, f"Removed {runtime['name']}.")


def _build_columns() -> Columns[Runtime]:
    get_member_name = create_name_lookup("member")
    return {
        "NAME": lambda runtime: runtime["name"],
        "STATE": lambda runtime: "online" if runtime["online"] else "offline",
        "OWNER": lambda runtime: get_member_name(runtime["owner_id"]),
        "SHARED": lambda runtime: runtime["shared"],
        "CAPACITY": lambda runtime: runtime["capacity"],
        "TOOLS": lambda runtime: [tool["name"] for tool in runtime["tools"] or []],
        "ID": lambda runtime: runtime["id"],
    }


def _print_runtime(runtime: Runtime) -> None:
    fields = {
        header.capitalize(): get_value(runtime)
        for header, get_value in _build_columns().items()
        if header != "TOOLS"
    }
    tools = [
        f"  {tool['name']} {tool['version'] or ''}".rstrip()
        + (", can be steered" if tool["steering"] else "")
        for tool in runtime["tools"] or []
    ]
    print_result(runtime, *format_fields(fields), *format_section("Tools", tools))
