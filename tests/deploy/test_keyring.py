"""The data key survives every documented key rotation, and its loss costs only the secret values."""

import asyncio
from itertools import pairwise

import pytest
from pydantic import SecretStr

from callup_chassis.auth import keyring as storage
from callup_chassis.auth.agent_secrets import AgentSecrets, decrypt_secrets, encrypt_secrets
from callup_chassis.auth.keyring import MissingKeyError, derive_key_id, list_required_key_ids, open_keyring
from callup_chassis.clock import get_current_time
from callup_chassis.serialization import dump_document
from callup_chassis.service import Service
from callup_comments.agents.secret_recovery import discard_unreadable_secrets, iterate_agents
from callup_contracts.directory import Agent, McpServer
from callup_local import environment
from tests.support.servers import drop_topics_and_databases
from tests.support.stack import generate_prefix

OLD_KEY, NEW_KEY = SecretStr("o" * 32), SecretStr("n" * 32)


@pytest.fixture
async def service(servers):
    """Configured with only `NEW_KEY`, on empty databases."""
    variables = {"CALLUP_PREFIX": generate_prefix(), "CALLUP_SECRET_KEYS": NEW_KEY.get_secret_value()}
    service = Service("operator", environment.parse_settings(servers.env | variables))
    yield service
    service.mongo.close()
    await drop_topics_and_databases(service.settings)


async def get_required_key_ids(service):
    collection = service.mongo.get_collection(storage.DATABASE, storage.COLLECTION)
    return list_required_key_ids(await collection.find_one({"_id": storage.DOCUMENT_ID}))


async def test_rolling_rotation_and_rollback_keep_the_data_key(service):
    keyrings = await asyncio.gather(*(open_keyring(service.mongo, [OLD_KEY], prune=True) for _ in range(4)))
    ciphertext = keyrings[0].encrypt(b"secret", context="test")
    steps = [[OLD_KEY], [OLD_KEY, NEW_KEY], [NEW_KEY, OLD_KEY], [NEW_KEY]]

    for sequence in (steps, steps[::-1], steps):
        for previous_keys, keys in pairwise(sequence):
            # Replicas with the previous setting can restart until the step is complete.
            starts = (
                open_keyring(service.mongo, replica_keys, prune=True)
                for replica_keys in [previous_keys, keys] * 2
            )
            keyrings += await asyncio.gather(*starts)
            keyrings.append(await open_keyring(service.mongo, keys, prune=True))

    assert {keyring.decrypt(ciphertext, context="test") for keyring in keyrings} == {b"secret"}
    assert await get_required_key_ids(service) == [derive_key_id(NEW_KEY)]


async def test_unknown_key_is_refused_until_the_previous_key_is_given(service):
    ciphertext = (await open_keyring(service.mongo, [OLD_KEY])).encrypt(b"secret", context="test")

    with pytest.raises(MissingKeyError, match=derive_key_id(OLD_KEY)):
        await open_keyring(service.mongo, [NEW_KEY], prune=True)
    await open_keyring(service.mongo, [NEW_KEY], extra_keys=[OLD_KEY])
    # An operator command with outdated settings must not remove the copy for `NEW_KEY`.
    await open_keyring(service.mongo, [OLD_KEY])

    assert (await open_keyring(service.mongo, [NEW_KEY])).decrypt(ciphertext, context="test") == b"secret"


async def test_lost_key_discards_only_the_values(service):
    records = service.directories.records
    server = McpServer(name="docs", url="https://docs.example/mcp", headers={"Key": "a"})
    agent = Agent(id="ada", workspace_id="team", created_at=get_current_time(), name="Ada", owner_id="olive")
    secrets = AgentSecrets(environment={"TOKEN": "b"}, mcp_servers=[server])
    document = dump_document(encrypt_secrets(await open_keyring(service.mongo, [OLD_KEY]), agent, secrets))
    await records.upsert({"_id": document.pop("_id")}, {"$set": document})

    [missing] = await discard_unreadable_secrets(service)

    assert (missing.agent_name, missing.names) == (
        "Ada",
        ["environment.TOKEN", "mcp_servers.docs.headers.Key"],
    )
    assert await discard_unreadable_secrets(service) == [missing]
    [stored] = [agent async for agent in iterate_agents(records)]
    assert (
        decrypt_secrets(await open_keyring(service.mongo, [NEW_KEY]), stored).mcp_servers[0].url == server.url
    )
