"""Rewrites the secrets of all agents. No comments or gateway replica may be running: caches are bypassed."""

from collections.abc import AsyncIterator

from callup_chassis.auth.agent_secrets import decrypt_secrets, encrypt_secrets, get_unencrypted_settings
from callup_chassis.auth.keyring import DecryptionError, open_or_replace_keyring
from callup_chassis.mongo.client import Collection
from callup_chassis.serialization import parse_document
from callup_chassis.service import Service
from callup_contracts.base import FrozenModel
from callup_contracts.directory import Agent

_BATCH_SIZE = 100


class MissingSecrets(FrozenModel):
    workspace_id: str
    agent_id: str
    agent_name: str
    owner_name: str
    names: list[str]
    """The values to enter again, such as `environment.DEPLOY_TOKEN`."""


async def discard_unreadable_secrets(service: Service) -> list[MissingSecrets]:
    """Drop the values that `CALLUP_SECRET_KEYS` cannot decrypt, and list all missing ones. Idempotent."""
    keyring = await open_or_replace_keyring(service.mongo, service.settings.secret_keys)
    records, results = service.directories.records, []
    async for agent in iterate_agents(records):
        try:
            secrets = decrypt_secrets(keyring, agent)
        except DecryptionError:
            secrets = get_unencrypted_settings(agent)
            await store_secret_fields(records, encrypt_secrets(keyring, agent, secrets))
        if names := secrets.list_missing_names():
            owner = await records.find_one({"_id": agent.owner_id}, {"name": 1})
            results.append(
                MissingSecrets(
                    workspace_id=agent.workspace_id,
                    agent_id=agent.id,
                    agent_name=agent.name,
                    owner_name=owner["name"] if owner else "",
                    names=names,
                )
            )
    return results


async def iterate_agents(records: Collection) -> AsyncIterator[Agent]:
    """Yield the agents of all workspaces, archived ones included."""
    last_id = ""
    while docs := await records.find(
        {"_id": {"$gt": last_id}, "kind": "agent"}, sort={"_id": 1}, limit=_BATCH_SIZE
    ):
        last_id = docs[-1]["_id"]
        for doc in docs:
            yield parse_document(Agent, doc)


async def store_secret_fields(records: Collection, agent: Agent) -> None:
    fields = agent.model_dump(include={"environment", "mcp_servers", "encrypted_secrets"})
    await records.update({"_id": agent.id}, {"$set": fields})
