"""`callup token`: a member's API tokens."""

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import TokenCreate
from callup_cli.client.responses import NewToken, Runtime, Token
from callup_cli.terminal import print_stderr
from callup_cli.ui import completion, inputs, options
from callup_cli.ui.output import Columns, Group, format_time, print_list, print_result

_COLUMNS: Columns[Token] = {
    "NAME": lambda token: token["name"],
    "FOR": lambda token: token["purpose"],
    "CREATED": lambda token: format_time(token["created_at"]),
    "EXPIRES": lambda token: format_time(token["expires_at"]),
    "ID": lambda token: token["id"],
}


token_group = Group("token", help="Create and revoke your tokens.")


@token_group.command("list")
def list_tokens() -> None:
    """List your tokens. Their secrets are not stored."""
    print_list(api.iterate_items(Token, "/v1/tokens"), _COLUMNS, "You have no tokens.")


@token_group.command("create")
@click.argument("name")
def create_token(name: str) -> None:
    """Create a token that acts as you. Only the token goes to standard output."""
    token = api.post(NewToken, "/v1/tokens", TokenCreate(name=name))
    print_stderr(f"Created the token {token['name']}. It is displayed only once.")
    print_result(token, token["token"])


@token_group.command("revoke")
@completion.add_name_argument("token")
@click.option("--keep-runtimes", is_flag=True, help="Leave the runtimes that it registered connected.")
@options.yes_flag
def revoke_token(name: str, keep_runtimes: bool, yes: bool) -> None:
    """Revoke a token immediately, and remove the runtimes that it registered."""
    token = lookup.find_resource(Token, "token", name)
    runtime_names = ", ".join(
        api.get(Runtime, f"/v1/runtimes/{runtime_id}")["name"] for runtime_id in token["runtime_ids"]
    )
    lines = [f"Revoked the token {token['name']}."]
    if not runtime_names:
        effect = "No runtime is registered with it, so none is disconnected."
    elif keep_runtimes:
        effect = f"These runtimes stay connected: {runtime_names}."
        lines.append(effect)
    else:
        effect = f"These runtimes are removed and their unfinished runs are cancelled: {runtime_names}."
        lines.append(f"Removed the runtimes that it registered: {runtime_names}.")
    inputs.require_confirmation(
        f"Revoke the token {token['name']}? Commands and scripts that use it fail. {effect}", yes
    )
    api.delete(f"/v1/tokens/{token['id']}", keep_runtimes=keep_runtimes)
    print_result(token, *lines)
