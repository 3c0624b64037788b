"""Quick actions: saved requests, each with its target."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from callup_contracts import limits
from callup_contracts.api.common import Body, Id, Name, RequestModel, ResponseModel
from callup_contracts.api.refs import NamedRef
from callup_contracts.states import DeliveryMode

QuickActionBody = Annotated[Body, Field(max_length=16_000)]


class Recipient(RequestModel):
    type: Literal["agent", "squad"]
    id: Id


class QuickActionCreate(RequestModel):
    name: Name
    body: QuickActionBody
    target: Recipient
    shared: bool = False
    """Whether every member of the workspace can use it."""


class QuickActionUpdate(RequestModel):
    name: Name | None = None
    body: QuickActionBody | None = None
    target: Recipient | None = None
    shared: bool | None = None


class QuickAction(ResponseModel):
    id: str
    name: str
    body: str
    target: NamedRef
    """An agent that the caller may not see has an empty name."""
    target_gone: bool
    """The target is archived. The action is kept, and works again with another target."""
    shared: bool
    owner_id: str
    can_manage: bool
    created_at: datetime


class QuickActionUse(RequestModel):
    delivery: dict[Id, DeliveryMode] = Field({}, max_length=limits.MAX_MENTIONS)
    seen_runs: dict[Id, Id] = Field({}, max_length=limits.MAX_MENTIONS)
