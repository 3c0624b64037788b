"""The HTTP endpoints of runs."""

from typing import Annotated

from fastapi import Query, Request, Response

from callup_comments.api.action_results import describe_pending_response, unwrap_action_result
from callup_comments.api.dependencies import (
    MemberContext,
    MemberOrRunContext,
    MemberOrServiceContext,
    PaginatorDependency,
    RuntimeContext,
)
from callup_comments.api.request_body import stream_body
from callup_comments.api.routing import create_router
from callup_comments.core.pagination import SortOrder
from callup_comments.runs import service
from callup_contracts import limits
from callup_contracts.api.common import Page
from callup_contracts.api.runs import ApprovalDecision, IssueUsage, Run
from callup_contracts.frames import TaskComment
from callup_contracts.runs import Attachment
from callup_contracts.states import RunState

router = create_router("runs")
_PENDING_RESPONSE = describe_pending_response(Run)
_MARKDOWN_BODY = {"requestBody": {"content": {"text/markdown": {"schema": {"type": "string"}}}}}


@router.get("/issues/{issue}/runs")
async def list_issue_runs(
    context: MemberOrServiceContext, issue: str, paginator: PaginatorDependency, order: SortOrder = "oldest"
) -> Page[Run]:
    return await service.list_issue_runs(context, issue, paginator, order)


@router.get("/issues/{issue}/usage")
async def get_issue_usage(context: MemberOrServiceContext, issue: str) -> IssueUsage:
    return await service.get_issue_usage(context, issue)


@router.get("/runs")
async def list_runs(
    context: MemberOrServiceContext,
    paginator: PaginatorDependency,
    state: RunState | None = None,
    agent_id: str | None = None,
    active: bool = False,
) -> Page[Run]:
    """Newest first. `active` selects the unfinished runs."""
    return await service.list_runs(context, paginator, state=state, agent_id=agent_id, only_unfinished=active)


@router.get("/runs/{run_id}")
async def get_run(context: MemberOrServiceContext, run_id: str) -> Run:
    return await service.get_run(context, run_id)


@router.get("/runs/{run_id}/comments")
async def list_run_comments(
    context: MemberOrRunContext, run_id: str, paginator: PaginatorDependency
) -> Page[TaskComment]:
    """The comments that the run started with, for a task that was too large to include them all."""
    return await service.list_run_comments(context, run_id, paginator)


@router.post("/runs/{run_id}/stop", responses=_PENDING_RESPONSE)
async def stop_run(context: MemberContext, run_id: str, response: Response) -> Run:
    """Stops any unfinished run, also if its runtime is offline. Stopping a stopped run changes nothing."""
    return unwrap_action_result(await service.stop_run(context, run_id), response)


@router.post("/runs/{run_id}/retry", status_code=201, responses=_PENDING_RESPONSE)
async def retry_run(context: MemberContext, run_id: str, response: Response) -> Run:
    """Delivers a failed or stopped run's triggers to the same agent again. Returns the new run."""
    return unwrap_action_result(await service.retry_run(context, run_id), response, applied_status=201)


@router.post("/runs/{run_id}/approvals/{approval_id}", responses=_PENDING_RESPONSE)
async def decide_approval(
    context: MemberContext, run_id: str, approval_id: str, approval: ApprovalDecision, response: Response
) -> Run:
    """Only the runtime's owner may decide what runs on it."""
    return unwrap_action_result(
        await service.decide_approval(context, run_id, approval_id, approval.decision), response
    )


@router.post("/runtimes/self/outputs", status_code=201, openapi_extra=_MARKDOWN_BODY)
async def upload_run_output(
    context: RuntimeContext, request: Request, run_id: Annotated[str, Query(pattern=r"^[0-9a-f-]{36}$")]
) -> Attachment:
    """The request body is a run's full output. It is attached to the comment that `finished` then posts."""
    chunks = stream_body(request, limits.MAX_ATTACHMENT_BYTES, "The output is over the limit of 50 MiB.")
    return await service.upload_run_output(context, run_id, chunks)
