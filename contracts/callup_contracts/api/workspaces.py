"""The workspace's settings."""

from typing import Annotated

from pydantic import Field

from callup_contracts.api.common import Name, RequestModel, ResponseModel

IssuePrefix = Annotated[str, Field(pattern=r"^[A-Z][A-Z0-9]{0,9}$")]


class Workspace(ResponseModel):
    id: str
    name: str
    issue_prefix: str
    max_hops: int | None
    """The longest chain of agents triggering agents before a delivery is held. Null disables the limit."""


class WorkspaceUpdate(RequestModel):
    name: Name | None = None
    max_hops: int | None = Field(None, ge=1, le=1_000_000)
