"""The endpoint that lists mentionable names."""

from typing import Annotated

from fastapi import Query

from callup_comments.api.dependencies import MemberOrRunContext
from callup_comments.api.routing import create_router
from callup_comments.names import service
from callup_contracts.api.common import Page
from callup_contracts.api.refs import Mentionable

router = create_router("names")


@router.get("/names")
async def list_names(
    context: MemberOrRunContext,
    q: Annotated[str, Query(max_length=200)] = "",
    record_id: Annotated[str | None, Query(alias="id", max_length=200)] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 20,
    cursor: Annotated[str, Query(max_length=2000, pattern="^([01]{3}.+)?$")] = "",
) -> Page[Mentionable]:
    """Lists the names that the caller can mention: an exact match of `q`, prefix matches, then the rest."""
    return service.list_names(context, query=q, record_id=record_id, limit=limit, cursor=cursor)
