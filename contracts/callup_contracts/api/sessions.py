"""Signing in to the web page: passwords, sessions and one-time links."""

import unicodedata
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from callup_contracts.api.common import Name, RequestModel, ResponseModel
from callup_contracts.api.members import Join

MIN_PASSWORD_LENGTH = 10


def _normalize_password(password: str) -> str:
    """Keyboards compose accents differently, and a paste or a phone adds a space at the end."""
    return unicodedata.normalize("NFKC", password).strip()


def _validate_password_length(password: str) -> str:
    if len(password) < MIN_PASSWORD_LENGTH:
        raise ValueError(f"must have at least {MIN_PASSWORD_LENGTH} characters")
    return password


Password = Annotated[str, Field(max_length=1000), AfterValidator(_normalize_password)]
NewPassword = Annotated[Password, AfterValidator(_validate_password_length)]


class SignIn(RequestModel):
    name: Name
    password: Password = Field(repr=False)
    workspace: Name | None = None
    """Its name or id. Needed only when the name and password match a member of more than one."""


class SignInByLink(RequestModel):
    code: str = Field(max_length=200, repr=False)


class JoinAndSignIn(Join):
    password: NewPassword = Field(repr=False)


class Session(ResponseModel):
    id: str
    name: str
    """The browser and system that signed in."""
    created_at: datetime
    expires_at: datetime | None
    current: bool
    """Whether it authenticated this request."""


class SignInLink(ResponseModel):
    code: str
    url: str
    """A single-use URL that signs in as the member."""
    expires_at: datetime


class PasswordState(ResponseModel):
    set: bool


class PasswordUpdate(RequestModel):
    password: NewPassword = Field(repr=False)
    current: Password | None = Field(None, repr=False)
    """Needed once a password is set."""
