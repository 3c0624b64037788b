"""Squads."""

from datetime import datetime

from pydantic import Field

from callup_contracts.api.common import Id, Name, RequestModel, ResponseModel, ShortText
from callup_contracts.api.refs import NamedRef, RefInput


class SquadCreate(RequestModel):
    name: Name
    leader_id: Id
    members: list[RefInput] = Field([], max_length=100)
    instructions: ShortText = ""


class SquadUpdate(RequestModel):
    name: Name | None = None
    leader_id: Id | None = None
    members: list[RefInput] | None = Field(None, max_length=100)
    instructions: ShortText | None = None
    archived: bool | None = None


class Squad(ResponseModel):
    id: str
    name: str
    owner_id: str
    leader_id: str
    members: list[NamedRef]
    """An agent that the caller may not see has an empty name."""
    instructions: str
    archived: bool
    can_run: bool
    can_manage: bool
    created_at: datetime
