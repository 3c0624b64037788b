"""The secrets that the release stored as plaintext are encrypted, hidden and still delivered."""

from callup_chassis.service import Service
from callup_ops.migrations.m010_encrypt_agent_secrets import migrate
from tests.integration.migration import dataset

SECRETS = (
    dataset.ENVIRONMENT_SECRET,
    dataset.MCP_HEADER_SECRET,
    dataset.MCP_VARIABLE_SECRET,
    dataset.MCP_URL_PASSWORD,
    dataset.MCP_ARGUMENT_SECRET,
)


def find_secrets(value):
    text = str(value)
    return [secret for secret in SECRETS if secret in text]


def test_no_collection_holds_a_plaintext_secret(upgraded):
    for service_name in ("comments", "router", "scheduler", "operator"):
        database = upgraded.get_database(service_name)
        for name in database.list_collection_names():
            assert not find_secrets(list(database[name].find())), f"{service_name}.{name}"


async def test_responses_hold_no_secret(upgraded):
    owner, data = upgraded.team.owner, upgraded.data

    replayed = await owner.post("/v1/agents", data.edsger_request, headers={"Idempotency-Key": "edsger"})
    agents = [await client.get(f"/v1/agents/{data.edsger['id']}") for client in (owner, data.carol)]
    run = await owner.get(f"/v1/runs/{data.denied_run['id']}")

    assert find_secrets(data.edsger) and find_secrets(data.denied_run)
    assert replayed["id"] == data.edsger["id"]
    assert not find_secrets([replayed, agents, run])


async def test_tasks_have_the_secrets_after_a_repeated_migration(upgraded):
    owner, data = upgraded.team.owner, upgraded.data
    service = Service("operator", upgraded.stack.settings)
    await migrate(service)
    service.mongo.close()
    runtime, tasks = await upgraded.team.add_runtime(), []

    for agent in (data.ada, data.edsger):
        path = f"/v1/agents/{agent['id']}"
        servers = (await owner.get(path))["mcp_servers"]
        await owner.patch(path, {"runtime_id": runtime.id, "mcp_servers": servers, "cancel_runs": True})
        await owner.post_comment(await owner.create_issue(), f"@{agent['name']} go")
        tasks.append(await runtime.start_next_run())
        await runtime.finish_run(tasks[-1])
        await owner.patch(path, {"runtime_id": data.runtime.id, "cancel_runs": True})
        assert tasks[-1]["agent"]["mcp_servers"] == agent["mcp_servers"]

    assert find_secrets(tasks) == list(SECRETS)
