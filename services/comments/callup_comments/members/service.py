"""The use cases of members and invitations."""

from datetime import timedelta

from callup_chassis.http.problems import ProblemError, build_not_allowed_error
from callup_comments.core.context import AnonymousContext, RequestContext
from callup_comments.core.pagination import Paginator
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.core.validation import get_update_fields
from callup_comments.directory.editor import DirectoryEditor, edit_directory
from callup_comments.directory.lookup import get_record, get_unexpired_tokens
from callup_comments.directory.removals import purge_expired_tokens, remove_member
from callup_comments.members.invitations import accept_invitation, resolve_invitation_workspace_id
from callup_contracts.api import members as schemas
from callup_contracts.api.common import Page
from callup_contracts.api.workspaces import Workspace
from callup_contracts.directory import Directory, Member

_INVITATION_LIFETIME = timedelta(days=7)


def get_current_member(context: RequestContext) -> schemas.Me:
    return _serialize_current_member(context.directory, context.member)


async def update_current_member(context: RequestContext, update: schemas.MeUpdate) -> schemas.Me:
    async def stage_update(editor: DirectoryEditor) -> schemas.Me:
        if update.name:
            editor.require_available_name(update.name, context.member.id)
        member = editor.save(context.member, **get_update_fields(update))
        return _serialize_current_member(context.directory, member)

    return await edit_directory(context, schemas.Me, stage_update)


def list_members(context: RequestContext, paginator: Paginator) -> Page[schemas.Member]:
    return paginator.paginate_records(context.directory.members.values(), schemas.Member.model_validate)


async def join_workspace(context: AnonymousContext, join: schemas.Join) -> schemas.NewMember:
    code, directories = join.code.strip(), context.dependencies.directories
    workspace_id = await resolve_invitation_workspace_id(directories, code)

    async def stage_member(uow: UnitOfWork) -> schemas.NewMember:
        editor = await DirectoryEditor.open(uow, directories, workspace_id, context.metadata.trace_id)
        member = accept_invitation(editor, code, join.name)
        secret = editor.issue_token("member", member.id, name="first").secret
        return schemas.NewMember(
            id=member.id, name=member.name, role=member.role, created_at=member.created_at, token=secret
        )

    key = await context.metadata.build_idempotency_key(code)
    return await context.dependencies.write_batcher.write(
        workspace_id, stage_member, key=key, response_type=schemas.NewMember
    )


async def update_member(
    context: RequestContext, member_id: str, update: schemas.MemberUpdate
) -> schemas.Member:
    async def stage_update(editor: DirectoryEditor) -> schemas.Member:
        context.require_admin("change a role")
        member = get_record(context.directory.members, "member", member_id)
        if "owner" in (member.role, update.role) and context.member.role != "owner":
            raise build_not_allowed_error("Only an owner may grant or revoke the owner role.")
        if update.role != "owner":
            _require_other_owner(context.directory, member)
        if update.role == "member":
            editor.revoke_tokens(member.id, "invitation")
        return schemas.Member.model_validate(editor.save(member, role=update.role))

    return await edit_directory(context, schemas.Member, stage_update)


async def delete_member(context: RequestContext, member_id: str) -> None:
    async def stage_removal(editor: DirectoryEditor) -> None:
        member = get_record(context.directory.members, "member", member_id)
        if member.id != context.member.id:
            context.require_admin("remove a member")
        if member.role == "owner" and context.member.role != "owner":
            raise build_not_allowed_error("Only an owner may remove an owner.")
        _require_other_owner(context.directory, member)
        await remove_member(editor, member)

    await edit_directory(context, None, stage_removal)


def list_invitations(context: RequestContext, paginator: Paginator) -> Page[schemas.Invitation]:
    context.require_admin("see invitations")
    invitations = get_unexpired_tokens(context.directory, "invitation").values()
    return paginator.paginate_records(invitations, schemas.Invitation.model_validate)


async def create_invitation(
    context: RequestContext, create: schemas.InvitationCreate
) -> schemas.NewInvitation:
    async def stage_invitation(editor: DirectoryEditor) -> schemas.NewInvitation:
        context.require_admin("invite")
        purge_expired_tokens(editor)
        expires_at = editor.uow.now + _INVITATION_LIFETIME
        token, code = editor.issue_token(
            "invitation", context.member.id, role=create.role, expires_at=expires_at
        )
        return schemas.NewInvitation(
            id=token.id, role=create.role, created_at=token.created_at, expires_at=expires_at, code=code
        )

    return await edit_directory(context, schemas.NewInvitation, stage_invitation)


async def withdraw_invitation(context: RequestContext, invitation_id: str) -> None:
    async def stage_removal(editor: DirectoryEditor) -> None:
        context.require_admin("withdraw an invitation")
        invitations = get_unexpired_tokens(context.directory, "invitation")
        editor.remove(get_record(invitations, "invitation", invitation_id))

    await edit_directory(context, None, stage_removal)


def _require_other_owner(directory: Directory, member: Member) -> None:
    if not any(other.role == "owner" and other.id != member.id for other in directory.members.values()):
        raise ProblemError(
            409, "last_owner", "A workspace needs an owner. Give another member the owner role first."
        )


def _serialize_current_member(directory: Directory, member: Member) -> schemas.Me:
    return schemas.Me(
        id=member.id,
        name=member.name,
        role=member.role,
        created_at=member.created_at,
        reply_preference=member.reply_preference,
        workspace=Workspace.model_validate(directory.workspace),
    )
