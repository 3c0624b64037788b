"""References to a member, an agent or a squad."""

from typing import Literal

from callup_contracts.api.common import Id, RequestModel, ResponseModel


class RefInput(RequestModel):
    type: Literal["member", "agent", "squad"]
    id: Id


class NamedRef(ResponseModel):
    type: Literal["member", "agent", "squad"]
    id: str
    name: str


class Mentionable(NamedRef):
    mention: str
    """The link to put in a comment."""
    can_run: bool | None
    """For an agent or a squad: whether the caller may assign or trigger it."""
