"""Hashing and verifying members' passwords."""

import asyncio
from dataclasses import dataclass, field

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from callup_comments.auth import repository
from callup_comments.core.database import Database
from callup_comments.directory.repository import find_member_workspace_ids

_HASHER = PasswordHasher()
# Each hash takes 64 MiB and one core while it runs.
_hash_semaphore = asyncio.Semaphore(2)


@dataclass(frozen=True, kw_only=True)
class PasswordMatch:
    workspace_id: str
    member_id: str
    password_hash: str = field(repr=False)


async def hash_password(password: str) -> str:
    async with _hash_semaphore:
        return await asyncio.to_thread(_HASHER.hash, password)


async def verify_password(password_hash: str, password: str) -> bool:
    async with _hash_semaphore:
        try:
            return await asyncio.to_thread(_HASHER.verify, password_hash, password)
        except VerifyMismatchError:
            return False


async def find_password_matches(db: Database, name: str, password: str) -> list[PasswordMatch]:
    """Return the members, in any workspace, with this name and this password."""
    workspace_ids = await find_member_workspace_ids(db, name)
    candidates = await repository.load_passwords(db, workspace_ids)
    if not candidates:
        # The response time must not reveal that `name` is unknown.
        await hash_password(password)
    return [
        PasswordMatch(
            workspace_id=workspace_ids[candidate.id], member_id=candidate.id, password_hash=candidate.hash
        )
        for candidate in candidates
        if await verify_password(candidate.hash, password)
    ]
