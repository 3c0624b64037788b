"""`callup agent skill`, `mcp` and `env`: an agent's skills, MCP servers and environment variables."""

import io
import json
from collections.abc import Sequence
from pathlib import Path

import click
lazy import frontmatter
lazy import yaml
lazy from dotenv.parser import parse_stream

from callup_cli.client import api, lookup
from callup_cli.client.bodies import AgentFields, McpServerFields
from callup_cli.client.responses import Agent, McpServer, Named, Skill
from callup_cli.errors import InvalidInputError
from callup_cli.ui import completion, inputs, options
from callup_cli.ui.output import Columns, Group, print_list, print_result, truncate_text

_agent_argument = completion.add_name_argument("agent")


def _fetch_agent(name: str) -> Agent:
    return api.get(Agent, lookup.resolve_path("agent", name))


def _update_agent(agent: Agent, fields: AgentFields) -> Agent:
    return api.patch(Agent, f"/v1/agents/{agent['id']}", fields)


def _exclude_names[T: Named](items: Sequence[T], names: Sequence[str]) -> list[T]:
    """Names become directories and keys, which some systems compare case-insensitively."""
    excluded_names = {name.lower() for name in names}
    return [item for item in items if item["name"].lower() not in excluded_names]


skill_group = Group("skill", help="Give an agent skills: instructions that it reads when they apply.")


@skill_group.command("list")
@_agent_argument
def list_skills(name: str) -> None:
    """List an agent's skills."""
    columns: Columns[Skill] = {
        "NAME": lambda skill: skill["name"],
        "DESCRIPTION": lambda skill: truncate_text(skill["description"]),
    }
    print_list(_fetch_agent(name)["skills"], columns, "It has no skills.")


@skill_group.command("show")
@_agent_argument
@click.argument("skill_name", metavar="SKILL")
def show_skill(name: str, skill_name: str) -> None:
    """Print a skill's text."""
    skill = lookup.select_one("skill", skill_name, _fetch_agent(name)["skills"])
    print_result(skill, skill["content"])


@skill_group.command("add")
@_agent_argument
@click.argument("file", type=options.FILE_OR_STDIO)
@click.option("--name", "skill_name", metavar="NAME", help="Its name: letters, digits, `-` and `_`.")
@click.option("--description", help="When the agent should use it.")
def add_skill(name: str, file: str, skill_name: str | None, description: str | None) -> None:
    """Add the skill in a Markdown file, or replace the one of that name.

    The name and description come from the file's front matter. Without it, the name is the file's.
    """
    skill = _read_skill(file, skill_name, description)
    agent = _fetch_agent(name)
    agent = _update_agent(
        agent, AgentFields(skills=[*_exclude_names(agent["skills"], [skill["name"]]), skill])
    )
    print_result(agent, f"{agent['name']} has the skill {skill['name']}.")


def _read_skill(file: str, name: str | None, description: str | None) -> Skill:
    try:
        metadata, content = frontmatter.parse(inputs.read_text(file))
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidInputError(f"{inputs.describe_source(file)} has invalid front matter: {error}") from None
    path = Path(file).absolute()
    name = name or str(
        metadata.get("name") or (path.parent.name if path.stem.lower() == "skill" else path.stem)
    )
    if name == inputs.STDIN_PATH:
        raise click.UsageError("Give the skill a --name.")
    if description is None:
        description = str(metadata.get("description") or "").strip()
    return Skill(name=name, description=description, content=content)


@skill_group.command("remove")
@_agent_argument
@click.argument("skill_name", metavar="SKILL")
def remove_skill(name: str, skill_name: str) -> None:
    """Remove a skill from an agent."""
    agent = _fetch_agent(name)
    removed = lookup.select_one("skill", skill_name, agent["skills"])
    agent = _update_agent(
        agent, AgentFields(skills=[skill for skill in agent["skills"] if skill is not removed])
    )
    print_result(agent, f"{agent['name']} no longer has the skill {removed['name']}.")


mcp_group = Group("mcp", help="Give an agent MCP servers.")


@mcp_group.command("list")
@_agent_argument
def list_servers(name: str) -> None:
    """List an agent's MCP servers, without their secrets."""
    columns: Columns[McpServer] = {
        "NAME": lambda server: server["name"],
        "SECRETS": lambda server: [*server["headers"], *server["env"]],
        "URL OR COMMAND": lambda server: (
            server["url"] or " ".join([server["command"] or "", *server["args"]])
        ),
    }
    print_list(_fetch_agent(name)["mcp_servers"], columns, "It has no MCP servers that you may see.")


