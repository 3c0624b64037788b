"""Encrypt agents' variables and MCP servers, and mask the copies of their credentials in runs.

An approval request quotes an MCP server's `url` or `args`, and so does the message of a run that was denied.
"""

import orjson

from callup_chassis.auth.agent_secrets import encrypt_secrets, get_unencrypted_settings
from callup_chassis.auth.keyring import open_keyring
from callup_chassis.mongo.client import Collection
from callup_chassis.mongo.queries import Document
from callup_chassis.service import Service
from callup_comments.agents.secret_recovery import iterate_agents, store_secret_fields
from callup_contracts.masking import Mask, find_agent_secrets
from callup_contracts.mcp_credentials import find_inline_credentials

_RUN_BATCH_SIZE = 200
_OUTBOX_BATCH_SIZE = 20


async def migrate(service: Service) -> None:
    keyring = await open_keyring(service.mongo, service.settings.secret_keys)
    records = service.directories.records
    masks = {
        agent.id: Mask(find_agent_secrets({}, agent.mcp_servers))
        async for agent in iterate_agents(records)
        if agent.encrypted_secrets is None
        and any(any(find_inline_credentials(server)) for server in agent.mcp_servers)
    }
    if masks:
        for service_name in ("comments", "scheduler"):
            await _mask_runs(service.mongo.get_collection(service_name, "runs").without_timeout(), masks)
        await _mask_outbox(service.mongo.get_collection("scheduler", "outbox"), masks)
    # Last, because a resumed migration builds `masks` from the agents that are still unencrypted.
    async for agent in iterate_agents(records):
        if agent.encrypted_secrets is None and (agent.environment or agent.mcp_servers):
            await store_secret_fields(
                records, encrypt_secrets(keyring, agent, get_unencrypted_settings(agent))
            )


async def _mask_runs(runs: Collection, masks: dict[str, Mask]) -> None:
    query: Document = {"agent_id": {"$in": list(masks)}, "_id": {"$gt": ""}}
    fields = {"agent_id": 1, "approvals": 1, "message": 1}
    while batch := await runs.find(query, fields, sort={"_id": 1}, limit=_RUN_BATCH_SIZE):
        for run in batch:
            if changes := _build_masked_fields(run, masks):
                await runs.update({"_id": run["_id"]}, {"$set": changes})
        query["_id"] = {"$gt": batch[-1]["_id"]}


async def _mask_outbox(outbox: Collection, masks: dict[str, Mask]) -> None:
    query: Document = {"_id": {"$gt": ""}}
    while rows := await outbox.find(query, {"records": 1}, sort={"_id": 1}, limit=_OUTBOX_BATCH_SIZE):
        for row in rows:
            for index, (topic, _, value) in enumerate(row["records"]):
                result = orjson.loads(value) if topic == "results" else {}
                if (run := result.get("run")) and (changes := _build_masked_fields(run, masks)):
                    masked_value = orjson.dumps(result | {"run": run | changes})
                    await outbox.update({"_id": row["_id"]}, {"$set": {f"records.{index}.2": masked_value}})
        query["_id"] = {"$gt": rows[-1]["_id"]}


def _build_masked_fields(run: Document, masks: dict[str, Mask]) -> Document:
    """Return the fields of `run` that masking changes."""
    mask = masks.get(run["agent_id"])
    if mask is None:
        return {}
    fields: Document = {}
    if run.get("message"):
        fields["message"] = mask(run["message"])
    if run.get("approvals"):
        fields["approvals"] = [
            approval | {"detail": mask(approval["detail"])} for approval in run["approvals"]
        ]
    return {name: value for name, value in fields.items() if value != run[name]}
