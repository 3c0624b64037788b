"""Uploading, downloading and deleting attachments."""

import random

import pytest

from callup_contracts import limits
from tests.support.factories import build_issue_path
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("no_scans")


async def upload_file(client, issue, data=b"text", name="a.txt", **options):
    return await client.post(build_issue_path(issue, "/attachments"), data=data, name=name, **options)


async def test_attachment_reaches_the_run_unchanged_with_a_sanitized_name(team, runtime, ada, issue):
    data = random.Random(1).randbytes(700_000)
    attachment = await upload_file(team.owner, issue, data, "../C:\\logs\\re\u0301sume\u0301\x1b\u202e.bin")

    await team.owner.post_comment(issue, "@Ada read it", attachment_ids=[attachment["id"]])

    task = await (await runtime.connect()).start_next_run()
    assert (task["comments"][0]["attachments"], attachment["name"], attachment["size"]) == (
        [attachment],
        "résumé.bin",
        len(data),
    )
    assert await team.create_run_client(task).get(f"/v1/attachments/{attachment['id']}") == data


@pytest.mark.parametrize("content_type", ["text/html", "image/svg+xml"])
async def test_attachment_is_always_served_as_a_download(team, issue, content_type):
    attachment = await upload_file(
        team.owner, issue, b"<script>1</script>", 'a".html', headers={"Content-Type": content_type}
    )

    headers = {"Authorization": f"Bearer {team.owner.token}"}
    async with team.http.get(f"{team.url}/v1/attachments/{attachment['id']}", headers=headers) as response:
        assert response.content_type == "application/octet-stream"
        assert response.headers["Content-Disposition"] == "attachment; filename*=UTF-8''a%22.html"
        assert response.headers["X-Content-Type-Options"] == "nosniff"
        assert "sandbox" in response.headers["Content-Security-Policy"]


async def test_oversized_upload_is_rejected_and_stores_no_chunks(team, stack_operator, issue):
    async def generate_chunks():
        for _ in range(limits.MAX_ATTACHMENT_BYTES // limits.MIB):
            yield bytes(limits.MIB)
        yield b"!"

    chunk_collection = stack_operator.service.mongo.get_collection("comments", "files.chunks")
    chunks_before = await chunk_collection.find({}, {"_id": 1})

    problem = await team.owner.expect_error(
        "POST", build_issue_path(issue, "/attachments"), data=generate_chunks(), name="big"
    )

    assert (problem["status"], "50 MiB" in problem["detail"]) == (413, True)
    assert await chunk_collection.find({}, {"_id": 1}) == chunks_before


async def test_attachment_is_usable_only_by_its_uploader_on_its_issue(team, issue):
    draft = {"body": "a", "attachment_ids": [(await upload_file(team.owner, issue))["id"]]}
    for client, target_issue in (
        (await team.add_member("Bob"), issue),
        (team.owner, await team.owner.create_issue()),
    ):
        assert (await client.expect_error("POST", build_issue_path(target_issue, "/comments"), draft))[
            "status"
        ] == 422


async def test_attachment_is_deleted_with_its_last_comment_or_its_issue(team, stack_operator, issue):
    attachment, _ = await upload_file(team.owner, issue), await upload_file(team.owner, issue)
    first, second = [
        await team.owner.post_comment(issue, "a", attachment_ids=[attachment["id"]]) for _ in range(2)
    ]
    path = f"/v1/attachments/{attachment['id']}"

    await team.owner.delete(f"/v1/comments/{first['id']}")
    assert await team.owner.get(path) == b"text"
    await team.owner.delete(f"/v1/comments/{second['id']}")
    assert (await team.owner.expect_error("GET", path))["status"] == 404
    await team.owner.delete(build_issue_path(issue))
    await wait_until(
        lambda: stack_operator.db.attachments.find({"issue_id": issue["id"]}),
        lambda attachments: not attachments,
    )
