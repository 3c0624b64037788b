"""`callup action`: saved requests, each with its target."""

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import QuickActionFields, Reference, omit_none
from callup_cli.client.responses import PostedComment, Preview, QuickAction
from callup_cli.commands.comments import print_posted_comment
from callup_cli.commands.issue_changes import print_preview
from callup_cli.errors import InvalidInputError
from callup_cli.ui import completion, inputs, options
from callup_cli.ui.output import Columns, Group, print_list, print_result, truncate_text

_PATH = "/v1/quick-actions"
_COLUMNS: Columns[QuickAction] = {
    "NAME": lambda action: action["name"],
    "TO": lambda action: action["target"]["name"] + (" (archived)" if action["target_gone"] else ""),
    "SHARED": lambda action: action["shared"],
    "REQUEST": lambda action: truncate_text(action["body"]),
}

_shared_flag = click.option(
    "--shared/--private", default=None, help="Whether the whole workspace can use it."
)


action_group = Group("action", help="Save frequent requests, and post them on issues.")


@action_group.command("list")
def list_actions() -> None:
    """List your quick actions and the workspace's."""
    empty_message = "There are no quick actions. `callup action create` saves one."
    print_list(api.iterate_items(QuickAction, _PATH), _COLUMNS, empty_message)


@action_group.command("create")
@click.argument("name")
@options.text_or_file
@completion.add_name_option("--to", kind="mentionable", required=True, help="The target agent or squad.")
@_shared_flag
def create_action(name: str, text: str | None, file: str | None, to: str, shared: bool | None) -> None:
    """Save a request with its target."""
    fields = QuickActionFields(
        name=name, target=_resolve_target(to), body=inputs.read_comment_body(text, file), shared=shared
    )
    action = api.post(QuickAction, _PATH, omit_none(fields))
    print_result(action, f"Saved {action['name']}. `callup action use` posts it on an issue.")


@action_group.command("update")
@click.argument("name")
@options.text_or_file
@click.option("--name", "new_name", help="A new name.")
@completion.add_name_option("--to", kind="mentionable", help="The target agent or squad.")
@_shared_flag
def update_action(
    name: str, text: str | None, file: str | None, new_name: str | None, to: str | None, shared: bool | None
) -> None:
    """Change a quick action."""
    target = None if to is None else _resolve_target(to)
    fields = QuickActionFields(
        name=new_name, target=target, body=inputs.resolve_text(text, file), shared=shared
    )
    action = api.patch(QuickAction, f"{_PATH}/{_find_action(name)['id']}", omit_none(fields))
    print_result(action, f"Saved {action['name']}.")


@action_group.command("delete")
@click.argument("name")
@options.yes_flag
def delete_action(name: str, yes: bool) -> None:
    """Delete a quick action."""
    action = _find_action(name)
    inputs.require_confirmation(f"Delete the quick action {action['name']}?", yes)
    api.delete(f"{_PATH}/{action['id']}")
    print_result(action, f"Deleted {action['name']}.")


@action_group.command("use")
@click.argument("name")
@completion.issue_argument
@options.preview_flag
@options.follow_flag
def post_action(name: str, key: str, preview: bool, follow: bool) -> None:
    """Post a quick action on an issue, as an ordinary comment."""
    path = f"/v1/issues/{key}/quick-actions/{_find_action(name)['id']}"
    if preview:
        print_preview(api.post(Preview, f"{path}/preview"))
    else:
        print_posted_comment(api.post(PostedComment, path, wait=True), follow)


def _find_action(name: str) -> QuickAction:
    return lookup.select_one("quick action", name, list(api.iterate_items(QuickAction, _PATH)))


def _resolve_target(name: str) -> Reference:
    target = lookup.resolve_mentionable(name)
    if target["type"] == "member":
        raise InvalidInputError(f"{name} is a person. A quick action goes to an agent or a squad.")
    return target
