"""Sessions and sign-in links, stored in `sessions` until a TTL index deletes them.

Revoking one deletes its document. Revoking all of a member's increments `Member.session_generation`, which
takes constant time and also invalidates a sign-in that commits concurrently.

Browsers send a host's cookies to all of its ports, but scope `localStorage` to one origin. The page keeps a
random origin key there and sends it in `X-Callup-CSRF`. A session that was opened with such a key is stored
under the digest of its secret and the key together, so the cookie alone matches no session. With any other
header value, as a script sends, the digest is of the secret alone.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from callup_chassis.auth.tokens import generate_secret, hash_secret, is_token_valid, require_not_paused
from callup_chassis.directory_cache import DirectoryCache
from callup_chassis.settings import Settings
from callup_comments.auth import repository
from callup_comments.core.database import Database
from callup_comments.core.pagination import Paginator
from callup_comments.core.unit_of_work import UnitOfWork
from callup_contracts.api.sessions import Session, SignInLink
from callup_contracts.directory import Directory, Member, Token
from callup_contracts.ids import generate_id

type SessionPurpose = Literal["session", "sign_in"]

CSRF_HEADER = "X-Callup-CSRF"
"""A page of another origin cannot set this header, because the API allows no cross-origin requests."""
SESSION_LIFETIME = timedelta(days=30)
_LINK_LIFETIME = timedelta(minutes=15)

# A browser's User-Agent also names the browsers that it derives from, so the first match is used.
_BROWSER_NAMES = {
    "Edg": "Edge",
    "Firefox": "Firefox",
    "Chrome": "Chrome",
    "CriOS": "Chrome",
    "Safari": "Safari",
}
_SYSTEM_NAMES = {
    "Android": "Android",
    "iPhone": "iPhone",
    "Mac OS": "macOS",
    "Windows": "Windows",
    "Linux": "Linux",
}


class OpenedSession(Session):
    secret: str
    """For the cookie. It is never in a response body, where a script could read it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionMatch:
    directory: Directory
    token: Token
    credential: str = field(repr=False)

    @property
    def member(self) -> Member:
        return self.directory.members[self.token.holder_id]


def build_credential(secret: str, origin_key: str | None) -> str:
    """Return the string whose digest identifies a session."""
    return f"{secret}.{origin_key}" if origin_key else secret


async def find_session(
    db: Database,
    directories: DirectoryCache,
    credentials: Iterable[str],
    purpose: SessionPurpose = "session",
    *,
    allow_paused: bool = False,
) -> SessionMatch | None:
    """Return the newest valid session or link that one of `credentials` identifies."""
    credentials_by_digest = {hash_secret(credential): credential for credential in credentials}
    if not credentials_by_digest:
        return None
    tokens = await repository.find_sessions_by_digest(db, credentials_by_digest)
    for token in sorted(tokens, key=lambda token: token.created_at, reverse=True):
        directory = await directories.get_latest(token.workspace_id)
        if directory and token.purpose == purpose and is_token_valid(directory, token):
            if not allow_paused:
                require_not_paused(directory, token.created_at)
            return SessionMatch(
                directory=directory, token=token, credential=credentials_by_digest[token.digest]
            )
    return None


async def reload_token(db: Database, token: Token) -> Token | None:
    """Return None for a session that has been deleted. Other tokens are checked against the directory."""
    return await repository.load_session(db, token.id) if token.purpose == "session" else token


async def load_session_page(db: Database, member: Member, paginator: Paginator) -> list[Token]:
    """Return enough of the member's valid sessions for `paginator.paginate_records` to build one page."""
    return await repository.find_valid_sessions(
        db, member, paginator.get_record_position(), paginator.limit + 1
    )


def create_session(uow: UnitOfWork, member: Member, user_agent: str, origin_key: str | None) -> OpenedSession:
    """Read `member` before checking the password or link, so that a concurrent revocation covers it."""
    secret = generate_secret(member.workspace_id)
    credential = build_credential(secret, origin_key)
    token = _insert_token(uow, member, "session", credential, SESSION_LIFETIME, _describe_device(user_agent))
    _notify_holder(uow, token)
    return OpenedSession(
        id=token.id,
        name=token.name,
        created_at=token.created_at,
        expires_at=token.expires_at,
        current=True,
        secret=secret,
    )


def create_link(uow: UnitOfWork, member: Member, settings: Settings) -> SignInLink:
    code = generate_secret(member.workspace_id)
    _insert_token(uow, member, "sign_in", code, _LINK_LIFETIME)
    url = f"{settings.public_url.rstrip('/')}/sign-in#{code}"
    return SignInLink(code=code, url=url, expires_at=uow.now + _LINK_LIFETIME)


def delete_session(uow: UnitOfWork, token: Token) -> None:
    repository.delete_session_document(uow, token.id)
    _notify_holder(uow, token)


async def revoke_member_session(uow: UnitOfWork, member_id: str, session_id: str) -> bool:
    """Return False if the member has no session with `session_id`."""
    token = await repository.load_session(uow.db, session_id)
    if token is None or token.purpose != "session" or token.holder_id != member_id:
        return False
    delete_session(uow, token)
    return True


def consume_session(uow: UnitOfWork, token: Token) -> None:
    """Delete a session or link. The commit conflicts if another transaction deleted it first."""
    repository.lock_session(uow, token.id)
    delete_session(uow, token)


def invalidate_sessions(member: Member, kept_session_id: str | None = None) -> Member:
    """Return the record whose saving revokes all links, and all sessions except `kept_session_id`."""
    changes = {"session_generation": member.session_generation + 1, "kept_session_id": kept_session_id}
    return member.model_copy(update=changes)


def _insert_token(
    uow: UnitOfWork,
    member: Member,
    purpose: SessionPurpose,
    credential: str,
    lifetime: timedelta,
    name: str = "",
) -> Token:
    token = Token(
        id=generate_id(),
        workspace_id=member.workspace_id,
        created_at=uow.now,
        digest=hash_secret(credential),
        purpose=purpose,
        holder_id=member.id,
        name=name,
        expires_at=uow.now + lifetime,
        session_generation=member.session_generation,
    )
    repository.insert_session(uow, token)
    return token


def _notify_holder(uow: UnitOfWork, token: Token) -> None:
    """The member's open streams check their credentials on this event, and pages reload their lists."""
    uow.notify_streams(token.workspace_id, "directory.updated", audience=[token.holder_id])


def _describe_device(user_agent: str) -> str:
    browser = next((name for marker, name in _BROWSER_NAMES.items() if marker in user_agent), "A browser")
    system = next((name for marker, name in _SYSTEM_NAMES.items() if marker in user_agent), None)
    return f"{browser} on {system}" if system else browser
