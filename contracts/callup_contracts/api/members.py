"""Members and invitations."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from callup_contracts.api.common import Name, RequestModel, ResponseModel
from callup_contracts.api.workspaces import Workspace
from callup_contracts.directory import ReplyPreference, Role


class Member(ResponseModel):
    id: str
    name: str
    role: Role
    created_at: datetime


class Me(Member):
    reply_preference: ReplyPreference
    workspace: Workspace


class MeUpdate(RequestModel):
    name: Name | None = None
    reply_preference: ReplyPreference | None = None


class MemberUpdate(RequestModel):
    role: Role


class InvitationCreate(RequestModel):
    role: Literal["member", "admin"] = "member"


class Invitation(ResponseModel):
    id: str
    role: Role
    created_at: datetime
    expires_at: datetime


class NewInvitation(Invitation):
    code: str


class Join(RequestModel):
    code: str = Field(max_length=200)
    name: Name


class NewMember(Member):
    token: str
