"""Finds issues for a principal. One that the principal may not see is reported as not found.

An issue reference is an id or a key, such as `CAL-1`.
"""

import re

from callup_chassis.http.problems import build_not_found_error
from callup_comments.core.context import RequestContext
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.issues import repository
from callup_comments.issues.models import StoredIssue
from callup_comments.issues.repository import IssueMap
from callup_comments.issues.write_context import IssueWriteContext, build_write_context
from callup_contracts.directory import Directory, normalize_name

_ISSUE_KEY = re.compile(r"([a-z][a-z0-9]*)-([0-9]{1,15})")
_MAX_KEY_LENGTH = 29


def can_see_issue(context: RequestContext, issue: StoredIssue) -> bool:
    if issue.deleted or issue.workspace_id != context.directory.id:
        return False
    if issue.chat is None:
        return True
    if run := context.run:
        return run.issue_id == issue.id
    return context.actor.author.id == issue.chat.member_id


def get_visible_list_ids(context: RequestContext) -> list[str]:
    """The `listed_in` values that the principal may read: the workspace's id and its own."""
    return [context.directory.id, context.actor.author.id]


def parse_issue_number(directory: Directory, text: str) -> int | None:
    """None unless `text` is a key with the workspace's prefix."""
    key = _ISSUE_KEY.fullmatch(normalize_name(text))
    return int(key[2]) if key and key[1] == directory.workspace.issue_prefix.lower() else None


async def resolve_issue_ids(context: RequestContext, issue_refs: list[str]) -> list[str]:
    """An unknown key is returned as it is, and matches no issue later."""
    numbers = {
        issue_ref: number
        for issue_ref in issue_refs
        if len(issue_ref) <= _MAX_KEY_LENGTH and (number := parse_issue_number(context.directory, issue_ref))
    }
    ids_by_ref: dict[str, str] = {}
    if numbers:
        ids = await repository.find_issue_ids_by_number(
            context.db, context.directory.id, list(numbers.values())
        )
        ids_by_ref = {issue_ref: ids[number] for issue_ref, number in numbers.items() if number in ids}
    return [ids_by_ref.get(issue_ref, issue_ref.strip().lower()) for issue_ref in issue_refs]


async def resolve_issue_id(context: RequestContext, issue_ref: str) -> str:
    [issue_id] = await resolve_issue_ids(context, [issue_ref])
    return issue_id


def require_visible_issue(context: RequestContext, issue: StoredIssue | None, issue_ref: str) -> StoredIssue:
    if issue is None or not can_see_issue(context, issue):
        raise build_not_found_error("issue", issue_ref)
    return issue


async def find_visible_issue(context: RequestContext, issue_ref: str) -> StoredIssue | None:
    issue = await repository.find_issue(context.db, await resolve_issue_id(context, issue_ref))
    return issue if issue and can_see_issue(context, issue) else None


async def get_visible_issue(context: RequestContext, issue_ref: str) -> StoredIssue:
    issue = await find_visible_issue(context, issue_ref)
    if issue is None:
        raise build_not_found_error("issue", issue_ref)
    return issue


async def open_visible_issue(
    context: RequestContext, uow: UnitOfWork, issue_id: str, issue_ref: str | None = None
) -> IssueWriteContext:
    """Load the issue for writing. A not-found error quotes `issue_ref`, or else `issue_id`."""
    issue = require_visible_issue(context, await uow.get_map(IssueMap).get(issue_id), issue_ref or issue_id)
    return build_write_context(context, uow, issue)
