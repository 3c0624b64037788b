"""The retention of execution logs and inbox items, which is stored as the lifetime of their TTL indexes."""

import math

from callup_chassis.settings import Settings
from callup_ops.databases import get_database, open_client

DEFAULT_LOG_DAYS = 90
SECONDS_PER_DAY = 24 * 3600
LOG_TTL_INDEXES = {"steps": "stored_at_1", "inbox": "created_at_1"}
"""The index name for each collection of the `comments` database."""


def resolve_log_days(settings: Settings) -> int:
    """`CALLUP_LOG_DAYS` if set, else the stored value, else the default. Blocks."""
    if settings.log_days is not None:
        return settings.log_days
    with open_client(settings) as client:
        database = get_database(client, settings, "comments")
        indexes = [
            database[name].index_information().get(index, {}) for name, index in LOG_TTL_INDEXES.items()
        ]
    lifetime_seconds: int = max(index.get("expireAfterSeconds", 0) for index in indexes)
    return math.ceil(lifetime_seconds / SECONDS_PER_DAY) or DEFAULT_LOG_DAYS
