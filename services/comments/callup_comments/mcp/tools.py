"""The MCP tools. Each calls the same use cases as an HTTP endpoint, with the same scope and validation.

A function's docstring is its tool's description, and its parameters are the tool's. Every model request
includes them, so they are short.
"""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import filetype
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

from callup_comments.attachments import service as attachments_service
from callup_comments.auth.run_masking import mask_run_secrets
from callup_comments.comments import service as comments_service
from callup_comments.core.context import RequestContext
from callup_comments.core.pagination import open_paginator
from callup_comments.core.principals import AuthScope
from callup_comments.core.validation import validate_request
from callup_comments.deliveries import service as deliveries_service
from callup_comments.issues import service as issues_service
from callup_comments.names import service as names_service
from callup_comments.projects import service as projects_service
from callup_contracts import limits
from callup_contracts.api.comments import CommentCreate
from callup_contracts.api.issues import ChangedIssue, IssueCreate, IssueUpdate
from callup_contracts.api.runs import Delivery
from callup_contracts.directory import normalize_name
from callup_contracts.states import REASON_DESCRIPTIONS

type JsonObject = dict[str, Any]

PAGE_CHARACTERS = 50_000
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_IMAGE_BYTES = 3 * limits.MIB
_COMMENT_FIELDS = ("id", "parent_id", "author", "created_at", "body", "attachments")
_TOMBSTONE_FIELDS = ("id", "parent_id", "deleted")
_MENTION_URL_PREFIX = "](mention://"


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolDefinition:
    name: str
    function: Callable[..., Awaitable[str | Image]]
    scope: AuthScope


class _QueryParameters(BaseModel):
    """The limits that the HTTP endpoints declare on these query parameters."""

    q: str = Field("", max_length=200)
    cursor: str = Field("", max_length=200)


async def read_issue(context: RequestContext, issue: str) -> str:
    """Read an issue by key, with its project."""
    details = await issues_service.get_issue(context, _parse_reference(issue))
    result = _select_fields(details, "key", "title", "status", "priority", "assignee", "description")
    if details.project_id:
        project = projects_service.get_project(context, details.project_id)
        result["project"] = _select_fields(project, "name", "description", "repository")
    return _format_json(result)


async def read_comments(context: RequestContext, issue: str, cursor: str = "") -> str:
    """Read comments, newest first."""
    issue_ref = _parse_reference(issue)
    validate_request(_QueryParameters, {"cursor": cursor})
    async with open_paginator(context.actor.author.id, cursor=cursor, limit=20) as paginator:
        page = await comments_service.list_comments(context, issue_ref, paginator, "newest")
        comments = [
            _select_fields(comment, *(_TOMBSTONE_FIELDS if comment.deleted else _COMMENT_FIELDS))
            for comment in page.items
        ]
        return _format_json({"comments": comments, "next_cursor": page.next})


async def read_attachment(context: RequestContext, id: str, offset: int = 0) -> str | Image:
    """Read a text or image attachment."""
    download = await attachments_service.download_attachment(context, _parse_reference(id))
    content = b"".join([chunk async for chunk in download.chunks])
    mime_type = filetype.guess_mime(content) or "an unknown kind"
    if mime_type in _IMAGE_TYPES and len(content) <= _MAX_IMAGE_BYTES:
        return Image(data=content, format=mime_type.removeprefix("image/"))
    try:
        text = content.decode("utf-8-sig")
    except UnicodeError:
        raise ToolError(
            f"It is neither UTF-8 text nor a small image: {len(content)} bytes of {mime_type}."
        ) from None
    start = max(offset, 0)
    end = start + PAGE_CHARACTERS
    return text[start:end] + (f"\n[It goes on at offset {end}.]" if end < len(text) else "")


async def search_workspace(context: RequestContext, text: str) -> str:
    """Find issues, and members, agents and squads to mention."""
    validate_request(_QueryParameters, {"q": text})
    async with open_paginator(context.actor.author.id, limit=10) as paginator:
        issues = await issues_service.list_issues(context, paginator, query=text)
    names = names_service.list_names(context, query=text, limit=10)
    return _format_json(
        {
            "issues": [_select_fields(issue, "key", "title", "status") for issue in issues.items],
            "names": [_select_fields(name, "type", "name", "mention", "can_run") for name in names.items],
        }
    )


async def post_comment(context: RequestContext, issue: str, body: str, reply_to: str = "") -> str:
    """Post a Markdown comment. reply_to is a comment's id."""
    issue_ref = _parse_reference(issue)
    draft = _parse_request(context, CommentCreate, {"body": body, "parent_id": reply_to or None})
    comment = await comments_service.create_comment(context, issue_ref, draft)
    return _format_json(
        {**_select_fields(comment, "id", "warnings"), "sent_to": _describe_deliveries(comment.deliveries)}
    )


