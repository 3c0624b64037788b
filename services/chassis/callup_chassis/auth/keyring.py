"""Envelope encryption for stored secrets.

One random data key encrypts all secrets. MongoDB holds it only in wrapped form, once for each key in
`CALLUP_SECRET_KEYS`, so a key rotation rewrites one document and no secret.
"""

import base64
import os
from collections.abc import Iterable, Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.keywrap import aes_key_unwrap, aes_key_wrap
from pydantic import BaseModel, SecretStr

from callup_chassis.errors import ConfigurationError, WriteConflictError
from callup_chassis.mongo.client import Mongo
from callup_chassis.mongo.queries import Document
from callup_chassis.retry import retry_call

DATABASE, COLLECTION, DOCUMENT_ID = "operator", "keyring", "data_key"
_NONCE_BYTES = 12


class KeyringDocument(BaseModel):
    wrapped_keys: dict[str, bytes]
    """The data key, by the id of the key that wraps it."""


class MissingKeyError(ConfigurationError):
    """None of the given keys unwraps the stored data key."""

    def __init__(self, required_key_ids: Sequence[str], given_key_ids: Iterable[str]) -> None:
        super().__init__(
            f"Stored secrets need the key with id {' or '.join(required_key_ids)}, but the given keys have "
            f"id {', '.join(given_key_ids)}. Append the previous key to CALLUP_SECRET_KEYS. "
            "If it is lost, run `callup ops discard-secrets`."
        )
        self.required_key_ids = required_key_ids


class DecryptionError(Exception):
    """The ciphertext is corrupt, or was encrypted with another data key or `context`."""


class Keyring:
    """AES-256-GCM with the data key. It does no I/O."""

    def __init__(self, data_key: bytes) -> None:
        self._cipher = AESGCM(data_key)

    def encrypt(self, plaintext: bytes, *, context: str) -> str:
        """`context` names the owning record, such as `agent:ID`. No other record can use the ciphertext."""
        nonce = os.urandom(_NONCE_BYTES)
        return base64.b64encode(nonce + self._cipher.encrypt(nonce, plaintext, context.encode())).decode()

    def decrypt(self, ciphertext: str, *, context: str) -> bytes:
        try:
            data = base64.b64decode(ciphertext)
            return self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], context.encode())
        except InvalidTag, ValueError:
            raise DecryptionError(f"Cannot decrypt the secrets of {context}") from None


def derive_key_id(key: SecretStr) -> str:
    """Return a non-secret identifier of one key of `CALLUP_SECRET_KEYS`."""
    return _derive_bytes(key, b"callup key id", 8).hex()


def list_required_key_ids(document: Document | None) -> list[str]:
    """Return the ids of the keys that open the keyring `document`. Any one of them is sufficient."""
    return sorted(KeyringDocument.model_validate(document).wrapped_keys) if document else []


async def open_keyring(
    mongo: Mongo, keys: Sequence[SecretStr], *, extra_keys: Sequence[SecretStr] = (), prune: bool = False
) -> Keyring:
    """Unwrap the data key, creating it on first use, and store it wrapped by each of `keys`.

    `extra_keys` only unwrap, such as the key of a restored backup. `prune` deletes the copies that other keys
    wrap. Only services prune, so an operator command with outdated settings cannot lock them out.
    Raises `MissingKeyError`, and changes nothing, if no key unwraps the data key.
    """
    collection = mongo.get_collection(DATABASE, COLLECTION)

    async def unwrap_and_rewrap() -> Keyring:
        initial = KeyringDocument(wrapped_keys=_wrap_data_key(AESGCM.generate_key(256), keys))
        document = await collection.upsert({"_id": DOCUMENT_ID}, {"$setOnInsert": initial.model_dump()})
        stored_keys = KeyringDocument.model_validate(document).wrapped_keys
        data_key = _unwrap_data_key(stored_keys, [*keys, *extra_keys])
        updated_keys = ({} if prune else stored_keys) | _wrap_data_key(data_key, keys)
        # Compare-and-set: another process may have added a key since the read.
        query, update = {"_id": DOCUMENT_ID, "wrapped_keys": stored_keys}, {"wrapped_keys": updated_keys}
        if updated_keys != stored_keys and not await collection.update(query, {"$set": update}):
            raise WriteConflictError("The keyring's wrapped_keys changed after they were read.")
        return Keyring(data_key)

    return await retry_call(unwrap_and_rewrap, retry_on=WriteConflictError)


async def open_or_replace_keyring(mongo: Mongo, keys: Sequence[SecretStr]) -> Keyring:
    """Like `open_keyring`, but replace a data key that no key unwraps. Its ciphertexts become unreadable."""
    try:
        return await open_keyring(mongo, keys)
    except MissingKeyError:
        await mongo.get_collection(DATABASE, COLLECTION).delete({"_id": DOCUMENT_ID})
        return await open_keyring(mongo, keys)


def _wrap_data_key(data_key: bytes, keys: Sequence[SecretStr]) -> dict[str, bytes]:
    return {derive_key_id(key): aes_key_wrap(_derive_wrapping_key(key), data_key) for key in keys}


def _unwrap_data_key(wrapped_keys: dict[str, bytes], keys: Sequence[SecretStr]) -> bytes:
    for key in keys:
        if wrapped_key := wrapped_keys.get(derive_key_id(key)):
            return aes_key_unwrap(_derive_wrapping_key(key), wrapped_key)
    raise MissingKeyError(sorted(wrapped_keys), map(derive_key_id, keys))


def _derive_wrapping_key(key: SecretStr) -> bytes:
    return _derive_bytes(key, b"callup key wrapping", 32)


def _derive_bytes(key: SecretStr, purpose: bytes, length: int) -> bytes:
    return HKDF(SHA256(), length, salt=None, info=purpose).derive(key.get_secret_value().encode())
