"""A backup that is restored with an empty Kafka resumes the work that was pending."""

import gzip
import io
import stat
from contextlib import AsyncExitStack

import bson
import pytest

from callup_chassis.errors import ConfigurationError
from callup_comments.operator import open_operator
from callup_local import environment
from callup_local.data_directory import lock_data_directory
from callup_ops.restore import restore_backup
from tests.deploy.programs import run_callup
from tests.support.servers import connect_mongo, drop_topics_and_databases
from tests.support.stack import Stack, generate_prefix
from tests.support.team import create_team
from tests.support.waiting import wait_until


async def test_queued_work_runs_once_after_a_restore(servers, tmp_path):
    async with AsyncExitStack() as exit_stack:
        stack = Stack(
            exit_stack.enter_context(lock_data_directory(tmp_path / "stack")),
            servers,
            {},
            dedicated_servers=False,
        )
        exit_stack.push_async_callback(drop_topics_and_databases, stack.settings)
        await stack.run_bootstrap("setup")
        await exit_stack.enter_async_context(stack.run_processes())
        team = await exit_stack.enter_async_context(create_team(stack))
        owner, runtime, backup_path = team.owner, await team.add_runtime(), tmp_path / "callup.backup"
        await owner.create_agent("Ada", runtime)
        finished, queued, routed, unrouted = [await owner.create_issue() for _ in range(4)]
        upload = await owner.post(
            f"/v1/issues/{finished['id']}/attachments", data=b"x" * 600_000, name="a.txt"
        )
        await owner.post_comment(finished, "@Ada finish this", attachment_ids=[upload["id"]])
        await runtime.finish_run(await runtime.start_next_run(), output="Finished.")
        await runtime.disconnect()
        await runtime.wait_for_presence(online=False)
        # One comment is queued in the scheduler, one is in `commands` and one is in `triggers`.
        comments = [await owner.post_comment(queued, "@Ada go")]
        for name, issue in (("scheduler", routed), ("router", unrouted)):
            await stack.stop(name)
            comments.append(await owner.post(f"/v1/issues/{issue['id']}/comments", {"body": "@Ada go"}))
            if issue is routed:
                await wait_until(lambda: count_routed_triggers(stack, routed))
        await wait_until(lambda: are_outboxes_empty(stack))

        await run_callup("ops", "backup", backup_path, env=stack.env)
        for name in ("comments", "runtime-gateway"):
            await stack.stop(name)
        await drop_topics_and_databases(stack.settings)
        await wait_until(lambda: try_restore(stack, backup_path))
        await exit_stack.enter_async_context(stack.run_processes())
        listing = await run_callup("ops", "resume", "--yes", env=stack.env)
        await runtime.connect()
        for _ in comments:
            await runtime.finish_run(await runtime.start_next_run())
        await runtime.wait_for_pending_frames()

        assert "and 3 runs" in listing.stdout
        assert stat.S_IMODE(backup_path.stat().st_mode) == 0o600
        received_ids = [
            comment["id"] for task in runtime.get_frames("task")[1:] for comment in task["comments"]
        ]
        assert sorted(received_ids) == sorted(comment["id"] for comment in comments)
        assert [run["state"] for run in await owner.list_all("/v1/runs")] == ["completed"] * 4
        assert len(await owner.list_all(f"/v1/issues/{finished['id']}/comments")) == 2
        assert await owner.get(f"/v1/attachments/{upload['id']}") == b"x" * 600_000
        with backup_path.open("rb") as source, pytest.raises(ConfigurationError, match="Kafka without"):
            await restore_backup(stack.settings, source)


def count_routed_triggers(stack, issue):
    return sum(
        "trigger routed" in line and issue["id"] in line for line in stack.read_log("router").splitlines()
    )


def are_outboxes_empty(stack):
    with connect_mongo(stack.settings) as mongo:
        outboxes = (mongo[f"{stack.settings.prefix}_{name}"].outbox for name in ("comments", "router"))
        return not any(outbox.find_one({"unsent": True}) for outbox in outboxes)


async def try_restore(stack, backup_path):
    """Topic deletion is asynchronous, so a restore can fail until it completes."""
    result = await run_callup("ops", "restore", backup_path, env=stack.env, status=None)
    assert result.returncode == 0 or "Kafka without" in result.stderr, result.stderr
    return result.returncode == 0


@pytest.fixture
async def empty_settings(servers):
    variables = {"CALLUP_PREFIX": generate_prefix(), "CALLUP_SECRET_KEYS": "k" * 32, "CALLUP_PARTITIONS": "1"}
    settings = environment.parse_settings(servers.env | variables)
    yield settings
    await drop_topics_and_databases(settings)


def build_backup(*parts):
    return gzip.compress(b"".join(map(bson.encode, parts)))


HEADER, COLLECTION = {"callup_backup": 1}, {"database": "comments", "collection": "example", "indexes": []}
COMPLETE_BACKUP = build_backup(HEADER, COLLECTION, {"doc": {"_id": "a"}}, {"end": 1})


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b"", "not a Callup backup"),
        (b"hello", "not a Callup backup"),
        (gzip.compress(b"hello there"), "not a Callup backup"),
        (build_backup({"callup_backup": 99}), "has format 99"),
        (COMPLETE_BACKUP[:-6], "cut short"),
    ],
    ids=["empty", "text", "other gzip", "newer", "cut"],
)
async def test_invalid_or_truncated_backup_is_rejected(empty_settings, content, expected_error):
    with pytest.raises(ConfigurationError, match=expected_error):
        await restore_backup(empty_settings, io.BytesIO(content))


async def test_partial_restore_blocks_services_and_can_be_retried(empty_settings):
    with pytest.raises(ConfigurationError, match="cut short"):
        await restore_backup(
            empty_settings, io.BytesIO(build_backup(HEADER, COLLECTION, {"doc": {"_id": "a"}}))
        )
    with pytest.raises(ConfigurationError, match="restore has not finished"):
        async with open_operator(empty_settings):
            pass

    assert (await restore_backup(empty_settings, io.BytesIO(COMPLETE_BACKUP))).document_count == 1


async def test_restore_rejects_a_database_that_has_data(empty_settings):
    async with open_operator(empty_settings) as stack_operator:
        await stack_operator.create_workspace("Ours", "Olive")

        with pytest.raises(ConfigurationError, match="holds data"):
            await restore_backup(empty_settings, io.BytesIO(COMPLETE_BACKUP))

        assert await stack_operator.db.directory.find_one({"name": "Ours"})
