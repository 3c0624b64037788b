"""The directory cache against real MongoDB, with writes committed in the middle of a load."""

import asyncio
from contextlib import aclosing

import pytest

from callup_chassis.auth.tokens import find_valid_token, generate_secret, hash_secret
from callup_chassis.clock import get_current_time
from callup_chassis.directory_cache import LOAD_BATCH_SIZE, DirectoryCache
from callup_chassis.outbox.transaction import Transaction
from callup_chassis.serialization import dump_document
from callup_contracts.directory import Token
from callup_contracts.ids import generate_id

TOKEN_COUNT = 3 * LOAD_BATCH_SIZE


class PausableCache(DirectoryCache):
    """Suspends the next load after its first record, until `resume` is set."""

    def __init__(self, mongo):
        super().__init__(mongo)
        self.paused, self.resume, self.load_count = asyncio.Event(), asyncio.Event(), 0
        self._iterate_snapshot = self.records.iterate_snapshot
        self.records.iterate_snapshot = self._iterate_with_pause

    async def _iterate_with_pause(self, query, batch_size):
        self.load_count += 1
        async with aclosing(self._iterate_snapshot(query, batch_size)) as docs:
            async for doc in docs:
                yield doc
                if not self.paused.is_set():
                    self.paused.set()
                    await self.resume.wait()


@pytest.fixture
def cache(stack_operator):
    return PausableCache(stack_operator.service.mongo)


@pytest.fixture
async def tokens(stack_operator, team):
    """Secrets by token id, for a directory that takes several batches to load."""
    secrets, transaction = (
        {generate_id(): generate_secret(team.id) for _ in range(TOKEN_COUNT)},
        Transaction(),
    )
    for token_id, secret in secrets.items():
        token = Token(
            id=token_id,
            workspace_id=team.id,
            created_at=get_current_time(),
            revision=1,
            digest=hash_secret(secret),
            purpose="member",
            holder_id=team.owner.id,
        )
        transaction.insert(stack_operator.db.directory, dump_document(token))
    await stack_operator.service.mongo.commit(transaction.writes)
    return secrets


async def test_revocations_during_a_cold_load_are_not_missed(cache, team, tokens):
    load = asyncio.create_task(cache.get_latest(team.id))
    await cache.paused.wait()
    token_ids = list(tokens)
    revoked_ids = {token_ids[0], token_ids[TOKEN_COUNT // 2], token_ids[-1]}
    for token_id in revoked_ids:
        await team.owner.delete(f"/v1/tokens/{token_id}")
    later_read = asyncio.create_task(cache.get_latest(team.id))
    cache.resume.set()

    before, after = await load, await later_read

    assert (before.revision, tokens.keys() - before.records.keys()) == (1, set())
    assert {key for key, secret in tokens.items() if not find_valid_token(after, secret)} == revoked_ids
    assert not revoked_ids & after.records.keys()


async def test_load_blocks_no_other_workspace_and_survives_caller_cancellation(cache, team, other_team):
    first, second = (asyncio.create_task(cache.get_latest(team.id)) for _ in range(2))
    await cache.paused.wait()
    first.cancel()

    assert (await cache.get_latest(other_team.id)).id == other_team.id
    assert not second.done()
    cache.resume.set()
    assert team.owner.id in (await second).members
    assert cache.load_count == 2


async def test_partly_loaded_change_is_not_visible(cache, team):
    cache.paused.set()
    before = await cache.get_latest(team.id)
    cache.paused.clear()
    bob = await team.add_member("Bob")
    load = asyncio.create_task(cache.get_latest(team.id))
    await cache.paused.wait()

    during = (await cache.get_at_min_revision([(team.id, before.revision)]))[team.id]

    assert (during.revision, len(during.records)) == (1, 3)
    cache.resume.set()
    assert bob.id in (await load).members
    assert bob.id not in before.members


async def test_unchanged_directory_is_not_reloaded(cache, team):
    cache.paused.set()
    assert await cache.get_latest(team.id) is await cache.get_latest(team.id)
    assert await cache.get_latest(team.owner.id) is None
    assert cache.load_count == 1
