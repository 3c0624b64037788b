"""The use cases with which a runtime learns which tool sessions it must delete."""

from callup_comments.core.context import RequestContext
from callup_comments.core.pagination import Paginator
from callup_comments.erasure import repository
from callup_contracts.api.common import Page
from callup_contracts.api.erasures import RuntimeErasure


async def list_runtime_erasures(context: RequestContext, paginator: Paginator) -> Page[RuntimeErasure]:
    erasures, next_cursor = await repository.list_runtime_erasures(context.db, paginator, context.runtime.id)
    items = [
        RuntimeErasure(id=erasure.request_id, issue_id=erasure.issue_id, agent_id=erasure.agent_id)
        for erasure in erasures
    ]
    return Page(items=items, next=next_cursor)


async def acknowledge_runtime_erasures(context: RequestContext, erasure_ids: list[str]) -> None:
    await repository.delete_runtime_erasures(context.db, context.runtime.id, erasure_ids)
