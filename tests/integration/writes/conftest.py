"""A second replica of the API in the test's own process, whose commits a test can intercept."""

import json

import httpx2
import pytest

from callup_chassis.auth.keyring import open_keyring
from callup_chassis.outbox.relay import Outbox
from callup_comments.app import create_app
from callup_comments.wiring import build_dependencies
from tests.support.factories import runtime
from tests.support.scans import no_scans

__all__ = ["no_scans", "runtime"]


class InterceptedOutbox(Outbox):
    """Awaits `before_commit(transaction)` between a transaction's reads and its commit to MongoDB."""

    def __init__(self, service):
        super().__init__(service.mongo, service.kafka, "comments")
        self.before_commit = None
        self.committed = []

    async def commit(self, transaction):
        if self.before_commit:
            await self.before_commit(transaction)
        await super().commit(transaction)
        self.committed.append(transaction)


class Replica:
    def __init__(self, dependencies, outbox, http):
        self.db, self.write_batcher = dependencies.db, dependencies.write_batcher
        self.outbox, self._http = outbox, http

    async def send_request(self, client, method, path, body=None, *, headers=None, content=None):
        """Encodes `body` as `client` does, because an Idempotency-Key is bound to the request's bytes."""
        headers = {"Authorization": f"Bearer {client.token}"} | (headers or {})
        if body is not None:
            content, headers["Content-Type"] = json.dumps(body), "application/json"
        return await self._http.request(method, path, content=content, headers=headers)

    def interleave_once(self, action):
        """Run `action` once, between the reads and the commit of this replica's next transaction."""

        async def run_once(_transaction):
            self.outbox.before_commit = None
            await action()

        self.outbox.before_commit = run_once


@pytest.fixture(scope="session")
def replica_app():
    return create_app()


@pytest.fixture
async def replica(stack_operator, replica_app):
    service, outbox = stack_operator.service, InterceptedOutbox(stack_operator.service)
    keyring = await open_keyring(service.mongo, service.settings.secret_keys)
    dependencies = replica_app.state.dependencies = build_dependencies(service, outbox, keyring)
    async with httpx2.AsyncClient(
        transport=httpx2.ASGITransport(replica_app), base_url="http://replica"
    ) as http:
        yield Replica(dependencies, outbox, http)
    await dependencies.router.close()
    await dependencies.scheduler.close()
