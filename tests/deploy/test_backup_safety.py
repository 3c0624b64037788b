"""A backup is consistent however long it takes."""

import asyncio
import io
import os
import time

import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from callup_local import environment
from callup_ops.backup import write_backup
from callup_ops.backup_format import read_backup
from callup_ops.backup_loader import load_backup
from tests.support.servers import run_servers
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS

ACCOUNT_COUNT = 20
KEY = "a" * 32


class ConcurrentlyWrittenTarget(io.BytesIO):
    """Each write commits a transaction across two databases. The third also outlasts the snapshot history."""

    def __init__(self, client):
        super().__init__()
        self.client, self.write_count = client, 0

    def write(self, content):
        if self.tell() > 1000 and self.write_count < ACCOUNT_COUNT:
            with self.client.start_session() as session:
                session.with_transaction(self._move_account)
            self.write_count += 1
            if self.write_count == 3:
                self._wait_until_snapshot_expires()
        return super().write(content)

    def _move_account(self, session):
        account = self.client.source_comments.accounts.find_one_and_delete(
            {}, sort={"_id": 1}, session=session
        )
        self.client.source_scheduler.moved.insert_one(account, session=session)
        self.client.source_router.totals.update_one({}, {"$inc": {"moved": 1}}, session=session)

    def _wait_until_snapshot_expires(self):
        deadline = time.monotonic() + DEFAULT_TIMEOUT_SECONDS
        with (
            self.client.start_session(snapshot=True) as session,
            pytest.raises(OperationFailure, match="239"),
        ):
            while time.monotonic() < deadline:
                self.client.source_router.totals.find_one(session=session)
                self.client.other.clock.insert_one({})
                time.sleep(0.2)


async def test_backup_that_outlasts_the_snapshot_history_is_consistent(servers, tmp_path):
    """On a dedicated MongoDB, which keeps snapshots for 5 seconds."""
    kafka_variables = {name: value for name, value in servers.env.items() if "KAFKA" in name}
    async with run_servers(tmp_path, kafka_variables) as dedicated_servers:
        settings = environment.parse_settings(
            dedicated_servers.env | {"CALLUP_SECRET_KEYS": KEY, "CALLUP_PREFIX": "source"}
        )
        with MongoClient(settings.mongo_url.get_secret_value(), w="majority") as client:
            accounts = [{"_id": index, "padding": os.urandom(100_000)} for index in range(ACCOUNT_COUNT)]
            client.source_comments.accounts.insert_many(accounts)
            client.source_router.totals.insert_one({"moved": 0})
            target = ConcurrentlyWrittenTarget(client)

            await asyncio.to_thread(write_backup, settings, target)
            _, records = read_backup(io.BytesIO(target.getvalue()))
            load_backup(settings.model_copy(update={"prefix": "copy"}), records)

            moved = list(client.copy_scheduler.moved.find(sort={"_id": 1}))
            remaining = list(client.copy_comments.accounts.find(sort={"_id": 1}))
            assert 3 <= len(moved) == client.copy_router.totals.find_one()["moved"]
            assert moved + remaining == accounts
