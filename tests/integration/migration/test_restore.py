"""Restoring the release's backup: the pause, event sequences, retention and keys."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiokafka import AIOKafkaConsumer

from callup_chassis.auth.agent_secrets import decrypt_secrets
from callup_chassis.auth.keyring import derive_key_id, open_keyring
from callup_chassis.serialization import parse_document
from callup_cli.errors import NotFoundError, UnavailableError
from callup_comments.operator import open_operator
from callup_contracts.directory import Agent
from callup_local.credentials import build_kafka_arguments
from callup_local.data_directory import lock_data_directory
from tests.integration.migration.dataset import ATTACHMENT_CONTENT, ENVIRONMENT_SECRET, PASSWORD
from tests.support.api import Client
from tests.support.cli import invoke_cli
from tests.support.servers import drop_topics_and_databases
from tests.support.stack import Stack
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS

SECONDS_PER_DAY = 24 * 3600


@asynccontextmanager
async def open_empty_stack(directory, servers):
    """Not set up and not started. It has a new prefix and key."""
    with lock_data_directory(directory) as stack_directory:
        stack = Stack(stack_directory, servers, {}, dedicated_servers=False)
        try:
            yield stack
        finally:
            await drop_topics_and_databases(stack.settings)


async def run_ops(stack, *arguments, code=0):
    return await asyncio.to_thread(invoke_cli, "ops", *arguments, env=stack.env, code=code)


async def run_ops_json(stack, *arguments, code=0):
    return json.loads((await run_ops(stack, *arguments, "-o", "json", code=code)).stdout)


def get_comments_database(upgraded, stack):
    return upgraded.mongo[f"{stack.settings.prefix}_comments"]


async def read_sequences(stack, topic, subject, is_last_event):
    """The subject's distinct sequence numbers, up to the first event that `is_last_event` accepts."""
    name, sequences = f"{stack.settings.prefix}.{topic}.v1", set()
    consumer = AIOKafkaConsumer(name, auto_offset_reset="earliest", **build_kafka_arguments(stack.settings))
    async with asyncio.timeout(DEFAULT_TIMEOUT_SECONDS), consumer:
        async for record in consumer:
            if (event := json.loads(record.value))["subject"] == subject:
                sequences.add(int(event["sequence"]))
                if is_last_event(event):
                    break
    return sorted(sequences)


@pytest.fixture(scope="module")
async def restored(upgraded, servers, tmp_path_factory):
    """The services, running on the restored backup. The tests that use it run in order."""
    async with open_empty_stack(tmp_path_factory.mktemp("restored"), servers) as stack:
        await run_ops(stack, "restore", upgraded.backup_path)
        async with stack.run_processes():
            yield stack


@pytest.fixture
def connect(upgraded, restored):
    return lambda token: Client(upgraded.team.http, restored.url, token)


async def test_restore_pauses_every_kind_of_credential(upgraded, restored, connect):
    data, anonymous = upgraded.data, connect(None)
    browser = {"X-Callup-CSRF": "1"}
    cookie = {"Cookie": f"{data.session_cookie_name}={data.session_secret}"}
    gateway_url = f"{restored.settings.gateway_url}/v1/connect"

    problems = [
        await connect(data.token["token"]).expect_error("GET", "/v1/me"),
        await connect(data.runtime.token).expect_error("GET", "/v1/runtimes/self"),
        await anonymous.expect_error("GET", "/v1/me", headers=cookie),
        await anonymous.expect_error(
            "POST", "/v1/sessions", {"name": "Bob", "password": PASSWORD}, headers=browser
        ),
        await anonymous.expect_error(
            "POST", "/v1/sessions/link", {"code": data.sign_in_link["code"]}, headers=browser
        ),
        await anonymous.expect_error("POST", "/v1/members", {"code": data.invitation["code"], "name": "Dan"}),
    ]
    with pytest.raises(aiohttp.WSServerHandshakeError, match="503"):
        await upgraded.team.http.ws_connect(
            gateway_url, headers={"Authorization": f"Bearer {data.runtime.token}"}
        )
    cli_variables = {"CALLUP_URL": restored.url, "CALLUP_TOKEN": data.token["token"]}
    cli_result = await asyncio.to_thread(
        invoke_cli, "issue", "list", env=cli_variables, code=UnavailableError.exit_code
    )

    assert [(problem["status"], problem["code"]) for problem in problems] == [(503, "restore_paused")] * 6
    assert "callup ops resume" in cli_result.stderr
    assert (await connect(data.revoked_token["token"]).expect_error("GET", "/v1/me"))["status"] == 401


async def test_credential_created_after_the_restore_works_during_the_pause(restored, connect):
    created = await run_ops_json(restored, "service-token", "create", "audit")

    assert await connect(created["token"]).list_all("/v1/issues")


