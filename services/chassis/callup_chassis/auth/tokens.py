"""Stored tokens. A token's secret contains its workspace id, and only the secret's hash is stored."""

import hashlib
import re
import secrets
import uuid
from datetime import datetime

from callup_chassis.clock import get_current_time
from callup_chassis.directory_cache import DirectoryCache
from callup_chassis.http.problems import ProblemError, build_bad_token_error
from callup_contracts.directory import Directory, Token

_SECRET_PATTERN = re.compile(r"cu_([0-9a-f]{32})_[0-9a-f]{48}")


def generate_secret(workspace_id: str) -> str:
    return f"cu_{uuid.UUID(workspace_id).hex}_{secrets.token_hex(24)}"


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def parse_workspace_id(secret: str) -> str | None:
    match = _SECRET_PATTERN.fullmatch(secret)
    return str(uuid.UUID(match[1])) if match else None


def parse_bearer_token(authorization: str) -> str:
    """Return the token in an `Authorization` header value, or an empty string."""
    scheme, _, secret = authorization.partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def is_token_valid(directory: Directory, token: Token) -> bool:
    """Check expiry and revocation. It applies to all credentials, including sessions and sign-in links."""
    if token.expires_at is not None and token.expires_at <= get_current_time():
        return False
    if token.purpose not in ("session", "sign_in"):
        return token.digest in directory.tokens
    member = directory.members.get(token.holder_id)
    return member is not None and (
        token.session_generation == member.session_generation or token.id == member.kept_session_id
    )


def is_paused(directory: Directory, created_at: datetime) -> bool:
    """Whether a credential created at `created_at` came from a backup that has not been resumed."""
    return directory.workspace.paused_at is not None and created_at <= directory.workspace.paused_at


def require_not_paused(directory: Directory, created_at: datetime) -> None:
    """The status is 503, because clients retry that and treat 401 as a revocation."""
    if is_paused(directory, created_at):
        raise ProblemError(
            503,
            "restore_paused",
            "Callup was restored from a backup. This credential is paused until the operator runs "
            "`callup ops resume`.",
        )


def find_valid_token(directory: Directory, secret: str) -> Token | None:
    """Raises Refused if the token is valid but paused."""
    token = directory.tokens.get(hash_secret(secret))
    if token is None or not is_token_valid(directory, token):
        return None
    require_not_paused(directory, token.created_at)
    return token


def build_no_token_error() -> ProblemError:
    return ProblemError(401, "no_token", "Send a token, as `Authorization: Bearer TOKEN`.")


async def authenticate_token(directories: DirectoryCache, secret: str) -> tuple[Directory, Token]:
    """Check `secret` against the latest directory, so a revocation applies from the next request."""
    if not secret:
        raise build_no_token_error()
    workspace_id = parse_workspace_id(secret)
    directory = await directories.get_latest(workspace_id) if workspace_id else None
    token = find_valid_token(directory, secret) if directory else None
    if directory is None or token is None:
        raise build_bad_token_error()
    return directory, token
