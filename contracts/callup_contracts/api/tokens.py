"""API tokens."""

from datetime import datetime

from callup_contracts.api.common import Name, RequestModel, ResponseModel


class TokenCreate(RequestModel):
    name: Name = "token"


class Token(ResponseModel):
    id: str
    name: str
    purpose: str
    created_at: datetime
    expires_at: datetime | None
    runtime_ids: list[str] = []
    """The runtimes that were registered with this token. Revoking it removes them by default."""


class NewToken(Token):
    token: str
