"""`callup status`: built-in and custom issue statuses."""

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import StatusFields
from callup_cli.client.responses import Status
from callup_cli.ui import completion, options
from callup_cli.ui.output import Columns, Group, print_list, print_result
from callup_contracts.states import StatusCategory

_COLUMNS: Columns[Status] = {
    "NAME": lambda status: status["name"],
    "CATEGORY": lambda status: status["category"],
    "CUSTOM": lambda status: status["id"] != status["category"],
}


status_group = Group(
    "status", help="List the statuses, and add custom ones. `callup issue status` sets an issue's."
)


@status_group.command("list")
def list_statuses() -> None:
    """List the statuses and their categories."""
    print_list(api.iterate_items(Status, "/v1/statuses"), _COLUMNS, "There are no statuses.")


@status_group.command("create")
@click.argument("name")
@click.option(
    "--category",
    type=options.LiteralChoice(StatusCategory),
    required=True,
    help="The status that it behaves as.",
)
def create_status(name: str, category: str) -> None:
    """Add a custom status."""
    status = api.post(Status, "/v1/statuses", StatusFields(name=name, category=category))
    print_result(status, f"Created the status {status['name']}, which behaves as {status['category']}.")


@status_group.command("rename")
@completion.add_name_argument("status")
@click.argument("new_name")
def rename_status(name: str, new_name: str) -> None:
    """Rename a custom status."""
    status = api.patch(Status, lookup.resolve_path("status", name), StatusFields(name=new_name))
    print_result(status, f"The status is now named {status['name']}.")


@status_group.command("delete")
@completion.add_name_argument("status")
def delete_status(name: str) -> None:
    """Delete a custom status."""
    status = lookup.find_resource(Status, "status", name)
    api.delete(f"/v1/statuses/{status['id']}")
    print_result(status, f"Deleted the status {status['name']}.")
