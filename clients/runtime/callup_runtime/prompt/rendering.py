"""Renders prompts with the macros of `prompt.md.j2`."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from callup_contracts.frames import Steer, Task, TaskComment
from callup_contracts.repository_credentials import strip_credentials


@dataclass(frozen=True, kw_only=True)
class DirectoryMove:
    old_path: Path
    new_path: Path


@dataclass
class PromptContext:
    """The inputs of the task prompt, apart from the task."""

    comments: Sequence[TaskComment]
    """The comments that triggered the run."""
    is_system_prompt_changed: bool = False
    """Some tools keep a session's first system prompt, so the task prompt must include the new one."""
    description: str = ""
    is_description_truncated: bool = False
    history: Sequence[TaskComment] = ()
    is_history_truncated: bool = False
    seen_number: int = 0
    attachment_paths: Mapping[str, str] = field(default_factory=dict)
    """By attachment id, relative to the working directory."""
    overflow_path: str | None = None
    """The file with the comments that do not fit in the prompt."""
    branch: str | None = None
    directory_move: DirectoryMove | None = None
    """Set if the session contains only the working directory's old path."""


def delimit_text(text: str) -> str:
    """Enclose `text`, unchanged, in tags that do not occur in it."""
    digest = hashlib.sha256(text.encode())
    while (tag := f"text-{digest.hexdigest()[:8]}") in text:
        digest.update(b".")
    return f"<{tag}>\n{text}\n</{tag}>"


def _quote_name(name: str) -> str:
    """A single-line JSON string that cannot contain an opening tag of `delimit_text`."""
    return json.dumps(" ".join(name.split()), ensure_ascii=False).replace("<text-", "<\\u0074ext-")


def _load_macros() -> Any:
    environment = jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters.update(
        delimit_text=delimit_text, quote_name=_quote_name, strip_credentials=strip_credentials
    )
    return environment.from_string(Path(__file__).with_name("prompt.md.j2").read_text("utf-8")).module


_MACROS = _load_macros()


def render_system_prompt(task: Task) -> str:
    return str(_MACROS.render_system_prompt(task)).strip()


def render_task_prompt(task: Task, context: PromptContext) -> str:
    return str(_MACROS.render_task_prompt(task, context)).strip()


def render_comment(comment: TaskComment, attachment_paths: Mapping[str, str]) -> str:
    return str(_MACROS.render_comment(comment, attachment_paths))


def render_steer_prompt(frame: Steer) -> str:
    return str(_MACROS.render_steer_prompt(frame)).strip()
