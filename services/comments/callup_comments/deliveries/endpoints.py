"""The HTTP endpoints of deliveries."""

from fastapi import Response

from callup_comments.api.action_results import describe_pending_response, unwrap_action_result
from callup_comments.api.dependencies import MemberContext, MemberOrRunContext, PaginatorDependency
from callup_comments.api.routing import create_router
from callup_comments.deliveries import service
from callup_contracts.api.comments import Entry, Explanation
from callup_contracts.api.common import Page
from callup_contracts.api.runs import Delivery, DeliveryRetry

router = create_router("deliveries")
_DELIVERY_PATH = "/triggers/{trigger_id}/deliveries/{agent_id}"
_PENDING_RESPONSE = describe_pending_response(Delivery)


@router.get("/triggers/{trigger_id}/explanation")
async def explain_trigger(context: MemberOrRunContext, trigger_id: str) -> Explanation:
    """The routing rule that applied, and the deliveries. Waits briefly for a new trigger to be routed."""
    return await service.explain_trigger(context, trigger_id)


@router.get("/held")
async def list_held_triggers(context: MemberContext, paginator: PaginatorDependency) -> Page[Entry]:
    """The comments and changes that have a held delivery."""
    return await service.list_held_triggers(context, paginator)


@router.post(f"{_DELIVERY_PATH}/retry", responses=_PENDING_RESPONSE)
async def retry_delivery(
    context: MemberContext, trigger_id: str, agent_id: str, retry: DeliveryRetry, response: Response
) -> Delivery:
    """Sends a failed or stopped delivery again, without a second comment."""
    return unwrap_action_result(
        await service.retry_delivery(context, trigger_id, agent_id, retry.choice), response
    )


@router.post(f"{_DELIVERY_PATH}/resume", responses=_PENDING_RESPONSE)
async def resume_delivery(
    context: MemberContext, trigger_id: str, agent_id: str, response: Response
) -> Delivery:
    """Releases a delivery that is held for a long chain of agents, and resets its hop count."""
    return unwrap_action_result(await service.resume_delivery(context, trigger_id, agent_id), response)


@router.post(f"{_DELIVERY_PATH}/drop", responses=_PENDING_RESPONSE)
async def drop_delivery(
    context: MemberContext, trigger_id: str, agent_id: str, response: Response
) -> Delivery:
    return unwrap_action_result(await service.drop_delivery(context, trigger_id, agent_id), response)
