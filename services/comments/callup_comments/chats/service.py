"""The use cases of chats. Most delegate to those of issues, comments and deliveries."""

import asyncio

from callup_chassis.http.problems import build_not_found_error
from callup_comments.comments import service as comments_service
from callup_comments.core.context import RequestContext
from callup_comments.core.pagination import Paginator, SortOrder
from callup_comments.core.polling import ActionResult
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.deliveries import service as deliveries_service
from callup_comments.issues import repository as issues_repository
from callup_comments.issues import service as issues_service
from callup_comments.issues.lookup import find_visible_issue
from callup_comments.issues.models import StoredIssue
from callup_comments.issues.repository import IssueMap
from callup_comments.runs.serializers import load_active_runs
from callup_comments.timeline import repository as timeline_repository
from callup_comments.timeline.lookup import get_visible_entry
from callup_contracts.api.chats import Chat, ChatCreate, MessageCreate
from callup_contracts.api.comments import Comment, CommentCreate, PostedComment
from callup_contracts.api.common import Page
from callup_contracts.api.runs import Delivery, Run
from callup_contracts.directory import Directory
from callup_contracts.ids import generate_id
from callup_contracts.issues import ChatParticipants

_OPENING_LENGTH = 120


async def list_chats(context: RequestContext, paginator: Paginator) -> Page[Chat]:
    chats, next_cursor = await issues_repository.list_chats(context.db, paginator, context.member.id)
    return Page(items=await _serialize_chats(context, chats), next=next_cursor)


async def create_chat(context: RequestContext, create: ChatCreate) -> Chat:
    counter_id = f"{context.member.id}:chats"

    async def stage_chat(uow: UnitOfWork) -> Chat:
        context.require_can_run_agent(create.agent_id)
        await uow.counters.load([counter_id])
        chat = StoredIssue(
            id=generate_id(),
            workspace_id=context.directory.id,
            number=uow.counters.increment(counter_id),
            title=create.title or f"Chat with {context.directory.get_name(create.agent_id)}",
            creator=context.actor.author,
            created_at=uow.now,
            updated_at=uow.now,
            chat=ChatParticipants(member_id=context.member.id, agent_id=create.agent_id),
        )
        uow.get_map(IssueMap).add(chat)
        uow.notify_streams(
            chat.workspace_id, "issue.created", issue_id=chat.id, subject_id=chat.id, audience=chat.audience
        )
        return _serialize_chat(context.directory, chat, first_message="", active_runs=[])

    return await context.write(Chat, stage_chat)


async def get_chat(context: RequestContext, chat_id: str) -> Chat:
    [chat] = await _serialize_chats(context, [await _get_visible_chat(context, chat_id)])
    return chat


async def delete_chat(context: RequestContext, chat_id: str) -> None:
    chat = await _get_visible_chat(context, chat_id)
    await issues_service.delete_issue(context, chat.id)


async def list_messages(
    context: RequestContext, chat_id: str, paginator: Paginator, order: SortOrder = "oldest"
) -> Page[Comment]:
    chat = await _get_visible_chat(context, chat_id)
    return await comments_service.list_comments(context, chat.id, paginator, order)


async def send_message(
    context: RequestContext, chat_id: str, message: MessageCreate, *, wait: bool = False
) -> PostedComment:
    chat = await _get_visible_chat(context, chat_id)
    draft = CommentCreate(body=message.body, attachment_ids=message.attachment_ids)
    comment = await comments_service.create_comment(context, chat.id, draft, wait=wait)
    # A mention has no effect in a chat, so warnings about unknown names do not apply.
    comment.warnings = []
    return comment


async def steer_with_message(
    context: RequestContext, chat_id: str, message_id: str
) -> ActionResult[Delivery]:
    issue, _ = await get_visible_entry(context, message_id, "comment")
    if issue.chat is None or issue.id != chat_id.lower():
        raise build_not_found_error("message", message_id)
    return await deliveries_service.retry_delivery(context, message_id, issue.chat.agent_id, "restart")


async def _get_visible_chat(context: RequestContext, chat_id: str) -> StoredIssue:
    issue = await find_visible_issue(context, chat_id)
    if issue is None or issue.chat is None:
        raise build_not_found_error("chat", chat_id)
    return issue


async def _serialize_chats(context: RequestContext, chats: list[StoredIssue]) -> list[Chat]:
    chat_ids = [chat.id for chat in chats]
    first_messages, active_runs = await asyncio.gather(
        timeline_repository.load_first_comment_prefixes(context.db, chat_ids, _OPENING_LENGTH),
        load_active_runs(context, chat_ids),
    )
    return [
        _serialize_chat(context.directory, chat, first_messages.get(chat.id, ""), active_runs[chat.id])
        for chat in chats
    ]


def _serialize_chat(
    directory: Directory, chat: StoredIssue, first_message: str, active_runs: list[Run]
) -> Chat:
    agent_id = chat.chat.agent_id if chat.chat else ""
    return Chat(
        id=chat.id,
        agent_id=agent_id,
        agent_name=directory.get_name(agent_id),
        title=chat.title,
        opening=" ".join(first_message.split()),
        created_at=chat.created_at,
        active_runs=active_runs,
    )
