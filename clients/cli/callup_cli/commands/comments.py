"""`callup comment`."""

from typing import Unpack

import click

from callup_cli.client import api
from callup_cli.client.bodies import CommentFields
from callup_cli.client.responses import Comment, PostedComment, Preview
from callup_cli.commands.attachments import upload_attachment
from callup_cli.commands.comment_drafts import (
    DraftOptions,
    build_comment_fields,
    draft_options,
    remove_steer_choice,
)
from callup_cli.commands.deliveries import retry_deliveries
from callup_cli.commands.issue_changes import print_preview
from callup_cli.terminal import print_stderr, print_warnings
from callup_cli.ui import completion, formatting, inputs, options
from callup_cli.ui.output import Group, is_json_output, print_result
lazy from callup_cli.ui.following import follow_entry

_comment_argument = click.argument("comment_id", metavar="COMMENT", type=options.parse_key)


comment_group = Group(
    "comment",
    help="""Write to members and agents on an issue.

    @NAME mentions a member, an agent or a squad. A comment that starts with /note triggers no agent. Without
    TEXT, it is read from standard input, or from your editor in a terminal. COMMENT is a comment's id.
    """,
)


@comment_group.command("add")
@completion.issue_argument
@click.option("--reply-to", metavar="COMMENT", type=options.parse_key, help="The parent comment.")
@draft_options
def add_comment(key: str, reply_to: str | None, **draft: Unpack[DraftOptions]) -> None:
    """Comment on an issue, and show its delivery to each agent.

    The comment is posted even if a delivery is refused, so the exit code is then 0.
    """
    _post_comment(key, reply_to, draft)


@comment_group.command("reply")
@_comment_argument
@draft_options
def reply_to_comment(comment_id: str, **draft: Unpack[DraftOptions]) -> None:
    """Reply to a comment. Without a mention, it triggers the thread's agent."""
    parent = _fetch_comment(comment_id)
    _post_comment(parent["issue_id"], parent["id"], draft)


@comment_group.command("list")
@completion.issue_argument
@click.option("--thread", metavar="COMMENT", type=options.parse_key, help="Only the thread of this comment.")
def list_comments(key: str, thread: str | None) -> None:
    """Print an issue's comments with their receipts, oldest first."""
    thread_id = _fetch_comment(thread)["thread_id"] if thread else None
    comments = list(api.iterate_items(Comment, f"/v1/issues/{key}/comments", thread_id=thread_id))
    print_result(comments, *formatting.format_entries(comments))
    if not comments and not is_json_output():
        print_stderr("There are no comments.")


@comment_group.command("show")
@_comment_argument
def show_comment(comment_id: str) -> None:
    """Show a comment with its receipts."""
    comment = _fetch_comment(comment_id)
    print_result(comment, *formatting.format_entry(comment))


@comment_group.command("edit")
@_comment_argument
@options.text_or_file
def edit_comment(comment_id: str, text: str | None, file: str | None) -> None:
    """Replace a comment's text. A new mention starts its agent; a removed one is withdrawn if it waits."""
    original = _fetch_comment(comment_id)
    body = inputs.read_comment_body(text, file, original["body"])
    comment = api.patch(PostedComment, f"/v1/comments/{original['id']}", CommentFields(body=body), wait=True)
    print_result(comment, f"Edited the comment {comment['id']}", *_format_deliveries(comment))
    print_warnings(*comment["warnings"])


@comment_group.command("delete")
@_comment_argument
@options.yes_flag
def delete_comment(comment_id: str, yes: bool) -> None:
    """Delete a comment, and withdraw its waiting deliveries. Its replies stay."""
    comment = _fetch_comment(comment_id)
    inputs.require_confirmation(
        f"Delete {comment['author']['name']}'s comment {formatting.summarize_entry(comment)!r}?", yes
    )
    api.delete(f"/v1/comments/{comment['id']}")
    print_result(comment, "Deleted the comment.")


comment_group.add_command(retry_deliveries)


def print_posted_comment(comment: PostedComment, follow: bool) -> None:
    print_result(
        comment, f"Posted the comment {comment['id']}", *_format_deliveries(comment), streaming=follow
    )
    print_warnings(*comment["warnings"])
    if follow:
        follow_entry(comment)


def _fetch_comment(comment_id: str) -> Comment:
    return api.get(Comment, f"/v1/comments/{comment_id}")


def _post_comment(issue_key: str, parent_id: str | None, draft: DraftOptions) -> None:
    fields = build_comment_fields(issue_key, parent_id, draft)
    if draft["preview"]:
        preview = api.post(Preview, f"/v1/issues/{issue_key}/comments/preview", fields)
        if draft["attach"]:
            remove_steer_choice(preview)
        print_preview(preview)
        return
    fields["attachment_ids"] = [upload_attachment(issue_key, path)["id"] for path in draft["attach"]]
    comment = api.post(PostedComment, f"/v1/issues/{issue_key}/comments", fields, wait=True)
    print_posted_comment(comment, draft["follow"])


def _format_deliveries(comment: PostedComment) -> list[str]:
    receipts = [formatting.format_delivery(delivery) for delivery in comment["deliveries"]]
    if not comment["routed"]:
        return [*receipts, formatting.format_unrouted_notice(comment["id"])]
    return receipts or ["  -> It goes to no agent."]
