"""Discovers the modules in `migrations/`, and runs those that are pending."""

import importlib
import pkgutil
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from callup_chassis.mongo import data_format
from callup_chassis.observability.logs import log
from callup_chassis.service import Service
from callup_ops import migrations
from callup_ops.migration_lock import run_with_lock
from callup_ops.replicas import require_stopped_services

_STOP_REASON = (
    f"The stored data needs a migration to format {data_format.FORMAT_VERSION}, "
    "which running replicas would misread."
)
_MODULE_NAME = re.compile(r"m\d{3}_\w+")


@dataclass(frozen=True, kw_only=True)
class Migration:
    name: str
    migrate: Callable[[Service], Awaitable[None]]


def discover_migrations() -> list[Migration]:
    names = sorted(module.name for module in pkgutil.iter_modules(migrations.__path__))
    return [
        Migration(name=name, migrate=importlib.import_module(f"{migrations.__name__}.{name}").migrate)
        for name in names
        if _MODULE_NAME.fullmatch(name)
    ]


async def run_migrations(service: Service, known_migrations: Sequence[Migration] | None = None) -> list[str]:
    """Bring the stored data to `FORMAT_VERSION`. Returns the names of the migrations that this call ran."""
    known_migrations = discover_migrations() if known_migrations is None else known_migrations
    states = service.mongo.get_collection(data_format.DATABASE, data_format.COLLECTION)

    async def run_pending() -> list[str]:
        state = await data_format.load_format_state(service.mongo)
        pending = [
            migration for migration in known_migrations if migration.name not in state.completed_migrations
        ]
        if pending or state.migrating or state.version < data_format.FORMAT_VERSION:
            await require_stopped_services(service.settings, _STOP_REASON)
            # The new version keeps older replicas from starting, and `migrating` keeps current ones.
            await states.upsert(
                dict(data_format.FORMAT_DOCUMENT_FILTER),
                {"$set": {"version": data_format.FORMAT_VERSION, "migrating": True}},
            )
            # A replica may have started between the first check and that write.
            await require_stopped_services(service.settings, _STOP_REASON)
        for migration in pending:
            log.info("running migration", name=migration.name)
            await migration.migrate(service)
            await states.update(
                dict(data_format.FORMAT_DOCUMENT_FILTER),
                {"$addToSet": {"completed_migrations": migration.name}},
            )
        await states.upsert(
            dict(data_format.FORMAT_DOCUMENT_FILTER),
            {"$set": {"version": data_format.FORMAT_VERSION, "migrating": False}},
        )
        return [migration.name for migration in pending]

    return await run_with_lock(service.mongo, run_pending)
