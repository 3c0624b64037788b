"""The `callup runtime` commands that edit this computer's permission rules and custom tools."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import click
lazy from pydantic import ValidationError

from callup_cli.commands.daemon import open_runtime_paths
from callup_cli.errors import InvalidInputError, NotFoundError
from callup_cli.terminal import print_stderr
from callup_cli.ui.output import Command, format_fields, format_section, print_result
lazy from callup_runtime.model_files import format_validation_error, load_model, save_model
lazy from callup_runtime.paths import RuntimePaths
lazy from callup_runtime.permissions.grants import Grant, GrantList
lazy from callup_runtime.permissions.requests import REPOSITORY_TOOL, PermissionRequest
lazy from callup_runtime.permissions.rules import find_patterns, is_permitted
lazy from callup_runtime.settings import RULE_PATTERN, ProgramSettings, Settings


@click.command("settings", cls=Command)
def show_settings() -> None:
    """Show this computer's settings, and the requests that you have allowed always."""
    with open_runtime_paths() as paths:
        settings, grants = paths.load_settings(), _load_grants(paths)
    fields = {
        "File": str(paths.settings_file),
        **settings.model_dump(),
        "tools": [f"{name} ({program.protocol})" for name, program in settings.tools.items()],
    }
    print_result(
        {**settings.model_dump(), "always": [grant.model_dump() for grant in grants]},
        *format_fields(fields),
        *format_section("Allowed always", [_format_grant(grant) for grant in grants]),
    )


@click.command("allow")
@click.argument("rules", nargs=-1, required=True)
def add_allow_rules(rules: tuple[str, ...]) -> None:
    """Allow a rule without approval, for agents that also list it, such as 'Bash(pytest *)'."""
    parsed_rules = _parse_rules(rules)
    with _edit_settings() as settings:
        settings.allow = list(dict.fromkeys([*settings.allow, *parsed_rules]))
    if all(find_patterns([rule], REPOSITORY_TOOL) and not rule.startswith("*") for rule in parsed_rules):
        print_stderr("Allowed for every agent on this computer.")
    else:
        print_stderr("Allowed, for the agents that list it too: callup agent update NAME --allow-tool RULE")


@click.command("disallow")
@click.argument("rule")
def remove_allow_rule(rule: str) -> None:
    """Remove an allow rule, or an "always" grant by the code that `settings` shows."""
    rule = rule.strip()
    with _edit_settings() as settings, open_runtime_paths() as paths:
        grants = _load_grants(paths)
        remaining_grants = [grant for grant in grants if not _matches_grant(rule, grant)]
        if remaining_grants == grants and rule not in settings.allow:
            raise NotFoundError(f"Nothing is allowed as {rule!r}. `callup runtime settings` lists what is.")
        settings.allow = [other for other in settings.allow if other != rule]
        save_model(paths.grants_file, GrantList(items=remaining_grants))
    print_stderr("It needs approval again.")


@click.command("deny")
@click.argument("rules", nargs=-1, required=True)
@click.option("--remove", is_flag=True, help="Remove these deny rules.")
def update_deny_rules(rules: tuple[str, ...], remove: bool) -> None:
    """Deny a rule without asking, such as 'Bash(git push *)'. It overrides every allow rule and grant."""
    parsed_rules = _parse_rules(rules)
    with _edit_settings() as settings:
        if remove and (unknown_rules := [rule for rule in parsed_rules if rule not in settings.deny]):
            raise NotFoundError(
                f"There is no deny rule {unknown_rules[0]!r}. `callup runtime settings` lists them."
            )
        other_rules = [rule for rule in settings.deny if rule not in parsed_rules]
        settings.deny = other_rules if remove else [*other_rules, *dict.fromkeys(parsed_rules)]
    print_stderr("No longer denied." if remove else "Denied for every agent on this computer.")


@click.command("pass-env")
@click.argument("names", nargs=-1, required=True)
@click.option("--remove", is_flag=True, help="Stop passing them.")
def update_passed_variables(names: tuple[str, ...], remove: bool) -> None:
    """Pass more of the daemon's variables to tools. A name may end in *."""
    with _edit_settings() as settings:
        other_names = [name for name in settings.pass_environment if name not in names]
        settings.pass_environment = other_names if remove else [*other_names, *names]


@click.command("add-tool", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("command", nargs=-1, required=True)
@click.option(
    "--protocol",
    type=click.Choice(["text", "events", "acp"], case_sensitive=False),
    default="text",
    help="text (the default): the task on standard input, the reply on standard output.",
)
def add_tool(name: str, command: tuple[str, ...], protocol: Literal["text", "events", "acp"]) -> None:
    """Add a program as a tool: add-tool NAME -- PROGRAM [ARGUMENT]..."""
    executable = shutil.which(command[0])
    if executable is None:
        raise InvalidInputError(f"{command[0]} is not a program on this computer.")
    if name == "sample":
        raise InvalidInputError("`sample` is the name of the built-in tool.")
    # The tool starts in another directory, where a relative path would refer to an untrusted file.
    arguments = [
        str(Path(argument).absolute()) if os.path.isfile(argument) else argument  # noqa: PTH113
        for argument in command[1:]
    ]
    with _edit_settings() as settings:
        settings.tools[name] = ProgramSettings(
            command=[str(Path(executable).absolute()), *arguments], protocol=protocol
        )
    print_stderr(f"Restart the runtime to offer {name}.")


@click.command("remove-tool")
@click.argument("name")
def remove_tool(name: str) -> None:
    """Remove a tool that add-tool added."""
    with _edit_settings() as settings:
        if settings.tools.pop(name, None) is None:
            raise NotFoundError(f"No tool was added as {name!r}.")
    print_stderr(f"Restart the runtime to withdraw {name}.")


COMMANDS = (
    show_settings,
    add_allow_rules,
    remove_allow_rule,
    update_deny_rules,
    update_passed_variables,
    add_tool,
    remove_tool,
)


@contextmanager
def _edit_settings() -> Iterator[Settings]:
    """Yield the settings, and validate and save them if the block succeeds."""
    with open_runtime_paths() as paths:
        paths.create_directories()
        settings = paths.load_settings()
        try:
            yield settings
            save_model(paths.settings_file, settings.model_validate(settings.model_dump()))
        except ValidationError as error:
            raise InvalidInputError(f"That is not valid: {format_validation_error(error)}.") from None


def _load_grants(paths: RuntimePaths) -> list[Grant]:
    return (load_model(paths.grants_file, GrantList) or GrantList()).items


def _matches_grant(rule_or_code: str, grant: Grant) -> bool:
    if grant.digest[:8] == rule_or_code.lower():
        return True
    return grant.tool == REPOSITORY_TOOL and is_permitted(
        [rule_or_code], PermissionRequest(grant.tool, grant.detail)
    )


def _format_grant(grant: Grant) -> str:
    if grant.tool == REPOSITORY_TOOL:
        return f"{grant.digest[:8]}  every agent  {grant.tool}  {grant.detail!r}"
    scope = f"in {grant.repository}" if grant.repository else "outside repositories"
    return f"{grant.digest[:8]}  {grant.agent_name}  {grant.tool}  {grant.detail!r}  {scope}"


def _parse_rules(rules: tuple[str, ...]) -> list[str]:
    for rule in rules:
        if not RULE_PATTERN.match(rule.strip()):
            raise InvalidInputError(
                f"{rule!r} is not a rule. Write a tool, such as WebFetch, or add a pattern: 'Bash(pytest *)'."
            )
    return [rule.strip() for rule in rules]