@mcp_group.command("add")
@_agent_argument
@click.argument("server")
@click.argument("command", nargs=-1)
@click.option("--url", help="The server's URL, if it is not started by a command.")
@click.option("--header", metavar="NAME[=VALUE]", multiple=True, help="A header to send to the URL.")
@click.option("--env", metavar="NAME[=VALUE]", multiple=True, help="A variable for the command.")
def add_server(
    name: str,
    server: str,
    command: tuple[str, ...],
    url: str | None,
    header: tuple[str, ...],
    env: tuple[str, ...],
) -> None:
    """Add an MCP server, or replace the one of that name.

    Give --url, or a command after `--`, which runs only once the runtime's owner approves it. An omitted
    value is read from a prompt or from standard input.
    """
    if url and not command and not env:
        fields = McpServerFields(name=server, url=url, headers=inputs.read_assignments(header))
    elif command and not url and not header:
        fields = McpServerFields(
            name=server, command=command[0], args=list(command[1:]), env=inputs.read_assignments(env)
        )
    else:
        raise click.UsageError("Give either --url with any --header, or a command after `--` with any --env.")
    _upsert_servers(name, [fields])


@mcp_group.command("import")
@_agent_argument
@click.argument("file", type=options.FILE_OR_STDIO)
def import_servers(name: str, file: str) -> None:
    """Add the servers in a JSON file with `mcpServers`, such as `.mcp.json`."""
    source = inputs.describe_source(file)
    servers: list[McpServerFields]
    try:
        settings_by_name = json.loads(inputs.read_text(file))["mcpServers"]
        servers = [settings | McpServerFields(name=server) for server, settings in settings_by_name.items()]
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{source} is not JSON: {error}.") from None
    except LookupError, TypeError, AttributeError:
        servers = []
    if not servers:
        raise InvalidInputError(f"{source} has no `mcpServers` object with an object for each server.")
    _upsert_servers(name, servers)


def _upsert_servers(agent_name: str, servers: list[McpServerFields]) -> None:
    agent, names = _fetch_agent(agent_name), [server["name"] for server in servers]
    agent = _update_agent(
        agent, AgentFields(mcp_servers=[*_exclude_names(agent["mcp_servers"], names), *servers])
    )
    print_result(agent, *(f"{agent['name']} has the MCP server {name}." for name in names))


@mcp_group.command("remove")
@_agent_argument
@click.argument("server_name", metavar="SERVER")
def remove_server(name: str, server_name: str) -> None:
    """Remove an MCP server from an agent."""
    agent = _fetch_agent(name)
    removed = lookup.select_one("MCP server", server_name, agent["mcp_servers"])
    remaining = [server for server in agent["mcp_servers"] if server is not removed]
    agent = _update_agent(agent, AgentFields(mcp_servers=remaining))
    print_result(agent, f"{agent['name']} no longer has the MCP server {removed['name']}.")


environment_group = Group(
    "env", help="Give an agent environment variables. Their values cannot be read back."
)


@environment_group.command("list")
@_agent_argument
def list_variables(name: str) -> None:
    """List the names of an agent's variables."""
    print_list(_fetch_agent(name)["environment_names"], {"NAME": str}, "It has no variables.")


@environment_group.command("set")
@_agent_argument
@click.argument("variables", metavar="[NAME[=VALUE]]...", nargs=-1)
@click.option("--file", type=options.FILE_OR_STDIO, help="Set those in a `.env` file. `-` is standard input.")
def set_variables(name: str, variables: tuple[str, ...], file: str | None) -> None:
    """Set variables. An omitted value is read from a prompt or from standard input."""
    path = lookup.resolve_path("agent", name)
    values = (_read_dotenv(file) if file else {}) | inputs.read_assignments(variables)
    if not values:
        raise click.UsageError("Give a variable, or a --file that defines some.")
    agent = api.patch(Agent, path, AgentFields(environment=values))
    print_result(agent, f"Set {', '.join(values)} for {agent['name']}.")


def _read_dotenv(file: str) -> dict[str, str]:
    values = {}
    for binding in parse_stream(io.StringIO(inputs.read_text(file))):
        if binding.key is not None and binding.value is not None:
            values[binding.key] = binding.value
        elif binding.error or binding.key is not None:
            raise InvalidInputError(
                f"{inputs.describe_source(file)} is not NAME=VALUE at line {binding.original.line}."
            )
    return values


@environment_group.command("unset")
@_agent_argument
@click.argument("variables", metavar="NAME...", nargs=-1, required=True)
def unset_variables(name: str, variables: tuple[str, ...]) -> None:
    """Remove variables."""
    agent = _fetch_agent(name)
    existing = [Named(name=variable) for variable in agent["environment_names"]]
    removed_names = [lookup.select_one("variable", variable, existing)["name"] for variable in variables]
    agent = _update_agent(agent, AgentFields(environment=dict.fromkeys(removed_names)))
    print_result(agent, f"Removed {', '.join(removed_names)} from {agent['name']}.")
