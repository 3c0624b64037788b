"""Issue statuses."""

from callup_contracts.api.common import Name, RequestModel, ResponseModel
from callup_contracts.states import StatusCategory


class StatusCreate(RequestModel):
    name: Name
    category: StatusCategory


class StatusUpdate(RequestModel):
    name: Name


class Status(ResponseModel):
    id: str
    """A built-in status has its category as its id and its name."""
    name: str
    category: StatusCategory
