"""Installation, retention, the data format check, and settings that the servers reject."""

import asyncio

import pytest
from pymongo import MongoClient

from callup_local.data_directory import find_free_port
from tests.deploy.programs import run_callup
from tests.support.servers import drop_topics_and_databases
from tests.support.stack import generate_prefix

SECONDS_PER_DAY = 24 * 3600


@pytest.fixture(scope="module")
async def installation(stack):
    prefix = generate_prefix()
    env = stack.env | {"CALLUP_PREFIX": prefix, "CALLUP_PORT": str(find_free_port())}
    first = await run_callup("ops", "install", "--owner", "Olive", env=env)
    with MongoClient(stack.settings.mongo_url.get_secret_value()) as mongo:
        yield env, first, lambda name: mongo[f"{prefix}_{name}"]
    await drop_topics_and_databases(stack.settings.model_copy(update={"prefix": prefix}))


def get_ttl_seconds(database):
    return {
        name: index["expireAfterSeconds"]
        for name in database.list_collection_names()
        for index in database[name].list_indexes()
        if "expireAfterSeconds" in index
    }


async def test_install_creates_one_owner_and_no_token_and_applies_retention(installation):
    env, first, get_database = installation
    before = get_ttl_seconds(get_database("comments"))

    second = await run_callup("ops", "install", "--owner", "Other", env=env | {"CALLUP_LOG_DAYS": "7"})

    assert "Created Callup" in first.stdout
    assert "Created" not in second.stdout
    directory = get_database("comments").directory
    assert [member["name"] for member in directory.find({"kind": "member"})] == ["Olive"]
    assert not directory.find_one({"kind": "token"})
    assert "slot_1" in get_database("scheduler").runs.index_information()
    assert (before["steps"], before["answers"]) == (90 * SECONDS_PER_DAY, SECONDS_PER_DAY)
    assert get_ttl_seconds(get_database("comments")) == before | {
        "steps": 7 * SECONDS_PER_DAY,
        "inbox": 7 * SECONDS_PER_DAY,
    }


async def test_set_up_without_log_days_keeps_the_stored_retention(installation):
    env, _, get_database = installation
    await run_callup("ops", "setup", env=env | {"CALLUP_LOG_DAYS": "365"})

    await run_callup("ops", "setup", env=env | {"CALLUP_LOG_DAYS": ""})

    assert {"steps": 365 * SECONDS_PER_DAY, "inbox": 365 * SECONDS_PER_DAY}.items() <= get_ttl_seconds(
        get_database("comments")
    ).items()


def test_outboxes_expire_and_comments_never_do(stack):
    with MongoClient(stack.settings.mongo_url.get_secret_value()) as mongo:
        ttls_by_service = {
            name: get_ttl_seconds(mongo[f"{stack.settings.prefix}_{name}"])
            for name in ("comments", "router", "scheduler")
        }

    assert [ttls["outbox"] for ttls in ttls_by_service.values()] == [SECONDS_PER_DAY] * 3
    assert (
        ttls_by_service["comments"]
        .keys()
        .isdisjoint({"entries", "issues", "runs", "attachments", "directory"})
    )


async def test_misconfigured_service_exits_with_a_one_line_error(installation):
    env, _, get_database = installation
    url = env["CALLUP_MONGO_URL"]
    invalid_settings = {
        "CALLUP_PARTITIONS is 5": {"CALLUP_PARTITIONS": "5"},
        "refused the user name or password": {"CALLUP_MONGO_URL": url.replace("@", "hushhush@", 1)},
        "user name and password": {"CALLUP_KAFKA_PASSWORD": "hushhush"},
    }

    async def assert_start_fails(expected_text, change):
        result = await run_callup("serve", "router", env=env | change, status=2)
        [line] = (result.stdout + result.stderr).splitlines()
        assert expected_text in line
        assert "hushhush" not in line

    await asyncio.gather(*(assert_start_fails(*case) for case in invalid_settings.items()))
    get_database("operator").format.update_one({}, {"$set": {"version": 99}})
    await assert_start_fails("has format 99", {})
    assert "has format 99" in (await run_callup("ops", "install", env=env, status=None)).stderr
