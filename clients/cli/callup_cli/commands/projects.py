"""`callup project`: the description and repository that a project's issues give to their agents."""

from pathlib import Path

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import ProjectFields, omit_none
from callup_cli.client.responses import Project
from callup_cli.ui import completion, inputs, options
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

_COLUMNS: Columns[Project] = {
    "NAME": lambda project: project["name"],
    "REPOSITORY": lambda project: project["repository"],
    "DESCRIPTION": lambda project: truncate_text(project["description"]),
}

_project_argument = completion.add_name_argument("project")
_field_options = options.combine_decorators(
    options.add_text_options("description", "The description that agents receive."),
    click.option(
        "--repository",
        metavar="URL",
        help="A git URL with no password or token, or a directory on the runtime's computer. Empty for none.",
    ),
)


project_group = Group("project", help="Give issues a shared description and a repository.")


@project_group.command("list")
def list_projects() -> None:
    """List the projects."""
    empty_message = "There are no projects. `callup project create` adds one."
    print_list(api.iterate_items(Project, "/v1/projects"), _COLUMNS, empty_message)


@project_group.command("show")
@_project_argument
def show_project(name: str) -> None:
    """Show a project."""
    _print_project(api.get(Project, lookup.resolve_path("project", name)))


@project_group.command("create")
@click.argument("name")
@_field_options
def create_project(
    name: str, description: str | None, description_file: str | None, repository: str | None
) -> None:
    """Create a project."""
    project = api.post(
        Project, "/v1/projects", _build_fields(name, description, description_file, repository)
    )
    _print_project(project, f"Created the project {project['name']}.")


@project_group.command("update")
@_project_argument
@options.new_name_option
@_field_options
def update_project(
    name: str,
    new_name: str | None,
    description: str | None,
    description_file: str | None,
    repository: str | None,
) -> None:
    """Change a project."""
    path = lookup.resolve_path("project", name)
    _print_project(
        api.patch(Project, path, _build_fields(new_name, description, description_file, repository))
    )


@project_group.command("delete")
@_project_argument
@options.yes_flag
def delete_project(name: str, yes: bool) -> None:
    """Delete a project. Its issues stay."""
    project = lookup.find_resource(Project, "project", name)
    inputs.require_confirmation(f"Delete the project {project['name']}?", yes)
    api.delete(f"/v1/projects/{project['id']}")
    print_result(project, f"Deleted the project {project['name']}.")


def _build_fields(
    name: str | None, description: str | None, description_file: str | None, repository: str | None
) -> ProjectFields:
    fields = omit_none(
        ProjectFields(name=name, description=inputs.resolve_text(description, description_file))
    )
    if repository is not None:
        fields["repository"] = _normalize_repository(repository.strip())
    return fields


def _normalize_repository(repository: str) -> str | None:
    """The runtime has another working directory, so a local directory needs its absolute path."""
    if not repository:
        return None
    return str(Path(repository).resolve()) if Path(repository).is_dir() else repository


def _print_project(project: Project, *heading: str) -> None:
    fields = {"Name": project["name"], "Repository": project["repository"], "Id": project["id"]}
    description = format_section("Description", quote_text(project["description"]))
    print_result(project, *heading, *format_fields(fields), *description)
