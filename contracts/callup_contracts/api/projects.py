"""Projects."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from callup_contracts.api.common import Name, RequestModel, ResponseModel, ShortText
from callup_contracts.directory import with_error_message

Repository = Annotated[
    str,
    # Git treats an address with no colon before its first slash as a path, which must not be relative.
    Field(pattern=r"^([/~]|[^\s\x00-\x1f/:-][^\x00-\x1f/:]{0,255}:)[^\x00-\x1f]{0,2000}$"),
    with_error_message(
        "must be a git URL, such as https://host/shop.git or git@host:shop.git, or an absolute path"
    ),
    Field(max_length=2001),
]


class ProjectCreate(RequestModel):
    name: Name
    description: ShortText = ""
    repository: Repository | None = None


class ProjectUpdate(RequestModel):
    name: Name | None = None
    description: ShortText | None = None
    repository: Repository | None = None


class Project(ResponseModel):
    id: str
    name: str
    description: str
    repository: str | None
    created_at: datetime
