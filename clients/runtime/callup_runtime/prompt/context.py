"""Collects the context for a run's first model request, so that the model need not fetch it with tools."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from pydantic import BaseModel

from callup_contracts.api.common import Page
from callup_contracts.frames import Task, TaskComment
from callup_runtime.api_client import ApiClient, ApiError
from callup_runtime.errors import RunFailedError
from callup_runtime.managed_directories import create_managed_directory
from callup_runtime.prompt.rendering import DirectoryMove, PromptContext, render_comment, render_system_prompt
from callup_runtime.workdirs.pairs import Pair, Session, slugify

_MAX_HISTORY_COMMENTS = 50
_MAX_HISTORY_CHARACTERS = 32_000
_MAX_DESCRIPTION_CHARACTERS = 64_000
_COMMENT_OVERHEAD_CHARACTERS = 150
_TRIGGER_PAGE_SIZE = 500


class _Delivery(BaseModel):
    agent_id: str
    state: str


class ThreadComment(TaskComment):
    number: int
    deleted: bool = False
    deliveries: list[_Delivery] = []


@dataclass(frozen=True, kw_only=True)
class Thread:
    comments: list[ThreadComment]
    """The parent of the last trigger, if it has one, and then the issue's latest comments, newest first."""
    has_more: bool


class ContextDigests(NamedTuple):
    """Stored with a session, so that a later run can omit the texts that have not changed."""

    description: str
    system_prompt: str


def compute_digests(task: Task) -> ContextDigests:
    return ContextDigests(
        description=hashlib.sha256(task.issue.description.encode()).hexdigest(),
        system_prompt=hashlib.sha256(render_system_prompt(task).encode()).hexdigest(),
    )


async def fetch_thread(api: ApiClient, task: Task) -> Thread:
    """The history is optional, so a failed request gives an empty thread."""
    path = f"/v1/issues/{task.issue.id}/comments"
    try:
        page = await api.fetch_model_with_retry(
            Page[ThreadComment], path, task.token, {"order": "newest", "limit": _MAX_HISTORY_COMMENTS}
        )
    except ApiError:
        return Thread(comments=[], has_more=True)
    comments = page.items
    parent_id = task.comments[-1].parent_id if task.comments else None
    if parent_id and all(comment.id != parent_id for comment in comments):
        with suppress(ApiError):
            comments.append(
                await api.fetch_model_with_retry(ThreadComment, f"/v1/comments/{parent_id}", task.token)
            )
    comments.sort(key=lambda comment: comment.id != parent_id)
    return Thread(comments=comments, has_more=bool(page.next))


async def fetch_triggers(api: ApiClient, task: Task) -> list[TaskComment]:
    """All comments that triggered the run. The `task` frame holds only the first page."""
    comments, cursor = list(task.comments), task.more_comments
    path = f"/v1/runs/{task.run_id}/comments"
    try:
        while cursor:
            page = await api.fetch_model_with_retry(
                Page[TaskComment], path, task.token, {"cursor": cursor, "limit": _TRIGGER_PAGE_SIZE}
            )
            comments += page.items
            cursor = page.next
    except ApiError as error:
        raise RunFailedError(
            "network", f"The runtime could not fetch all of this run's comments: {error}"
        ) from None
    return comments


async def download_attachments(
    api: ApiClient, task: Task, comments: Sequence[TaskComment], directory: Path
) -> dict[str, str]:
    """Return the relative paths by attachment id.

    A failed download is skipped. The prompt still names the attachment, so `read_attachment` can fetch it.
    """
    attachment_paths = {}
    for comment in comments:
        for attachment in comment.attachments:
            parent = create_managed_directory(directory, ".callup", "attachments", slugify(attachment.id))
            path = parent / _sanitize_file_name(attachment.name)
            with suppress(ApiError):
                await api.download_file(f"/v1/attachments/{quote(attachment.id, safe='')}", task.token, path)
                attachment_paths[attachment.id] = str(path.relative_to(directory))
    return attachment_paths


def _sanitize_file_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[-60:].lstrip(".-") or "file"


def build_prompt_context(
    task: Task, pair: Pair, session: Session | None, triggers: list[TaskComment], thread: Thread
) -> PromptContext:
    """The content that a resumed `session` already contains is omitted."""
    digests = compute_digests(task)
    description = "" if session and digests.description in session.seen_digests else task.issue.description
    context = PromptContext(
        triggers,
        is_system_prompt_changed=session is not None and digests.system_prompt not in session.seen_digests,
        description=description[:_MAX_DESCRIPTION_CHARACTERS],
        is_description_truncated=task.issue.description_cut or len(description) > _MAX_DESCRIPTION_CHARACTERS,
        branch=pair.branch if pair.repository else None,
        seen_number=session.seen_number if session else 0,
    )
    if session and session.previous_directory:
        context.directory_move = DirectoryMove(old_path=session.previous_directory, new_path=pair.directory)
    _add_history(context, task, thread, is_resumed=session is not None)
    return context


def _add_history(context: PromptContext, task: Task, thread: Thread, *, is_resumed: bool) -> None:
    unseen_comments = [comment for comment in thread.comments if comment.number > context.seen_number]
    context.is_history_truncated = thread.has_more and len(unseen_comments) == len(thread.comments)
    trigger_ids = {comment.id for comment in context.comments}
    # A comment that is newer than the triggers may still be delivered as a steer or to the next run.
    trigger_numbers = [comment.number for comment in thread.comments if comment.id in trigger_ids]
    max_number = max(trigger_numbers) if trigger_numbers and not task.triggers else float("inf")
    history, remaining_characters = [], _MAX_HISTORY_CHARACTERS
    for comment in unseen_comments:
        states = (delivery.state for delivery in comment.deliveries if delivery.agent_id == task.agent_id)
        state, is_trigger = next(states, None), comment.id in trigger_ids
        if not is_trigger and (state in ("waiting", "held") or comment.number > max_number):
            continue
        context.seen_number = max(context.seen_number, comment.number)
        if is_trigger or (is_resumed and (state == "read" or comment.author.id == task.agent_id)):
            continue
        if (size := len(comment.body) + _COMMENT_OVERHEAD_CHARACTERS) > remaining_characters:
            context.is_history_truncated = True
        else:
            history.append(comment)
            remaining_characters -= size
    context.history = sorted(history, key=lambda comment: comment.number)


def write_overflow_comments(context: PromptContext, max_characters: int, directory: Path) -> None:
    """Move the triggers beyond `max_characters` to a file. The first one always stays in the prompt."""
    total_characters = 0
    for index, comment in enumerate(context.comments):
        total_characters += len(comment.body) + _COMMENT_OVERHEAD_CHARACTERS
        if total_characters > max_characters and index > 0:
            path = create_managed_directory(directory, ".callup", "task") / "comments.md"
            texts = (
                render_comment(overflow, context.attachment_paths) for overflow in context.comments[index:]
            )
            path.write_text("".join(texts), "utf-8")
            context.comments = context.comments[:index]
            context.overflow_path = str(path.relative_to(directory))
            return
