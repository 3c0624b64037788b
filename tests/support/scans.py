"""Detects unindexed queries with MongoDB's profiler, which is set per database."""

from contextlib import contextmanager

import pytest

from tests.support.servers import connect_mongo, list_database_names

_ALLOWED_SCANS = [
    # A change stream scans the oplog from its resume token.
    {"command.pipeline.$changeStream": {"$exists": True}},
    {"originatingCommand.pipeline.$changeStream": {"$exists": True}},
    # GridFS checks whether its collections are empty.
    {"command.filter": {}, "command.limit": 1, "command.sort": {"$exists": False}},
    # `gateways` has only one document per partition.
    {"ns": {"$regex": r"\.gateways$"}},
]


@contextmanager
def record_collection_scans(stack, app=r"-(comments|router|scheduler|runtime-gateway)$"):
    """Yields a list that holds `(namespace, command)` for each scan once the block ends.

    It covers the databases of `stack`, and the clients whose `appName` matches the pattern `app`.
    """
    scans = []
    with connect_mongo(stack.settings) as mongo:
        databases = [mongo[name] for name in list_database_names(mongo, stack.settings)]
        assert len(databases) >= 3
        for database in databases:
            database.command("profile", 1, filter={"planSummary": "COLLSCAN"})
        yield scans
        query = {"appName": {"$regex": app}, "$nor": _ALLOWED_SCANS}
        for database in databases:
            database.command("profile", 0, filter="unset")
            scans += [(entry["ns"], entry["command"]) for entry in database.system.profile.find(query)]
            database.system.profile.drop()


@pytest.fixture(scope="module")
def no_scans(stack):
    with record_collection_scans(stack) as scans:
        yield
    assert not scans, f"These queries use no index: {dict(scans)}"
