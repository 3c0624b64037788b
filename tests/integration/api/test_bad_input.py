"""Invalid input returns a problem document that names the cause, and stores nothing."""

import asyncio

import psutil
import pytest

from callup_contracts import limits
from tests.support.factories import build_issue_path
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("no_scans")
POST_COMMENT, UNKNOWN_ID = "POST /v1/issues/CAL-1/comments", "0f0f0f0f-0000-4000-8000-000000000000"
OVERSIZED_TEXT = "é" * (limits.MAX_TEXT_BYTES // 2) + "a"

INVALID_REQUESTS = [
    (POST_COMMENT, b'{"body": ', 400, "not valid JSON"),
    (POST_COMMENT, b'{"body": "\xff"}', 400, "not valid JSON"),
    (POST_COMMENT, b'{"body": "\\ud800"}', 400, "not valid JSON"),
    (POST_COMMENT, b"[" * 10_000, 400, "not valid JSON"),
    (POST_COMMENT, b'"' + b'\\",' * 500_000, 400, "not valid JSON"),
    (POST_COMMENT, {"body": "@x\n\n" + ">" * 131_056 + "a\n" * 65_528}, 413, "line 3 has 131056"),
    ("PATCH /v1/issues/CAL-1", {"description": "- " * 200 + "@x"}, 413, "quote and list markers"),
    ("POST /v1/agents", {"name": "A", "skills": [{}] * 400_000}, 413, "15,000 JSON values"),
    ("POST /v1/agents", {"name": "A", "skills": [{}] * 7000}, 422, "skills.0.name"),
    ("POST /v1/sessions", dict.fromkeys(map(str, range(100_000)), 0), 413, "15,000 JSON values"),
    (POST_COMMENT, b"[]", 422, "body"),
    (POST_COMMENT, b"", 422, "body"),
    (POST_COMMENT, {"body": " \r\n"}, 422, "body: must not be empty"),
    (POST_COMMENT, {"body": 1}, 422, "body"),
    (POST_COMMENT, {"body": "a", "parent": "b"}, 422, "parent"),
    (POST_COMMENT, {"body": "a", "parent_id": UNKNOWN_ID}, 422, "parent_id"),
    (POST_COMMENT, {"body": "a", "attachment_ids": [UNKNOWN_ID]}, 422, "attachment_ids"),
    (POST_COMMENT, {"body": "a", "delivery": {UNKNOWN_ID: "now"}}, 422, "'steer', 'after'"),
    (POST_COMMENT, {"body": OVERSIZED_TEXT}, 413, "256 KiB"),
    (POST_COMMENT, {"body": "@Olive " * 101}, 413, "100 mentions"),
    (POST_COMMENT, b" " * (limits.MAX_REQUEST_BYTES + 1), 413, "2 MiB"),
    (f"{POST_COMMENT}/preview", {"body": "@Olive " * 101}, 413, "100 mentions"),
    ("POST /v1/issues/CAL-2/comments", {"body": "a"}, 404, "CAL-2"),
    (f"POST /v1/issues/{UNKNOWN_ID}/comments", {"body": "a"}, 404, UNKNOWN_ID),
    ("GET /v1/issues/CAL-" + "9" * 22, None, 404, "issue"),
    *(
        (f"GET /v1/{kind}s/a%00%24b", None, 404, kind)
        for kind in ("issue", "comment", "run", "agent", "attachment")
    ),
    ("POST /v1/issues", {"title": "a", "description": OVERSIZED_TEXT}, 413, "256 KiB"),
    ("PATCH /v1/issues/CAL-1", {"description": "@Olive " * 101}, 413, "100 mentions"),
    ("POST /v1/issues", {"title": "a\x1b[2J"}, 422, "control characters"),
    ("POST /v1/issues", {"title": "a", "priority": "asap"}, 422, "urgent"),
    ("POST /v1/issues", {"title": "a", "project_id": UNKNOWN_ID}, 422, "project"),
    ("POST /v1/issues/batch", {"issue_ids": ["CAL-1"] * 501, "change": {"priority": "low"}}, 413, "500"),
    ("POST /v1/agents", {"name": "A", "skills": [{"name": "../a", "content": ""}]}, 422, "must be 1 to 64"),
    ("POST /v1/agents", {"name": "A", "environment": {"A B": "secret-value"}}, 422, "no digit first"),
    ("POST /v1/agents", {"name": "A", "environment": {"A": "secret-value" * 24_000}}, 413, "256 KiB"),
    ("POST /v1/agents", {"name": "A", "model": "--help"}, 422, "model: must"),
    ("POST /v1/agents", {"name": "A", "mcp_servers": [{"name": "a", "url": "ftp://a"}]}, 422, "https://"),
    (
        "POST /v1/agents",
        {"name": "A", "mcp_servers": [{"name": "a", "command": "a", "env": {"\0": ""}}]},
        422,
        "NUL",
    ),
    ("POST /v1/projects", {"name": "A", "repository": "--upload-pack=a"}, 422, "repository: must"),
    ("GET /v1/issues?limit=501", None, 422, "limit"),
    ("GET /v1/issues?status=nope", None, 422, "in_review"),
    *(
        (f"GET /v1/{kind}?cursor=x", None, 422, "cursor")
        for kind in ("issues", "runs", "members", "inbox", "names")
    ),
    ("GET /v1/stream?after=820.~", None, 422, "after"),
    ("GET /v1/nothing", None, 404, "Not Found"),
    ("PUT /v1/issues", {}, 405, "Method"),
]


async def test_invalid_request_returns_its_cause_and_stores_nothing(team, issue):
    async def load_state():
        return [
            await team.owner.list_all(path)
            for path in ("/v1/issues", build_issue_path(issue, "/timeline"), "/v1/agents", "/v1/projects")
        ]

    before = await load_state()
    for request, body, status, expected_detail in INVALID_REQUESTS:
        options = {"data": stream_body(body)} if isinstance(body, bytes) else {"body": body}
        problem = await team.owner.expect_error(*request.split(), **options)
        assert (problem["status"], expected_detail in problem["detail"]) == (status, True), (request, problem)
        assert "secret-value" not in problem["detail"]
    assert await load_state() == before


async def stream_body(data):
    """Makes the client use chunked encoding, with no Content-Length."""
    yield data


async def test_missing_and_invalid_tokens_have_different_codes(team):
    for headers, code in (({}, "no_token"), ({"Authorization": "Bearer é"}, "bad_token")):
        async with team.http.get(f"{team.url}/v1/me", headers=headers) as response:
            assert (response.status, response.content_type) == (401, "application/problem+json")
            assert (response.headers["WWW-Authenticate"], (await response.json())["code"]) == ("Bearer", code)


async def test_json_with_a_byte_order_mark_or_another_content_type_is_accepted(team):
    issue = await team.owner.post("/v1/issues", data=b'\xef\xbb\xbf{"title": " A\\u00a0b "}')
    assert issue["title"] == "A b"


async def test_invalid_request_does_not_fail_its_group_commit(team, issue):
    drafts = [{"body": "a", "parent_id": UNKNOWN_ID if index % 3 == 0 else None} for index in range(30)]

    responses = await asyncio.gather(
        *(team.owner.send("POST", build_issue_path(issue, "/comments"), draft) for draft in drafts)
    )

    assert [status for status, _ in responses] == [422, 201, 201] * 10
    assert [
        comment["number"] for comment in await team.owner.list_all(build_issue_path(issue, "/comments"))
    ] == list(range(2, 22))


async def test_largest_adversarial_comment_is_routed_with_bounded_memory(team, stack, ada, issue):
    service = psutil.Process(stack.children["comments"].pid)
    before = service.memory_info().rss

    comment = await team.owner.post_comment(issue, "[" * (limits.MAX_TEXT_BYTES - 5) + " @Ada")

    assert [delivery["agent_name"] for delivery in comment["deliveries"]] == ["Ada"]
    assert service.memory_info().rss - before < 30 * limits.MIB


async def test_batch_accepts_five_hundred_issues(team, issue):
    batch = {"issue_ids": [f"CAL-{index + 1}" for index in range(500)], "change": {"priority": "low"}}
    results = (await team.owner.post("/v1/issues/batch", batch))["items"]
    assert [bool(result["issue"]) for result in results] == [True] + [False] * 499


async def test_run_token_is_rate_limited(team, runtime, ada, issue):
    await team.owner.post_comment(issue, "@Ada go")
    run = team.create_run_client(await (await runtime.connect()).start_next_run())

    async def send_burst():
        responses = await asyncio.gather(*(run.send("GET", "/v1/statuses") for _ in range(120)))
        return [problem for status, problem in responses if status == 429]

    assert "50 requests a second" in (await wait_until(send_burst))[0]["detail"]
    await team.owner.get("/v1/statuses")
