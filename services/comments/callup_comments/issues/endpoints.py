"""The HTTP endpoints of issues: lists, changes to one or many, and previews of those changes."""

from typing import Annotated

from fastapi import Query, Response

from callup_comments.api.dependencies import (
    MemberContext,
    MemberOrRunContext,
    MemberRunOrServiceContext,
    PaginatorDependency,
)
from callup_comments.api.routing import create_router
from callup_comments.issues import service
from callup_contracts.api.comments import Change, Preview
from callup_contracts.api.common import Page
from callup_contracts.api.issues import (
    BatchResult,
    BatchUpdate,
    ChangedIssue,
    Issue,
    IssueCreate,
    IssueSummary,
    IssueUpdate,
)
from callup_contracts.states import Priority, StatusCategory

router = create_router("issues")
FilterParameter = Annotated[str | None, Query(max_length=200)]


@router.get("/issues")
async def list_issues(
    context: MemberRunOrServiceContext,
    paginator: PaginatorDependency,
    status: FilterParameter = None,
    category: StatusCategory | None = None,
    priority: Priority | None = None,
    assignee_id: FilterParameter = None,
    project_id: FilterParameter = None,
    q: FilterParameter = None,
) -> Page[IssueSummary]:
    """Newest first. `q` is a key, or search terms that must all match. `assignee_id=none` is no assignee."""
    return await service.list_issues(
        context,
        paginator,
        status=status,
        category=category,
        priority=priority,
        assignee_id=assignee_id,
        project_id=project_id,
        query=q,
    )


@router.post("/issues", status_code=201)
async def create_issue(context: MemberOrRunContext, create: IssueCreate) -> ChangedIssue:
    return await service.create_issue(context, create)


@router.post("/issues/preview")
async def preview_creation(context: MemberContext, create: IssueCreate) -> Preview:
    return await service.preview_creation(context, create)


@router.post("/issues/batch")
async def update_issues(context: MemberContext, batch: BatchUpdate) -> Page[BatchResult]:
    """Applies one change to many issues, with a result for each. A rejected one does not stop the others.

    It is not atomic. After a 503, the same request with the same `Idempotency-Key` changes the rest.
    """
    return await service.update_issues(context, batch)


@router.post("/issues/batch/preview")
async def preview_batch(context: MemberContext, batch: BatchUpdate) -> Page[BatchResult]:
    return await service.preview_batch(context, batch)


@router.get("/issues/{issue}")
async def get_issue(context: MemberRunOrServiceContext, issue: str) -> Issue:
    """`issue` is an id or a key, here and in every other path."""
    return await service.get_issue(context, issue)


@router.patch("/issues/{issue}")
async def update_issue(context: MemberOrRunContext, issue: str, update: IssueUpdate) -> ChangedIssue:
    return await service.update_issue(context, issue, update)


@router.post("/issues/{issue}/preview")
async def preview_update(context: MemberContext, issue: str, update: IssueUpdate) -> Preview:
    return await service.preview_update(context, issue, update)


@router.post("/issues/{issue}/start", status_code=201)
async def start_assignee(context: MemberContext, issue: str) -> Change:
    """Starts the assignee, whatever the status."""
    return await service.start_assignee(context, issue)


@router.post("/issues/{issue}/start/preview")
async def preview_start(context: MemberContext, issue: str) -> Preview:
    return await service.preview_start(context, issue)


@router.delete("/issues/{issue}", status_code=204, response_class=Response)
async def delete_issue(context: MemberContext, issue: str) -> None:
    """Cancels its unfinished runs, and erases its text, its attachments and its runs' logs."""
    await service.delete_issue(context, issue)
