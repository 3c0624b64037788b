"""Callup's databases, through a blocking client with no socket timeout."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pymongo import MongoClient
from pymongo.database import Database
from pymongo.errors import PyMongoError

from callup_chassis.errors import ConfigurationError, TransientError
from callup_chassis.mongo import data_format
from callup_chassis.mongo.client import build_client_options
from callup_chassis.mongo.errors import ChangeStreamHistoryLostError, classify_error
from callup_chassis.settings import Settings

SERVICE_NAMES = ("comments", "router", "scheduler", "runtime-gateway")
DATABASE_NAMES = (*SERVICE_NAMES, data_format.DATABASE)

type Client = MongoClient[Any]


def get_database(client: Client, settings: Settings, name: str) -> Database[Any]:
    return client[f"{settings.prefix}_{name}"]


@contextmanager
def open_client(settings: Settings) -> Iterator[Client]:
    """Reads are at majority level. A driver error becomes `TransientError` or `ConfigurationError`."""
    url = settings.mongo_url.get_secret_value()
    try:
        with MongoClient[Any](url, readConcernLevel="majority", **build_client_options(settings)) as client:
            yield client
    except PyMongoError as error:
        classified = classify_error(error)
        if isinstance(classified, ChangeStreamHistoryLostError):
            raise ConfigurationError(
                "MongoDB's oplog no longer covers the start of the backup. Enlarge it with "
                "`replSetResizeOplog`, or back up while fewer writes arrive."
            ) from None
        raise TransientError(str(classified)) from None
