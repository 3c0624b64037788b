"""The version of the stored data's format, which the migration runner records and every process checks."""

from pydantic import BaseModel

from callup_chassis.errors import ConfigurationError
from callup_chassis.mongo.client import Mongo

FORMAT_VERSION = 2
"""Incremented by a release whose data the previous release could misread."""
DATABASE, COLLECTION = "operator", "format"
FORMAT_DOCUMENT_FILTER = {"_id": "format"}


class FormatState(BaseModel):
    """The stored format document. The defaults describe databases that were never set up."""

    version: int = FORMAT_VERSION
    completed_migrations: list[str] = []
    migrating: bool = False
    restoring: bool = False


async def load_format_state(mongo: Mongo) -> FormatState:
    """Raises Misconfigured for data that no migration can make readable."""
    state = FormatState.model_validate(
        await mongo.get_collection(DATABASE, COLLECTION).find_one(dict(FORMAT_DOCUMENT_FILTER)) or {}
    )
    if state.restoring:
        raise ConfigurationError(
            "A restore has not finished. Wait for it, or run `callup ops restore` again."
        )
    reject_newer_format("The stored data", state.version)
    return state


async def check_format(mongo: Mongo) -> None:
    state = await load_format_state(mongo)
    if state.migrating:
        raise ConfigurationError(
            "A migration has not finished. Wait for it, or run `callup ops install` again."
        )
    if state.version < FORMAT_VERSION:
        raise ConfigurationError(
            f"The stored data has format {state.version}, and this Callup needs format {FORMAT_VERSION}. "
            "Stop all replicas, then run `callup ops install` (for a local stack, `callup start`)."
        )


def reject_newer_format(subject: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ConfigurationError(
            f"{subject} has format {version}, and this Callup reads up to {FORMAT_VERSION}: upgrade it."
        )
