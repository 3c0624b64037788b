"""The stored documents of authentication. Sessions and sign-in links are stored as `Token` records."""

from datetime import datetime

from pydantic import BaseModel, Field


class StoredPassword(BaseModel):
    """Stored outside the directory, because every service reads the directory."""

    id: str
    """The member's id."""
    hash: str = Field(repr=False)


class LoginAttemptWindow(BaseModel):
    """The failed attempts for one name or one client address."""

    id: str
    tries: int
    until: datetime
    """The end of the window. A TTL index deletes the document afterwards."""
