"""`login`, `join`, `logout`, `open` and `me`."""

import os
from pathlib import Path

import click

from callup_cli.client import api, login
from callup_cli.client.bodies import Join, MeUpdate, omit_none
from callup_cli.client.responses import Me, NewMember, SignInLink
from callup_cli.terminal import print_warnings
from callup_cli.ui import inputs, options
from callup_cli.ui.output import Command, Group, format_fields, print_result
from callup_contracts.directory import ReplyPreference
lazy from callup_cli.ui.browser import launch_browser

_PREFERENCE_LABELS = {"steer": "steer (add to its current run)", "after": "after (start after its run)"}


@click.command("login", cls=Command)
@click.argument("url", required=False)
@click.option("--dir", "directory", type=options.DIRECTORY, help="The data directory of `callup start`.")
def sign_in(url: str | None, directory: Path | None) -> None:
    """Sign in to the server at URL, or without it as the owner of this computer's `callup start`.

    The token is read from a prompt or from standard input, and saved in a file that only you can read. Create
    one on the web page, under Settings → Tokens.
    """
    if url and not directory:
        new_login = login.parse_login(
            login.normalize_url(url), inputs.read_secret("Your token, from Settings → Tokens on the web page")
        )
    elif not url and (directory or login.get_default_stack_directory().exists()):
        new_login = login.read_login_file(
            (directory or login.get_default_stack_directory()) / "credentials.json"
        )
    else:
        raise click.UsageError("Give either the server's URL, such as https://callup.example.com, or --dir.")
    api.open_connection(new_login.url, new_login.token)
    member = api.get_current_member()
    login.save_login(new_login)
    _warn_if_token_overrides()
    print_result(
        member, f"Signed in to {member['workspace']['name']} at {new_login.url} as {member['name']}."
    )


@click.command("join", cls=Command)
@click.argument("url")
@click.option("--name", required=True, help="Your name in the workspace.")
def join_workspace(url: str, name: str) -> None:
    """Join the workspace at URL with an invitation, and sign in.

    The invitation's code is read from a prompt or from standard input.
    """
    server_url = login.normalize_url(url)
    api.open_connection(server_url, None)
    code = inputs.read_secret("The invitation's code").strip()
    member = api.post(NewMember, "/v1/members", Join(code=code, name=name))
    # The invitation is now used, so print the token before the save, which can fail.
    print_result(
        member, f"Welcome, {member['name']}. Keep this token, to sign in again or elsewhere:", member["token"]
    )
    login.save_login(login.Login(server_url, member["token"]))
    _warn_if_token_overrides()


@click.command("logout", cls=Command)
def sign_out() -> None:
    """Delete the saved login. Its token stays valid until `callup token revoke`."""
    login.delete_saved_login()
    print_result({}, "Signed out.")
    _warn_if_token_overrides()


def _warn_if_token_overrides() -> None:
    if os.environ.get("CALLUP_TOKEN"):
        print_warnings("CALLUP_TOKEN is set, and overrides the saved login.")


@click.command("open", cls=Command)
def open_page() -> None:
    """Open the web page in your browser, signed in. Also prints the single-use link."""
    link = api.post(SignInLink, "/v1/sign-in-links")
    launch_browser(link["url"], login.get_home_directory())
    print_result(link, "This link signs you in once, within 15 minutes:", link["url"])


me_group = Group("me", help="Show and update your name and preferences.")


@me_group.command("show")
def show_profile() -> None:
    """Show who you are signed in as."""
    _print_profile(api.get_current_member())


@me_group.command("update")
@options.new_name_option
@click.option(
    "--reply-preference",
    type=options.LiteralChoice(ReplyPreference),
    help="How your comments reach a running agent by default.",
)
def update_profile(new_name: str | None, reply_preference: str | None) -> None:
    """Change your name or preferences."""
    _print_profile(
        api.patch(Me, "/v1/me", omit_none(MeUpdate(name=new_name, reply_preference=reply_preference)))
    )


def _print_profile(member: Me) -> None:
    fields = {
        "Name": member["name"],
        "Role": member["role"],
        "Workspace": member["workspace"]["name"],
        "Server": api.get_connection().url,
        "Reply preference": _PREFERENCE_LABELS[member["reply_preference"]],
        "Id": member["id"],
    }
    print_result(member, *format_fields(fields))
