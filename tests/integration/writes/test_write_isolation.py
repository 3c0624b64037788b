"""Slow, failing or conflicting writes do not block other writes, and transactions have a bounded size."""

import asyncio
import itertools
from functools import partial

import pytest

from callup_chassis.errors import TransientError, WriteConflictError
from callup_chassis.retry import retry_call
from callup_comments.core import write_batcher
from callup_comments.core.write_batcher import GroupCommit
from callup_contracts import limits
from tests.support.factories import build_issue_path
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until

pytestmark = pytest.mark.usefixtures("no_scans")
KEY_HEADER = {"Idempotency-Key": "batch"}


async def create_issues(team, count, **fields):
    return await asyncio.gather(*(team.owner.create_issue(**fields) for _ in range(count)))


def build_batch(issues, **change):
    return "POST", "/v1/issues/batch", {"issue_ids": [issue["id"] for issue in issues], "change": change}


def has_issue(transaction, issue):
    return any(record.key == issue["id"] for record in transaction.records)


async def post_comment(replica, team, issue):
    async with asyncio.timeout(DEFAULT_TIMEOUT_SECONDS):
        response = await replica.send_request(
            team.owner, "POST", build_issue_path(issue, "/comments"), {"body": "A comment"}
        )
    assert response.status_code == 201


async def test_slow_transaction_does_not_block_another_workspace(team, other_team, replica, issue):
    other_issue = await other_team.owner.create_issue()
    replica.interleave_once(lambda: post_comment(replica, other_team, other_issue))

    assert (await replica.send_request(team.owner, *build_batch([issue], priority="low"))).status_code == 200
    assert len(await other_team.owner.list_all(build_issue_path(other_issue, "/comments"))) == 1


async def test_back_off_does_not_block_the_same_workspace(team, replica, issue, monkeypatch):
    other_issue = await team.owner.create_issue()

    def retry_after_other_write(operation, *, before_retry, **options):
        async def write_during_back_off():
            await post_comment(replica, team, other_issue)
            await before_retry()

        return retry_call(operation, before_retry=write_during_back_off, **options)

    monkeypatch.setattr(write_batcher, "retry_call", retry_after_other_write)
    replica.interleave_once(
        lambda: team.owner.post(build_issue_path(issue, "/comments"), {"body": "A conflict"})
    )

    await post_comment(replica, team, issue)

    assert len(await team.owner.list_all(build_issue_path(other_issue, "/comments"))) == 1


async def test_contended_issue_does_not_fail_the_rest_of_its_group(team, replica, monkeypatch):
    contended_issue, *other_issues = await create_issues(team, 8)
    monkeypatch.setattr(write_batcher, "retry_call", partial(retry_call, interval_seconds=0))
    monkeypatch.setattr(write_batcher, "_MAX_CONFLICTS", 40)

    async def inject_conflict(transaction):
        if has_issue(transaction, contended_issue):
            raise WriteConflictError("another replica wrote the issue")

    replica.outbox.before_commit = inject_conflict
    requests = (
        replica.send_request(team.owner, "POST", build_issue_path(issue, "/comments"), {"body": "A comment"})
        for issue in (contended_issue, *other_issues)
    )

    assert [response.status_code for response in await asyncio.gather(*requests)] == [503] + [201] * 7


async def test_only_writes_that_opt_in_share_a_transaction(team, other_team, replica):
    async def get_transaction_id(uow):
        return uow.transaction.id

    def submit_write(workspace, group):
        return replica.write_batcher.write(workspace.id, get_transaction_id, group=group)

    default_ids = await asyncio.gather(*(submit_write(team, None) for _ in range(100)))
    grouped_ids = await asyncio.gather(
        *(submit_write(workspace, GroupCommit()) for workspace in (team, team, other_team))
    )

    assert (len(set(default_ids)), len(set(grouped_ids))) == (100, 1)


async def test_write_that_fails_after_staging_stores_nothing_and_fails_alone(team, replica):
    async def submit_write(name):
        async def increment_counter(uow):
            await uow.counters.load([f"{team.id}:test"])
            count = uow.counters.increment(f"{team.id}:test")
            if name == "failing":
                raise ValueError(name)
            return count

        return await replica.write_batcher.write(team.id, increment_counter, group=GroupCommit())

    first, error, last = await asyncio.gather(
        *map(submit_write, ("first", "failing", "last")), return_exceptions=True
    )

    assert ({first, last}, type(error)) == ({1, 2}, ValueError)


