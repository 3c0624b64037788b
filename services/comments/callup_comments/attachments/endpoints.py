"""The HTTP endpoints of attachments."""

from typing import Annotated
from urllib.parse import quote

from fastapi import Query, Request
from fastapi.responses import StreamingResponse

from callup_comments.api.dependencies import MemberContext, MemberOrRunContext
from callup_comments.api.request_body import stream_body
from callup_comments.api.routing import create_router
from callup_comments.attachments import service
from callup_contracts import limits
from callup_contracts.runs import Attachment

router = create_router("attachments")
_BINARY_TYPE = "application/octet-stream"
_BINARY_CONTENT = {_BINARY_TYPE: {"schema": {"type": "string", "format": "binary"}}}


@router.post(
    "/issues/{issue}/attachments",
    status_code=201,
    openapi_extra={"requestBody": {"content": _BINARY_CONTENT}},
)
async def upload_attachment(
    context: MemberContext,
    request: Request,
    issue: str,
    name: Annotated[str, Query(min_length=1, max_length=255)],
) -> Attachment:
    """The request body is the file. Put the response's `id` in a comment's `attachment_ids`."""
    return await service.upload_attachment(
        context,
        issue,
        name=name,
        content_type=request.headers.get("content-type", _BINARY_TYPE),
        chunks=stream_body(request, limits.MAX_ATTACHMENT_BYTES, "The file is over the limit of 50 MiB."),
    )


@router.get(
    "/attachments/{attachment_id}",
    response_class=StreamingResponse,
    responses={200: {"content": _BINARY_CONTENT}},
)
async def download_attachment(context: MemberOrRunContext, attachment_id: str) -> StreamingResponse:
    """Always served as a download, whatever its content type, so that a browser never renders it."""
    download = await service.download_attachment(context, attachment_id)
    headers = {
        "Content-Length": str(download.attachment.size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(download.attachment.name, safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private, no-cache",
    }
    return StreamingResponse(download.chunks, headers=headers, media_type=_BINARY_TYPE)
