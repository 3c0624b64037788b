"""Queries and indexes of sessions, password hashes and login attempts."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from callup_chassis.clock import get_current_time
from callup_chassis.mongo.queries import Document
from callup_chassis.serialization import dump_document, parse_document
from callup_comments.auth.models import LoginAttemptWindow, StoredPassword
from callup_comments.core.database import Database
from callup_comments.core.pagination import RecordPosition
from callup_comments.core.unit_of_work import UnitOfWork
from callup_contracts.directory import Member, Token

_MAX_TIMESTAMP = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


async def create_indexes(db: Database) -> None:
    await db.sessions.create_index({"digest": 1}, unique=True)
    await db.sessions.create_index(
        {"holder_id": 1, "purpose": 1, "session_generation": 1, "created_at": 1, "_id": 1}
    )
    await db.sessions.create_index({"expires_at": 1}, expireAfterSeconds=0)
    await db.login_attempts.create_index({"until": 1}, expireAfterSeconds=0)


async def load_session(db: Database, session_id: str) -> Token | None:
    doc = await db.sessions.find_one({"_id": session_id})
    return parse_document(Token, doc) if doc else None


async def find_sessions_by_digest(db: Database, digests: Collection[str]) -> list[Token]:
    return [parse_document(Token, doc) for doc in await db.sessions.find({"digest": {"$in": list(digests)}})]


async def find_valid_sessions(db: Database, member: Member, after: RecordPosition, limit: int) -> list[Token]:
    """Return the first `limit` sessions of the current generation, and the kept session, in no order."""
    created_at = datetime.fromtimestamp(min(after.timestamp, _MAX_TIMESTAMP), UTC)
    unexpired: Document = {
        "holder_id": member.id,
        "purpose": "session",
        "expires_at": {"$gt": get_current_time()},
        "created_at": {"$gte": created_at},
        "$nor": [{"created_at": created_at, "_id": {"$lte": after.record_id}}],
    }
    current_generation = unexpired | {"session_generation": member.session_generation}
    docs = await db.sessions.find(current_generation, sort={"created_at": 1, "_id": 1}, limit=limit)
    if member.kept_session_id:
        docs += await db.sessions.find(unexpired | {"_id": member.kept_session_id})
    return [parse_document(Token, doc) for doc in docs]


def insert_session(uow: UnitOfWork, token: Token) -> None:
    uow.transaction.insert(uow.db.sessions, dump_document(token))


def lock_session(uow: UnitOfWork, session_id: str) -> None:
    """Make the commit fail if the session no longer exists. A delete that matches nothing is no conflict."""
    uow.transaction.update(uow.db.sessions, {"_id": session_id}, {"$set": {"removed": True}})


def delete_session_document(uow: UnitOfWork, session_id: str) -> None:
    uow.transaction.delete(uow.db.sessions, {"_id": session_id})


async def load_passwords(db: Database, member_ids: Collection[str]) -> list[StoredPassword]:
    docs = await db.passwords.find_by_ids(set(member_ids))
    return [parse_document(StoredPassword, doc) for doc in docs.values()]


async def load_password_hash(db: Database, member_id: str) -> str | None:
    doc = await db.passwords.find_one({"_id": member_id})
    return parse_document(StoredPassword, doc).hash if doc else None


def store_password_hash(uow: UnitOfWork, member_id: str, password_hash: str) -> None:
    uow.transaction.update(
        uow.db.passwords, {"_id": member_id}, {"$set": {"hash": password_hash}}, upsert=True
    )


def delete_password_hash(uow: UnitOfWork, member_id: str) -> None:
    uow.transaction.delete(uow.db.passwords, {"_id": member_id})


async def increment_login_attempts(db: Database, window_id: str, duration: timedelta) -> LoginAttemptWindow:
    """Count an attempt atomically. If the window has ended, a new one of `duration` starts."""
    current_time = get_current_time()
    is_open = {"$gt": ["$until", current_time]}
    fields = {
        "tries": {"$cond": [is_open, {"$add": ["$tries", 1]}, 1]},
        "until": {"$cond": [is_open, "$until", current_time + duration]},
    }
    doc = await db.login_attempts.upsert({"_id": window_id}, [{"$set": fields}])
    return parse_document(LoginAttemptWindow, doc)


async def decrement_login_attempts(db: Database, window_ids: Collection[str]) -> None:
    query = {"_id": {"$in": list(window_ids)}, "tries": {"$gt": 0}}
    await db.login_attempts.update(query, {"$inc": {"tries": -1}})