async def test_resume_lists_first_and_omits_what_was_revoked_or_cancelled(upgraded, restored, connect):
    data, owner = upgraded.data, connect(upgraded.team.owner.token)

    listing = await run_ops_json(restored, "resume", code=2)
    kinds = {credential["id"]: credential["kind"] for credential in listing["credentials"]}
    assert {
        data.token["id"]: "token",
        data.session["id"]: "session",
        data.invitation["id"]: "invitation",
        data.runtime.id: "runtime",
        data.bob.id: "password",
    }.items() <= kinds.items()
    assert data.revoked_token["id"] not in kinds
    assert "service token" not in kinds.values()
    assert [(run["id"], run["issue"]) for run in listing["runs"]] == [
        (data.waiting_run["id"], data.waiting_issue["key"])
    ]
    assert (await owner.expect_error("GET", "/v1/me"))["code"] == "restore_paused"

    await run_ops(restored, "revoke", data.invitation["id"], "no-such-id", code=NotFoundError.exit_code)
    await run_ops(restored, "revoke", "--member", upgraded.team.owner.id, code=2)
    await run_ops(restored, "revoke", data.token["id"], data.session["id"], data.bob.id, data.runtime.id)
    await run_ops(restored, "revoke", "--member", data.carol.id)
    await run_ops(restored, "cancel", "--all")
    output = (await run_ops(restored, "resume", "--yes")).stdout

    assert data.invitation["id"] in output
    assert data.token["id"] not in output
    for token in (data.token["token"], data.carol.token, data.runtime.token):
        assert (await connect(token).expect_error("GET", "/v1/me"))["status"] == 401
    bob = connect(data.bob.token)
    assert (await bob.get("/v1/me/password"), await bob.list_all("/v1/sessions")) == ({"set": False}, [])
    await owner.wait_for_run(data.waiting_run["id"], state="cancelled")
    assert await owner.get(f"/v1/attachments/{data.attachment['id']}") == ATTACHMENT_CONTENT
    assert "Nothing is paused" in (await run_ops(restored, "resume")).stdout


async def test_sequences_jump_once_on_every_topic(upgraded, restored, connect):
    """`data.issue` had no run at the backup, so it had no counter for the `runs` topic."""
    await run_ops(restored, "resume", "--yes")
    data, owner = upgraded.data, connect(upgraded.team.owner.token)

    comment = await owner.post_comment(data.issue, "@Grace after the restore")
    agent = await owner.create_agent("Created after the restore")
    issues, runs, directory = await asyncio.gather(
        read_sequences(
            restored, "issues", data.issue["id"], lambda event: event["data"]["id"] == comment["id"]
        ),
        read_sequences(restored, "runs", data.issue["id"], lambda _event: True),
        read_sequences(
            restored, "directory", upgraded.team.id, lambda event: event["data"]["id"] == agent["id"]
        ),
    )

    first_new = runs[0]
    assert 10**9 < first_new < 10**12
    for sequences in (issues, directory):
        old_count = sequences.index(first_new)
        assert old_count > 0
        assert sequences == [*range(1, old_count + 1), *range(first_new, sequences[-1] + 1)]


async def test_second_restore_of_one_backup_continues_above_the_first(upgraded, restored, servers, tmp_path):
    query = {"_id": upgraded.data.issue["id"]}
    async with open_empty_stack(tmp_path, servers) as second:
        second.env["CALLUP_LOG_DAYS"] = "400"
        await run_ops(second, "restore", upgraded.backup_path)

        first_database, second_database = (
            get_comments_database(upgraded, stack) for stack in (restored, second)
        )
        assert (
            second_database.issues.find_one(query)["events"] > first_database.issues.find_one(query)["events"]
        )
        assert get_log_days(second_database) == 400


def get_log_days(database):
    return database.steps.index_information()["stored_at_1"]["expireAfterSeconds"] / SECONDS_PER_DAY


def test_upgrade_and_restore_keep_the_stored_retention(upgraded, restored):
    assert [get_log_days(get_comments_database(upgraded, item)) for item in (upgraded.stack, restored)] == [
        365
    ] * 2


async def test_backup_names_its_key_and_restore_takes_it_or_names_the_lost_secrets(
    upgraded, servers, tmp_path
):
    backup_path, wrong_key_path = tmp_path / "backup", tmp_path / "wrong-key"
    wrong_key_path.write_text("w" * 32)
    key_id = derive_key_id(upgraded.stack.settings.secret_keys[0])
    stack_file = upgraded.stack.data_directory.path / "stack.json"

    assert key_id in (await run_ops(upgraded.stack, "backup", backup_path)).stdout
    async with open_empty_stack(tmp_path / "with-key", servers) as stack:
        assert (
            key_id
            in (await run_ops(stack, "restore", backup_path, "--key-file", wrong_key_path, code=2)).stderr
        )
        result = await run_ops_json(stack, "restore", backup_path, "--key-file", stack_file)
        assert result["missing_secrets"] == []
        assert (await read_agent_secrets(stack, upgraded.data.ada)).environment[
            "DEPLOY_TOKEN"
        ] == ENVIRONMENT_SECRET

        stack.env["CALLUP_SECRET_KEYS"] = "n" * 32
        assert "discard-secrets" in (await run_ops(stack, "install", code=2)).stderr
        assert "environment.DEPLOY_TOKEN" in (await run_ops(stack, "discard-secrets", "--yes")).stdout
        await run_ops(stack, "install")

    async with open_empty_stack(tmp_path / "without-key", servers) as stack:
        output = (await run_ops(stack, "restore", backup_path)).stdout
        assert all(text in output for text in (key_id, "Ada", "environment.DEPLOY_TOKEN"))
        assert get_comments_database(upgraded, stack).issues.find_one({"_id": upgraded.data.issue["id"]})


async def read_agent_secrets(stack, agent):
    async with open_operator(stack.settings) as stack_operator:
        keyring = await open_keyring(stack_operator.service.mongo, stack.settings.secret_keys)
        return decrypt_secrets(
            keyring, parse_document(Agent, await stack_operator.db.directory.find_one({"_id": agent["id"]}))
        )
