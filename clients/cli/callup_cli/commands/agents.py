"""`callup agent`: agents' settings, Access, budget, runtime and archiving."""

from typing import TypedDict, Unpack

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import AgentFields, omit_none
from callup_cli.client.responses import Agent, AgentSummary
from callup_cli.commands import agent_extensions, agent_runtimes
from callup_cli.errors import ConflictError
from callup_cli.terminal import print_warnings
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
    truncate_text,
)
from callup_contracts.directory import Access

_agent_argument = completion.add_name_argument("agent")
_settings_options = options.combine_decorators(
    click.option("--description", help="One line on its purpose."),
    options.add_text_options("instructions", "The instructions that precede every task."),
    click.option("--tool", help="Its coding tool, such as claude or codex. By default, the runtime's first."),
    click.option("--model", help="The model that the tool uses. Empty means the tool's default."),
    click.option(
        "--access", type=options.LiteralChoice(Access), help="Who may run it. By default, only you."
    ),
    completion.add_name_option(
        "--allow-member",
        kind="member",
        multiple=True,
        help="A member who may run it, which implies specific_people. Repeat it for the whole list.",
    ),
    click.option(
        "--allow-tool",
        metavar="RULE",
        multiple=True,
        help="What its tool may use without approval, if the runtime's owner allows it. "
        "Repeat it for the whole list.",
    ),
    click.option(
        "--max-concurrent-runs", type=int, metavar="N", help="How many runs it executes concurrently (6)."
    ),
    click.option("--budget", metavar="TOKENS|none", help="The tokens that it may use in a UTC day."),
)


class _SettingsOptions(TypedDict):
    description: str | None
    instructions: str | None
    instructions_file: str | None
    tool: str | None
    model: str | None
    access: str | None
    allow_member: tuple[str, ...]
    allow_tool: tuple[str, ...]
    max_concurrent_runs: int | None
    budget: str | None


agent_group = Group("agent", help="Create and configure agents.")


@agent_group.command("list")
@options.archived_flag
def list_agents(archived: bool) -> None:
    """List the agents that you may run or manage."""
    columns: Columns[AgentSummary] = {
        "NAME": lambda agent: agent["name"],
        "TOOL": _format_tool,
        "RUNTIME": agent_runtimes.create_describer(),
        "ACCESS": lambda agent: agent["access"],
        "YOU MAY RUN": lambda agent: agent["can_run"],
        "DESCRIPTION": lambda agent: truncate_text(agent["description"]),
    }
    empty_message = (
        "No agent is archived." if archived else "There are no agents. `callup agent create` adds one."
    )
    print_list(api.iterate_items(AgentSummary, "/v1/agents", archived=archived), columns, empty_message)


@agent_group.command("show")
@_agent_argument
def show_agent(name: str) -> None:
    """Show an agent's settings and instructions."""
    _print_agent(api.get(Agent, lookup.resolve_path("agent", name)))


@agent_group.command("create")
@click.argument("name")
@completion.add_name_option(
    "--runtime", kind="runtime", help="Its runtime: NAME or OWNER/NAME. By default, yours."
)
@_settings_options
def create_agent(name: str, runtime: str | None, **settings: Unpack[_SettingsOptions]) -> None:
    """Create an agent."""
    runtime_id = agent_runtimes.get_default_id() if runtime is None else agent_runtimes.resolve_id(runtime)
    agent = api.post(
        Agent, "/v1/agents", AgentFields(name=name, runtime_id=runtime_id) | _build_fields(settings)
    )
    _print_agent(agent, f"Created the agent {agent['name']}.")


@agent_group.command("update")
@_agent_argument
@options.new_name_option
@_settings_options
def update_agent(name: str, new_name: str | None, **settings: Unpack[_SettingsOptions]) -> None:
    """Change an agent's settings. An empty value clears a list."""
    path = lookup.resolve_path("agent", name)
    _print_agent(api.patch(Agent, path, omit_none(AgentFields(name=new_name)) | _build_fields(settings)))


@agent_group.command("rebind")
@_agent_argument
@click.argument("runtime", required=False, shell_complete=completion.create_completer("runtime"))
@click.option("--unbind", is_flag=True, help="Leave it with no runtime.")
@click.option("--tool", help="The coding tool that it uses on the new runtime.")
@click.option("--cancel-runs", is_flag=True, help="Rebind it even if that cancels unfinished runs.")
def rebind_agent(name: str, runtime: str | None, unbind: bool, tool: str | None, cancel_runs: bool) -> None:
    """Move an agent to another runtime. Its unfinished runs do not move.

    RUNTIME is a name, or OWNER/NAME. The runtime's owner can read the agent's secrets and chats.
    """
    if unbind == (runtime is not None):
        raise click.UsageError("Give either RUNTIME or --unbind.")
    path = lookup.resolve_path("agent", name)
    fields = omit_none(AgentFields(tool=tool, cancel_runs=cancel_runs))
    fields["runtime_id"] = None if runtime is None else agent_runtimes.resolve_id(runtime)
    try:
        agent = api.patch(Agent, path, fields)
    except ConflictError as error:
        if error.code != "unfinished_runs":
            raise
        if not inputs.is_interactive():
            raise ConflictError(
                "It has unfinished runs. To cancel them and move it, add --cancel-runs."
            ) from None
        inputs.require_confirmation("It has unfinished runs. Cancel them?", yes=False)
        agent = api.patch(Agent, path, fields | AgentFields(cancel_runs=True))
    runtime_name = agent_runtimes.create_describer()(agent)
    print_result(
        agent, f"{agent['name']} now {f'runs on {runtime_name}' if runtime_name else 'has no runtime'}."
    )
    if not unbind:
        _warn_if_not_runnable(agent)


