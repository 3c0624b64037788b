"""Reads and writes the session cookie and the origin key. `auth.sessions` explains the key."""

import re

from fastapi import Request, Response

from callup_chassis.auth.tokens import hash_secret, parse_workspace_id
from callup_chassis.settings import Settings
from callup_comments.auth.sessions import CSRF_HEADER

_COOKIE_PREFIX = "callup_session"
_ORIGIN_KEY_PATTERN = re.compile(r"key_[0-9a-f]{64}")


def get_origin_key(request: Request) -> str | None:
    value = request.headers.get(CSRF_HEADER, "")
    return value if _ORIGIN_KEY_PATTERN.fullmatch(value) else None


def read_session_secrets(request: Request) -> list[str]:
    """Return the values of all session cookies, including other stacks' cookies.

    `request.cookies` keeps one value for a name, so a cookie that another port set for a longer path or
    another domain could shadow this stack's.
    """
    pairs = (pair.partition("=") for pair in ";".join(request.headers.getlist("cookie")).split(";"))
    values = (value.strip() for name, _, value in pairs if name.strip().startswith(_COOKIE_PREFIX))
    return [value for value in values if parse_workspace_id(value)]


def set_session_cookie(
    request: Request, response: Response, settings: Settings, secret: str, max_age_seconds: int
) -> None:
    response.set_cookie(
        _build_cookie_name(request, settings),
        secret,
        max_age=max_age_seconds,
        httponly=True,
        samesite="strict",
        secure=request.url.scheme == "https" or settings.public_url.startswith("https:"),
    )


def delete_session_cookie(request: Request, response: Response, settings: Settings) -> None:
    response.delete_cookie(_build_cookie_name(request, settings))


def _build_cookie_name(request: Request, settings: Settings) -> str:
    """Stacks on one host differ in the Host header's port or, if a proxy rewrites that, in `public_url`."""
    stack_address = f"{settings.public_url} {request.headers.get('host', '')}"
    return f"{_COOKIE_PREFIX}_{hash_secret(stack_address)[:12]}"