async def set_status(context: RequestContext, issue: str, status: str) -> str:
    """Set an issue's status, such as in_progress, in_review or blocked."""
    issue_ref = _parse_reference(issue)
    update = _parse_request(context, IssueUpdate, {"status": status})
    return await _describe_change(
        context, update, await issues_service.update_issue(context, issue_ref, update)
    )


async def assign_issue(context: RequestContext, issue: str, to: str) -> str:
    """Assign an issue by name, or "" to unassign. An agent or squad starts work."""
    issue_ref = _parse_reference(issue)
    update = _parse_request(context, IssueUpdate, {"assignee": _resolve_assignee(context, to)})
    return await _describe_change(
        context, update, await issues_service.update_issue(context, issue_ref, update)
    )


async def create_issue(
    context: RequestContext,
    title: str,
    description: str = "",
    assignee: str = "",
    status: str = "todo",
    beside: str = "",
) -> str:
    """Create an issue. beside is the key of an issue whose project it joins."""
    sibling = await issues_service.get_issue(context, _parse_reference(beside)) if beside else None
    arguments = {
        "title": title,
        "description": description,
        "status": status,
        "project_id": sibling.project_id if sibling else None,
        "assignee": _resolve_assignee(context, assignee),
    }
    create = _parse_request(context, IssueCreate, arguments)
    return await _describe_change(context, create, await issues_service.create_issue(context, create))


_DEFAULT_SCOPE = AuthScope.MEMBER | AuthScope.RUN
TOOLS = (
    ToolDefinition(name="read_issue", function=read_issue, scope=_DEFAULT_SCOPE | AuthScope.SERVICE),
    ToolDefinition(name="read_comments", function=read_comments, scope=_DEFAULT_SCOPE | AuthScope.SERVICE),
    ToolDefinition(name="read_attachment", function=read_attachment, scope=_DEFAULT_SCOPE),
    ToolDefinition(name="search", function=search_workspace, scope=_DEFAULT_SCOPE),
    ToolDefinition(name="comment", function=post_comment, scope=_DEFAULT_SCOPE),
    ToolDefinition(name="set_status", function=set_status, scope=_DEFAULT_SCOPE),
    ToolDefinition(name="assign", function=assign_issue, scope=_DEFAULT_SCOPE),
    ToolDefinition(name="create_issue", function=create_issue, scope=_DEFAULT_SCOPE),
)


def _parse_request[Model: BaseModel](
    context: RequestContext, model: type[Model], arguments: JsonObject
) -> Model:
    """Every argument that is stored passes through here, so that a run's secrets are masked."""
    mask_run_secrets(context, arguments)
    return validate_request(model, arguments)


def _parse_reference(text: str) -> str:
    if not text.strip(". \n\t") or "/" in text:
        raise ToolError(f"{text!r} is neither a key nor an id.")
    return text.strip()


def _resolve_assignee(context: RequestContext, name: str) -> JsonObject | None:
    """Returns an unvalidated `assignee` argument, or None for an empty `name`."""
    if not (name := name.strip()):
        return None
    # A squad's roster gives names as mention links.
    if _MENTION_URL_PREFIX in name:
        kind, _, record_id = name.rpartition(_MENTION_URL_PREFIX)[2].removesuffix(")").partition("/")
        return {"type": kind, "id": record_id}
    query = validate_request(_QueryParameters, {"q": name.removeprefix("@")}).q
    matches = names_service.list_names(context, query=query, limit=5).items
    if matches and normalize_name(matches[0].name) == normalize_name(query):
        return _select_fields(matches[0], "type", "id")
    raise ToolError(f"Nobody is named {name!r}. Similar names: {[match.name for match in matches]}")


async def _describe_change(context: RequestContext, update: IssueUpdate, issue: ChangedIssue) -> str:
    result = _select_fields(issue, "key", "status", "assignee")
    if issue.change_id and issue.assignee and update.assignee:
        explanation = await deliveries_service.explain_trigger(context, issue.change_id)
        result["sent_to"] = _describe_deliveries(explanation.entry.deliveries)
    return _format_json(result)


def _describe_deliveries(deliveries: list[Delivery]) -> list[str]:
    descriptions = []
    for delivery in deliveries:
        description = f"{delivery.agent_name or 'an agent'}: {delivery.state}"
        descriptions.append(
            f"{description}: {REASON_DESCRIPTIONS[delivery.reason]}" if delivery.reason else description
        )
    return descriptions


def _select_fields(model: BaseModel, *names: str) -> JsonObject:
    """The JSON values of the fields `names`, in that order, without empty ones."""
    values = model.model_dump(mode="json", include=set(names))
    return {name: values[name] for name in names if values[name] not in (None, [], "")}


def _format_json(value: JsonObject) -> str:
    return json.dumps(value, ensure_ascii=False)