async def test_pausing_a_blocked_workspace_times_out_and_releases_the_others(
    team, other_team, replica, issue
):
    other_issue = await other_team.owner.create_issue()

    async def pause_both_workspaces():
        async with (
            asyncio.timeout(DEFAULT_TIMEOUT_SECONDS),
            replica.write_batcher.pause_writes([team.id, other_team.id]),
        ):
            pass

    replica.interleave_once(pause_both_workspaces)

    await post_comment(replica, team, issue)
    await post_comment(replica, other_team, other_issue)
    await post_comment(replica, team, issue)


async def test_batch_succeeds_when_every_long_transaction_overlaps_a_comment(team, replica):
    issues = await create_issues(team, 70)

    async def comment_during_long_transaction(transaction):
        if has_issue(transaction, issues[40]) and len({record.key for record in transaction.records}) > 8:
            await team.owner.post(build_issue_path(issues[40], "/comments"), {"body": "A comment"})

    replica.outbox.before_commit = comment_during_long_transaction
    response = await replica.send_request(team.owner, *build_batch(issues, priority="low"))

    assert [item["issue_id"] for item in response.json()["items"]] == [issue["id"] for issue in issues]
    assert len(await team.owner.list_all("/v1/issues", priority="low")) == 70
    assert await team.owner.list_all(build_issue_path(issues[40], "/comments"))


async def test_interrupted_batch_resumes_with_its_idempotency_key(team, replica):
    issues = await create_issues(team, 70)
    request = build_batch(issues, priority="low")

    async def fail_after_first_commit(_transaction):
        if replica.outbox.committed:
            raise TransientError("the replica lost its connection to MongoDB")

    replica.outbox.before_commit = fail_after_first_commit
    assert (await replica.send_request(team.owner, *request, headers=KEY_HEADER)).status_code == 503
    await team.owner.patch(build_issue_path(issues[0]), {"priority": "high"})

    first, second = await asyncio.gather(
        *(team.owner.request(*request, headers=KEY_HEADER) for _ in range(2))
    )

    assert first == second
    assert len({item["change_id"] for item in first["items"] if item["change_id"]}) == 70
    assert (await team.owner.get(build_issue_path(issues[0])))["priority"] == "high"
    assert len(await team.owner.list_all("/v1/issues", priority="low")) == 69
    reused = await team.owner.expect_error(*build_batch(issues[40:], priority="urgent"), headers=KEY_HEADER)
    assert reused["code"] == "key_reused"


async def test_transaction_size_accounts_for_stored_descriptions(team, replica):
    issues = await create_issues(team, 8, description="x" * limits.MAX_TEXT_BYTES)

    assert (await replica.send_request(team.owner, *build_batch(issues, priority="low"))).status_code == 200

    sizes = [
        sum(len(record.value) for record in transaction.records) for transaction in replica.outbox.committed
    ]
    assert max(sizes) < limits.MIB < sum(sizes)


async def test_description_survives_a_comment_and_a_change_in_either_order(team):
    issue = await team.owner.create_issue(description="zebra")

    for title in ("First", "Second"):
        comment = team.owner.post(build_issue_path(issue, "/comments"), {"body": "A comment"})
        _, changed = await asyncio.gather(
            comment, team.owner.patch(build_issue_path(issue), {"title": title})
        )
        assert changed["description"] == "zebra"

    await wait_until(lambda: team.owner.list_all("/v1/issues", q="second zebra"))


async def test_issue_with_many_distinct_words_has_one_index_key_and_is_found_by_each(team, stack_operator):
    words = ["".join(letters) for letters in itertools.product("abcdefghijklmnop", repeat=3)]
    short_issue = await team.owner.create_issue("Short", description="aaa zebra")
    long_issues = await create_issues(team, 2, title="Größe 数据库")
    await team.owner.request(*build_batch(long_issues, description=" ".join(words)))

    async def search_keys(text):
        return [issue["key"] for issue in await team.owner.list_all("/v1/issues", q=text, limit=2)]

    assert len((await stack_operator.db.issues.find_one({"_id": long_issues[0]["id"]}))["terms"]) == 1
    for text in (*words[1::400], f"{words[-1]} {words[0]}", "GRÖ ppp", "数据", "库"):
        assert await search_keys(text) == ["CAL-3", "CAL-2"], text
    assert await search_keys("aaa") == ["CAL-3", "CAL-2", "CAL-1"]
    assert await search_keys("aaa zebra") == [short_issue["key"]]
    for text in ("aa", "aaaa", "ppp zebra", "*"):
        assert await search_keys(text) == [], text

    await team.owner.request(*build_batch(long_issues, description="zebra"))
    assert (await search_keys("ppp"), len(await search_keys("zebra"))) == ([], 3)
