"""A lease in MongoDB that lets one migration runner work at a time, and expires if its holder crashes."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from callup_chassis.errors import TransientError, WriteConflictError
from callup_chassis.mongo import data_format
from callup_chassis.mongo.client import Collection, Mongo
from callup_chassis.mongo.queries import Document
from callup_contracts.ids import generate_id

LOCK_ID = "migration_lock"
LEASE_SECONDS = 30
_RENEWAL_INTERVAL_SECONDS = 5
_POLL_INTERVAL_SECONDS = 0.2
# By MongoDB's clock, since the runners' clocks may differ.
_EXPIRY: Document = {"$add": ["$$NOW", LEASE_SECONDS * 1000]}


async def run_with_lock[T](mongo: Mongo, operation: Callable[[], Awaitable[T]]) -> T:
    """Run `operation` under the lock. If the lease is lost, cancel it and raise `TransientError`."""
    locks, holder_id = mongo.get_collection(data_format.DATABASE, data_format.COLLECTION), generate_id()
    while not await _try_acquire_lock(locks, holder_id):
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    try:
        async with asyncio.TaskGroup() as group:
            renewal = group.create_task(_renew_lease(locks, holder_id))
            result = await operation()
            renewal.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        with suppress(TransientError):
            await locks.delete({"_id": LOCK_ID, "holder_id": holder_id})
    return result


async def _try_acquire_lock(locks: Collection, holder_id: str) -> bool:
    # A missing `expires_at` sorts before every date.
    is_expired = {"$lt": ["$expires_at", "$$NOW"]}
    takeover = {
        "holder_id": {"$cond": [is_expired, holder_id, "$holder_id"]},
        "expires_at": {"$cond": [is_expired, _EXPIRY, "$expires_at"]},
    }
    try:
        lock = await locks.upsert({"_id": LOCK_ID}, [{"$set": takeover}])
    except WriteConflictError:
        return False
    return bool(lock["holder_id"] == holder_id)


async def _renew_lease(locks: Collection, holder_id: str) -> None:
    while True:
        await asyncio.sleep(_RENEWAL_INTERVAL_SECONDS)
        if not await locks.update(
            {"_id": LOCK_ID, "holder_id": holder_id}, [{"$set": {"expires_at": _EXPIRY}}]
        ):
            raise TransientError(
                "The migration lock expired and another runner took it. Run the command again."
            )
