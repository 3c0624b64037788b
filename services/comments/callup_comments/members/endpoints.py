"""The endpoints of members and invitations."""

from fastapi import Response

from callup_comments.api.dependencies import (
    MemberContext,
    MemberOrServiceContext,
    PaginatorDependency,
    UnauthenticatedContext,
)
from callup_comments.api.routing import NO_BEARER_TOKEN, create_router
from callup_comments.members import service
from callup_contracts.api.common import Page
from callup_contracts.api.members import (
    Invitation,
    InvitationCreate,
    Join,
    Me,
    Member,
    MemberUpdate,
    MeUpdate,
    NewInvitation,
    NewMember,
)

router = create_router("members")
invitations_router = create_router("tokens")


@router.get("/me")
async def get_me(context: MemberContext) -> Me:
    return service.get_current_member(context)


@router.patch("/me")
async def update_me(context: MemberContext, update: MeUpdate) -> Me:
    return await service.update_current_member(context, update)


@router.get("/members")
async def list_members(context: MemberOrServiceContext, paginator: PaginatorDependency) -> Page[Member]:
    return service.list_members(context, paginator)


@router.post("/members", status_code=201, openapi_extra=NO_BEARER_TOKEN)
async def join_workspace(context: UnauthenticatedContext, join: Join) -> NewMember:
    """Joins with a single-use invitation code. Only this response contains the new member's token."""
    return await service.join_workspace(context, join)


@router.patch("/members/{member_id}")
async def update_member(context: MemberContext, member_id: str, update: MemberUpdate) -> Member:
    return await service.update_member(context, member_id, update)


@router.delete("/members/{member_id}", status_code=204, response_class=Response)
async def delete_member(context: MemberContext, member_id: str) -> None:
    """Revokes their tokens and waiting deliveries, removes their runtimes, and archives their agents."""
    await service.delete_member(context, member_id)


@invitations_router.get("/invitations")
async def list_invitations(context: MemberContext, paginator: PaginatorDependency) -> Page[Invitation]:
    return service.list_invitations(context, paginator)


@invitations_router.post("/invitations", status_code=201)
async def create_invitation(context: MemberContext, create: InvitationCreate) -> NewInvitation:
    return await service.create_invitation(context, create)


@invitations_router.delete("/invitations/{invitation_id}", status_code=204, response_class=Response)
async def withdraw_invitation(context: MemberContext, invitation_id: str) -> None:
    await service.withdraw_invitation(context, invitation_id)
