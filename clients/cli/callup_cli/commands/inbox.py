"""`callup inbox`: notifications of mentions, replies, and runs that need a member."""

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import InboxMark, omit_none
from callup_cli.client.responses import InboxItem
from callup_cli.ui import options
from callup_cli.ui.output import (
    Columns,
    Group,
    format_count,
    format_time,
    print_list,
    print_result,
    truncate_text,
)

_TEMPLATES_BY_KIND = {
    "mentioned": "{} mentioned you",
    "assigned": "{} assigned you",
    "answered": "{} answered",
    "in_review": "{} asks for review",
    "failed": "{} failed",
    "held": "{} is held",
    "refused": "{} was refused",
    "approval": "{} needs approval",
}
_COLUMNS: Columns[InboxItem] = {
    "NEW": lambda item: None if item["read"] else "new",
    "WHEN": lambda item: format_time(item["created_at"]),
    "ISSUE": lambda item: item["issue_key"],
    "WHAT": lambda item: _TEMPLATES_BY_KIND.get(item["kind"], "{}").format(item["author"]["name"]),
    "TITLE": lambda item: truncate_text(item["issue_title"], 40),
    "ITEM": lambda item: item["id"],
}


inbox_group = Group(
    "inbox", help="List and mark your notifications: mentions, replies, and runs that need you."
)


@inbox_group.command("list")
@click.option("--unread", is_flag=True, help="Only unread items.")
@options.add_limit_options()
def list_inbox(unread: bool, limit: int | None) -> None:
    """List your inbox, newest first."""
    items = api.iterate_with_lookahead(InboxItem, "/v1/inbox", limit, unread=unread or None)
    print_list(items, _COLUMNS, "Nothing is unread." if unread else "Your inbox is empty.", limit)


@inbox_group.command("read")
@click.argument("ids", metavar="[ITEM]...", type=options.parse_key, nargs=-1)
@click.option("--all", "select_all", is_flag=True, help="Every item.")
def mark_read(ids: tuple[str, ...], select_all: bool) -> None:
    """Mark items as read."""
    if select_all == bool(ids):
        raise click.UsageError("Give either item ids or --all.")
    _mark_items(ids, read=True)


@inbox_group.command("unread")
@click.argument("ids", metavar="ITEM...", type=options.parse_key, nargs=-1, required=True)
def mark_unread(ids: tuple[str, ...]) -> None:
    """Mark items as unread."""
    _mark_items(ids, read=False)


def _mark_items(ids: tuple[str, ...], read: bool) -> None:
    """Empty `ids` means every item."""
    for item_id in ids:
        if not lookup.parse_id(item_id):
            raise click.UsageError(f"{item_id!r} is not an item id. `callup inbox list` shows them.")
    body = omit_none(InboxMark(ids=list(ids) or None, read=read))
    api.post(None, "/v1/inbox/mark", body)
    subject = format_count(len(ids), "item") if ids else "everything"
    print_result(body, f"Marked {subject} as {'read' if read else 'unread'}.")