@agent_group.command("archive")
@_agent_argument
def archive_agent(name: str) -> None:
    """Archive an agent, and cancel its unfinished runs."""
    agent = api.patch(Agent, lookup.resolve_path("agent", name), AgentFields(archived=True))
    print_result(agent, f"Archived {agent['name']}. `callup agent restore` restores it.")


@agent_group.command("restore")
@_agent_argument
def restore_agent(name: str) -> None:
    """Restore an archived agent."""
    agent = api.patch(Agent, lookup.resolve_path("agent", name), AgentFields(archived=False))
    print_result(agent, f"Restored {agent['name']}.")


agent_group.add_command(agent_extensions.skill_group)
agent_group.add_command(agent_extensions.mcp_group)
agent_group.add_command(agent_extensions.environment_group)


def _build_fields(settings: _SettingsOptions) -> AgentFields:
    fields = omit_none(
        AgentFields(
            description=settings["description"],
            instructions=inputs.resolve_text(settings["instructions"], settings["instructions_file"]),
            access=settings["access"],
            max_concurrent_runs=settings["max_concurrent_runs"],
        )
    )
    if settings["tool"] is not None:
        fields["tool"] = settings["tool"].strip() or None
    if settings["model"] is not None:
        fields["model"] = settings["model"].strip() or None
    if settings["budget"] is not None:
        fields["daily_token_budget"] = options.parse_optional_limit(settings["budget"])
    if settings["allow_tool"]:
        fields["allowed_tools"] = [rule for rule in settings["allow_tool"] if rule]
    if settings["allow_member"]:
        if fields.setdefault("access", "specific_people") != "specific_people":
            raise click.UsageError("--allow-member requires --access specific_people.")
        fields["allowed_member_ids"] = [
            lookup.resolve_id("member", name) for name in settings["allow_member"] if name
        ]
    return fields


def _format_tool(agent: AgentSummary) -> str:
    is_missing = agent["runtime_id"] and not agent["has_tool"]
    return f"{agent['tool'] or ''}{' (missing)' if is_missing else ''}"


def _print_agent(agent: Agent, *heading: str) -> None:
    get_member_name, budget = create_name_lookup("member"), agent["daily_token_budget"]
    allowed_member_ids = agent["allowed_member_ids"] if agent["access"] == "specific_people" else []
    fields = {
        "Name": agent["name"] + (" (archived)" if agent["archived"] else ""),
        "Description": agent["description"],
        "Owner": get_member_name(agent["owner_id"]),
        "Runtime": agent_runtimes.create_describer()(agent) or "none",
        "Tool": agent["tool"] or "its runtime's first",
        "Model": agent["model"],
        "Access": agent["access"],
        "Allowed members": [get_member_name(member_id) or "" for member_id in allowed_member_ids],
        "Allowed tools": agent["allowed_tools"],
        "Runs at once": agent["max_concurrent_runs"],
        "Budget": f"{budget:,} tokens a day" if budget else "none",
        "Skills": [skill["name"] for skill in agent["skills"]],
        "MCP servers": [server["name"] for server in agent["mcp_servers"]],
        "Environment": agent["environment_names"],
        "Id": agent["id"],
    }
    instructions = format_section("Instructions", quote_text(agent["instructions"]))
    print_result(agent, *heading, *format_fields(fields), *instructions)
    _warn_if_not_runnable(agent)


def _warn_if_not_runnable(agent: Agent) -> None:
    if agent["missing_secrets"]:
        print_warnings(
            f"Its runs fail, because these values were lost: {', '.join(agent['missing_secrets'])}. "
            "Set or remove them with `callup agent env` and `callup agent mcp`."
        )
    if agent["runtime_id"] is None:
        print_warnings(
            "It has no runtime, so it cannot run. Use `callup runtime start`, then `callup agent rebind`."
        )
    elif not agent["has_tool"]:
        print_warnings(
            f"Its runtime does not have {agent['tool'] or 'a tool'}, so it cannot run. "
            "Install it there and restart the runtime, or choose another with --tool."
        )
