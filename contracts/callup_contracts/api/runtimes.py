"""Runtimes."""

from datetime import datetime

from callup_contracts.api.common import Name, RequestModel, ResponseModel
from callup_contracts.directory import Tool


class RuntimeCreate(RequestModel):
    name: Name
    shared: bool = False


class RuntimeUpdate(RequestModel):
    name: Name | None = None
    shared: bool | None = None
    """Setting it to false unbinds other members' agents and cancels their runs."""


class Runtime(ResponseModel):
    id: str
    name: str
    owner_id: str
    shared: bool
    online: bool
    capacity: int | None
    tools: list[Tool] | None
    connect_url: str
    created_at: datetime


class NewRuntime(Runtime):
    token: str
