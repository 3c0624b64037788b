"""The limit on failed logins. The counts are in MongoDB, so it holds across replicas and restarts."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

from callup_chassis.clock import get_current_time
from callup_chassis.http.problems import ProblemError
from callup_comments.auth import repository
from callup_comments.core.database import Database
from callup_contracts.directory import normalize_name
from callup_contracts.ids import derive_id

MAX_ATTEMPTS_PER_NAME = 10
MAX_ATTEMPTS_PER_ADDRESS = 100
_WINDOW_DURATION = timedelta(minutes=15)


@asynccontextmanager
async def throttle_login_attempt(db: Database, name: str, client_address: str) -> AsyncIterator[None]:
    """Wrap a password check. The attempt counts as failed unless the block ends without an exception.

    It is counted before the check, so that concurrent attempts cannot exceed the limit.
    """
    # Users sometimes type their password into the name field, so only a hash of `name` is stored.
    limits_by_window_id = {
        derive_id("address", client_address): MAX_ATTEMPTS_PER_ADDRESS,
        derive_id("name", normalize_name(name)): MAX_ATTEMPTS_PER_NAME,
    }
    for window_id, limit in limits_by_window_id.items():
        window = await repository.increment_login_attempts(db, window_id, _WINDOW_DURATION)
        if window.tries > limit:
            raise _build_throttled_error(window.until)
    yield
    await repository.decrement_login_attempts(db, limits_by_window_id)


def _build_throttled_error(retry_at: datetime) -> ProblemError:
    minutes = math.ceil((retry_at - get_current_time()).total_seconds() / 60)
    detail = f"Too many failed attempts. Try again in {minutes} min, or use a sign-in link."
    return ProblemError(429, "too_many_guesses", detail)
