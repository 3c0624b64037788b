"""`callup chat`: private conversations with an agent."""

from itertools import islice

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import ChatCreate, MessageCreate
from callup_cli.client.responses import Chat, Comment, Delivery, PostedComment
from callup_cli.errors import ConflictError, NotFoundError
from callup_cli.terminal import print_stderr
from callup_cli.ui import completion, formatting, inputs, options
from callup_cli.ui.chat_reply import ReplyPrinter
from callup_cli.ui.following import follow_entry
from callup_cli.ui.output import (
    Columns,
    Group,
    format_time,
    is_json_output,
    print_list,
    print_result,
    truncate_text,
)

_RECENT_MESSAGE_COUNT = 20
_COLUMNS: Columns[Chat] = {
    "AGENT": lambda chat: chat["agent_name"],
    "TITLE": lambda chat: chat["title"],
    "STARTED": lambda chat: format_time(chat["created_at"]),
    "BEGINS": lambda chat: truncate_text(chat["opening"], 40),
    "ID": lambda chat: chat["id"],
}

_chat_argument = completion.add_name_argument("agent")
_wait_flag = click.option(
    "--wait/--no-wait", default=True, help="Whether to wait for the reply. It does by default."
)


chat_group = Group(
    "chat",
    help="""Chat with an agent in private. Nobody else can see a chat, admins included.

    AGENT selects your latest chat with that agent. It can also be a chat's id.
    """,
)


@chat_group.command("send")
@_chat_argument
@options.text_or_file
@click.option("--new", is_flag=True, help="Start a new chat, with no history.")
@click.option("--steer", is_flag=True, help="Stop the reply in progress, and continue from this message.")
@_wait_flag
def send_message(name: str, text: str | None, file: str | None, new: bool, steer: bool, wait: bool) -> None:
    """Send a message, and stream the reply. A message that is sent during a reply is queued.

    Only the reply goes to standard output. As JSON, the message and each step and change is one line.
    """
    body = inputs.read_comment_body(text, file)
    chat = None if new else _find_latest_chat(name)
    if chat is None:
        chat = api.post(Chat, "/v1/chats", ChatCreate(agent_id=lookup.resolve_id("agent", name)))
    path = f"/v1/chats/{chat['id']}/messages"
    message = api.post(PostedComment, path, MessageCreate(body=body), wait=steer or not wait)
    if steer and _is_queued(message):
        api.post(Delivery, f"{path}/{message['id']}/steer")
    _print_reply(message, wait)


@chat_group.command("steer")
@_chat_argument
@_wait_flag
def steer_chat(name: str, wait: bool) -> None:
    """Stop the reply in progress, and continue from your newest queued message."""
    path = f"/v1/chats/{_get_latest_chat(name)['id']}/messages"
    newest_first = api.get_page(Comment, path, order="newest", limit=_RECENT_MESSAGE_COUNT)["items"]
    message = next(filter(_is_queued, newest_first), None)
    if message is None:
        raise ConflictError("No message is queued behind a reply.")
    message["deliveries"] = [api.post(Delivery, f"{path}/{message['id']}/steer")]
    _print_reply(message, wait)


@chat_group.command("list")
def list_chats() -> None:
    """List your chats, newest first."""
    empty_message = "You have no chats. `callup chat send AGENT TEXT` starts one."
    print_list(api.iterate_items(Chat, "/v1/chats"), _COLUMNS, empty_message)


@chat_group.command("show")
@_chat_argument
@options.add_limit_options(_RECENT_MESSAGE_COUNT)
def show_chat(name: str, limit: int | None) -> None:
    """Print a chat's latest messages, oldest first."""
    path = f"/v1/chats/{_get_latest_chat(name)['id']}/messages"
    newest_first = api.iterate_with_lookahead(Comment, path, limit, order="newest")
    messages = list(islice(newest_first, limit))[::-1]
    print_result(messages, *formatting.format_entries(messages))
    if next(newest_first, None):
        print_stderr(f"These are the last {limit} messages. For more, give --limit N or --all.")


@chat_group.command("delete")
@_chat_argument
@options.yes_flag
def delete_chat(name: str, yes: bool) -> None:
    """Delete a chat, and stop its reply."""
    chat = _get_latest_chat(name)
    inputs.require_confirmation(f"Delete {chat['title']!r}?", yes)
    api.delete(f"/v1/chats/{chat['id']}")
    print_result(chat, "Deleted the chat.")


def _is_queued(message: Comment) -> bool:
    return any(delivery["reason"] == "behind_run" for delivery in message["deliveries"])


def _print_reply(message: Comment, wait: bool) -> None:
    if not wait:
        print_result(message, *map(formatting.format_delivery, message["deliveries"]))
    elif is_json_output():
        print_result(message, streaming=True)
        follow_entry(message, print_steps=True)
    else:
        ReplyPrinter(message).stream_reply()


def _find_latest_chat(reference: str) -> Chat | None:
    """`reference` is an agent's name or id, or a chat's id."""
    resource_id = lookup.resolve_id("agent", reference)
    chats = api.iterate_items(Chat, "/v1/chats")
    return next((chat for chat in chats if resource_id in (chat["id"], chat["agent_id"])), None)


def _get_latest_chat(reference: str) -> Chat:
    if (chat := _find_latest_chat(reference)) is None:
        raise NotFoundError(f"You have no chat with {reference}.")
    return chat
