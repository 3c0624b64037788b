"""The use cases of quick actions. Using one creates an ordinary comment."""

from callup_chassis.http.problems import (
    ProblemError,
    build_invalid_error,
    build_not_allowed_error,
    build_not_found_error,
)
from callup_comments.comments import service as comments_service
from callup_comments.core.context import RequestContext
from callup_comments.core.pagination import Paginator
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.core.validation import get_update_fields
from callup_comments.issues.lookup import get_visible_list_ids
from callup_comments.quick_actions import repository
from callup_comments.quick_actions.models import StoredQuickAction
from callup_contracts.api.comments import CommentCreate, PostedComment, Preview
from callup_contracts.api.common import Page
from callup_contracts.api.quick_actions import (
    QuickAction,
    QuickActionCreate,
    QuickActionUpdate,
    QuickActionUse,
    Recipient,
)
from callup_contracts.api.refs import NamedRef
from callup_contracts.directory import Agent, Squad
from callup_contracts.ids import generate_id
from callup_contracts.mentions import build_mention_link


async def list_quick_actions(context: RequestContext, paginator: Paginator) -> Page[QuickAction]:
    actions, next_cursor = await repository.list_quick_actions(
        context.db, paginator, get_visible_list_ids(context)
    )
    return Page(items=[_serialize_action(context, action) for action in actions], next=next_cursor)


async def create_quick_action(context: RequestContext, create: QuickActionCreate) -> QuickAction:
    async def stage_action(uow: UnitOfWork) -> QuickAction:
        _require_active_target(context, create.target)
        action = StoredQuickAction(
            id=generate_id(),
            owner_id=context.member.id,
            created_at=uow.now,
            name=create.name,
            body=create.body,
            target=create.target,
            shared=create.shared,
        )
        return _save_action(context, uow, action)

    return await context.write(QuickAction, stage_action)


async def update_quick_action(
    context: RequestContext, action_id: str, update: QuickActionUpdate
) -> QuickAction:
    async def stage_update(uow: UnitOfWork) -> QuickAction:
        action = await _get_manageable_action(context, action_id)
        if update.target and update.target != action.target:
            _require_active_target(context, update.target)
        return _save_action(context, uow, action.model_copy(update=get_update_fields(update)))

    return await context.write(QuickAction, stage_update)


async def delete_quick_action(context: RequestContext, action_id: str) -> None:
    async def stage_deletion(uow: UnitOfWork) -> None:
        repository.delete_quick_action(uow, await _get_manageable_action(context, action_id))
        uow.notify_streams(context.directory.id, "directory.updated")

    await context.write(None, stage_deletion)


async def use_quick_action(
    context: RequestContext, issue_ref: str, action_id: str, options: QuickActionUse, *, wait: bool = False
) -> PostedComment:
    draft = await _build_comment(context, action_id, options)
    return await comments_service.create_comment(context, issue_ref, draft, wait=wait)


async def preview_quick_action(
    context: RequestContext, issue_ref: str, action_id: str, options: QuickActionUse
) -> Preview:
    draft = await _build_comment(context, action_id, options)
    return await comments_service.preview_comment(context, issue_ref, draft)


async def _build_comment(context: RequestContext, action_id: str, options: QuickActionUse) -> CommentCreate:
    action = _serialize_action(context, await _get_visible_action(context, action_id))
    if action.target_gone:
        detail = f"The target of {action.name!r} is archived, so nothing was posted. Give it another target."
        raise ProblemError(409, "target_gone", detail)
    mention = build_mention_link(action.target.type, action.target.id, action.target.name or "agent")
    # A list or a code block must start its line.
    separator = " " if action.body[0].isalpha() else "\n\n"
    return CommentCreate(
        body=mention + separator + action.body, delivery=options.delivery, seen_runs=options.seen_runs
    )


async def _get_visible_action(context: RequestContext, action_id: str) -> StoredQuickAction:
    action = await repository.find_quick_action(context.db, action_id.lower(), get_visible_list_ids(context))
    if action is None:
        raise build_not_found_error("quick action", action_id)
    return action


async def _get_manageable_action(context: RequestContext, action_id: str) -> StoredQuickAction:
    action = await _get_visible_action(context, action_id)
    if not context.can_manage(action.owner_id):
        raise build_not_allowed_error("Only its creator or an admin may change a quick action.")
    return action


def _find_visible_target(context: RequestContext, ref: Recipient) -> Agent | Squad | None:
    if ref.type == "squad":
        return context.directory.squads.get(ref.id)
    agent = context.directory.agents.get(ref.id)
    return agent if agent and context.can_see_agent(agent) else None


def _require_active_target(context: RequestContext, ref: Recipient) -> None:
    target = _find_visible_target(context, ref)
    if target is None:
        raise build_invalid_error(f"target: there is no {ref.type} {ref.id!r}.")
    if target.archived:
        raise build_invalid_error(f"target: {target.name} is archived.")


def _save_action(context: RequestContext, uow: UnitOfWork, action: StoredQuickAction) -> QuickAction:
    repository.save_quick_action(uow, context.directory.id, action)
    uow.notify_streams(context.directory.id, "directory.updated")
    return _serialize_action(context, action)


def _serialize_action(context: RequestContext, action: StoredQuickAction) -> QuickAction:
    target = _find_visible_target(context, action.target)
    return QuickAction(
        id=action.id,
        name=action.name,
        body=action.body,
        target=NamedRef(type=action.target.type, id=action.target.id, name=target.name if target else ""),
        target_gone=bool(target and target.archived),
        shared=action.shared,
        owner_id=action.owner_id,
        can_manage=context.can_manage(action.owner_id),
        created_at=action.created_at,
    )
