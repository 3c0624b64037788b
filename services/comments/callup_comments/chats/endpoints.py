"""The HTTP endpoints of chats."""

from fastapi import Response

from callup_comments.api.action_results import unwrap_action_result
from callup_comments.api.dependencies import MemberContext, PaginatorDependency
from callup_comments.api.routing import create_router
from callup_comments.chats import service
from callup_comments.core.pagination import SortOrder
from callup_contracts.api.chats import Chat, ChatCreate, MessageCreate
from callup_contracts.api.comments import Comment, PostedComment
from callup_contracts.api.common import Page
from callup_contracts.api.runs import Delivery

router = create_router("chats")


@router.get("/chats")
async def list_chats(context: MemberContext, paginator: PaginatorDependency) -> Page[Chat]:
    """The caller's chats, newest first."""
    return await service.list_chats(context, paginator)


@router.post("/chats", status_code=201)
async def create_chat(context: MemberContext, create: ChatCreate) -> Chat:
    return await service.create_chat(context, create)


@router.get("/chats/{chat_id}")
async def get_chat(context: MemberContext, chat_id: str) -> Chat:
    return await service.get_chat(context, chat_id)


@router.delete("/chats/{chat_id}", status_code=204, response_class=Response)
async def delete_chat(context: MemberContext, chat_id: str) -> None:
    await service.delete_chat(context, chat_id)


@router.get("/chats/{chat_id}/messages")
async def list_messages(
    context: MemberContext, chat_id: str, paginator: PaginatorDependency, order: SortOrder = "oldest"
) -> Page[Comment]:
    return await service.list_messages(context, chat_id, paginator, order)


@router.post("/chats/{chat_id}/messages", status_code=201)
async def send_message(
    context: MemberContext, chat_id: str, message: MessageCreate, wait: bool = False
) -> PostedComment:
    """A message that is sent during a reply waits for that reply to end."""
    return await service.send_message(context, chat_id, message, wait=wait)


@router.post("/chats/{chat_id}/messages/{message_id}/steer", responses={202: {"model": Delivery}})
async def steer_with_message(
    context: MemberContext, chat_id: str, message_id: str, response: Response
) -> Delivery:
    """Stops the reply that is being written, so that this waiting message is delivered next."""
    return unwrap_action_result(await service.steer_with_message(context, chat_id, message_id), response)
