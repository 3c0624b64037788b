"""`Idempotency-Key`: a response is stored in its request's transaction, and replayed on a repeat."""

import base64
import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from cryptography.fernet import Fernet
from pydantic import BaseModel

from callup_chassis.http.problems import ProblemError, build_invalid_error
from callup_chassis.serialization import parse_document
from callup_comments.core.database import Database
from callup_comments.core.unit_of_work import UnitOfWork

MAX_KEY_LENGTH = 255
_RETENTION_SECONDS = 24 * 3600


class IdempotencyRecord(BaseModel):
    id: str
    fingerprint: str
    answer: bytes | None = None
    """The encrypted response. Erasure unsets it."""
    at: datetime
    content_keys: list[str] = []
    """The issues, comments and attachments whose text the response contains."""


@dataclass(frozen=True, slots=True, kw_only=True)
class IdempotencyKey:
    id: str
    fingerprint: str
    """The digest of the request's method, path and body."""
    cipher: Fernet
    """A response can contain a new token, so it is encrypted with a key that is derived from the request."""

    def derive_for_chunk(self, start_index: int) -> Self:
        """Return the key of one transaction of a request. The first keeps the id, so reuse is detected."""
        return replace(self, id=f"{self.id}:{start_index}") if start_index else self

    def build_record(self, response: bytes, at: datetime, content_keys: list[str]) -> IdempotencyRecord:
        return IdempotencyRecord(
            id=self.id,
            fingerprint=self.fingerprint,
            answer=self.cipher.encrypt(response),
            at=at,
            content_keys=content_keys,
        )

    def decrypt_response(self, record: IdempotencyRecord) -> bytes:
        if record.fingerprint != self.fingerprint:
            raise ProblemError(
                422, "key_reused", "This Idempotency-Key was already used for a different request."
            )
        if record.answer is None:
            raise build_deleted_error()
        return self.cipher.decrypt(record.answer)


def derive_idempotency_key(credential: str, header_value: str, target: str, body: bytes) -> IdempotencyKey:
    """`target` is the method and path. `credential` scopes the key, so callers' keys cannot collide."""

    def derive_digest(purpose: str, *request_parts: bytes) -> bytes:
        parts = [purpose.encode(), credential.encode(), header_value.encode(), *request_parts]
        return hashlib.sha256(b"\0".join(parts)).digest()

    return IdempotencyKey(
        id=derive_digest("id").hex(),
        fingerprint=derive_digest("request", target.encode(), body).hex(),
        cipher=Fernet(base64.urlsafe_b64encode(derive_digest("cipher"))),
    )


def validate_header_value(header_value: str) -> None:
    if not 0 < len(header_value) <= MAX_KEY_LENGTH:
        raise build_invalid_error(f"An Idempotency-Key has 1 to {MAX_KEY_LENGTH} characters.")


def build_deleted_error() -> ProblemError:
    return ProblemError(
        404, "not_found", "This request already succeeded, and what it wrote has since been deleted."
    )


async def load_records(db: Database, key_ids: Collection[str]) -> dict[str, IdempotencyRecord]:
    docs = await db.idempotency_records.find_by_ids(set(key_ids))
    return {key_id: parse_document(IdempotencyRecord, doc) for key_id, doc in docs.items()}


async def is_key_used(db: Database, key: IdempotencyKey) -> bool:
    return await db.idempotency_records.find_one({"_id": key.id}, {"_id": 1}) is not None


def insert_record(uow: UnitOfWork, record: IdempotencyRecord) -> None:
    # An empty `content_keys` is omitted, which keeps the record out of the sparse index.
    fields = record.model_dump(exclude={"id"}, exclude_defaults=True)
    uow.transaction.insert(uow.db.idempotency_records, {"_id": record.id, **fields})


async def create_indexes(db: Database) -> None:
    await db.idempotency_records.create_index({"content_keys": 1}, sparse=True)
    await db.idempotency_records.create_index({"at": 1}, expireAfterSeconds=_RETENTION_SECONDS)
