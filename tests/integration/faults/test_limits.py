"""Payloads at and far above each limit, on services whose memory is capped near its current use."""

import asyncio
import json
from contextlib import suppress

import psutil
import pytest

from callup_chassis.http import admission, uvicorn_internals
from callup_contracts import limits
from callup_contracts.limits import KIB, MIB
from tests.support.api import format_mention
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until

MEMORY_HEADROOM_BYTES = 300 * MIB
OVERSIZED_BODY_BYTES = 1024 * MIB


@pytest.fixture(autouse=True)
def _memory_limit(stack):
    processes = [psutil.Process(child.pid) for child in stack.children.values()]
    original_limit = processes[0].rlimit(psutil.RLIMIT_DATA)
    for process in processes:
        process.rlimit(
            psutil.RLIMIT_DATA, (process.memory_info().data + MEMORY_HEADROOM_BYTES, original_limit[1])
        )
    yield
    for process in processes:
        process.rlimit(psutil.RLIMIT_DATA, original_limit)
    assert not [name for name in stack.children if "MemoryError" in stack.read_log(name)]


async def send_raw_request(stack, headers_text, chunks=(), interval_seconds=0):
    """Send `chunks` until the server responds, and return its problem document."""
    reader, writer = await asyncio.open_connection("127.0.0.1", stack.ports["comments"])

    async def send_chunks():
        with suppress(OSError):
            writer.write(headers_text.encode())
            for chunk in chunks:
                await asyncio.sleep(interval_seconds)
                writer.write(chunk)
                await writer.drain()

    send_task = asyncio.create_task(send_chunks())
    try:
        async with asyncio.timeout(DEFAULT_TIMEOUT_SECONDS):
            await reader.readuntil(b"\r\n\r\n")
            return json.loads(await reader.readuntil(b"}"))
    finally:
        send_task.cancel()
        writer.transport.abort()


def build_post_headers(team, path, framing):
    return f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {team.owner.token}\r\n{framing}\r\n\r\n"


@pytest.mark.parametrize(
    ("path", "expected_limit"), [("comments", "256 KiB"), ("attachments?name=big", "50 MiB")]
)
async def test_oversized_body_is_rejected_with_or_without_content_length(stack, team, path, expected_limit):
    issue = f"/v1/issues/{(await team.owner.create_issue())['id']}"
    chunks = (b"10000\r\n" + b"x" * 64 * KIB + b"\r\n" for _ in range(OVERSIZED_BODY_BYTES // (64 * KIB)))

    chunked = await send_raw_request(
        stack, build_post_headers(team, f"{issue}/{path}", "Transfer-Encoding: chunked"), chunks
    )
    declared = await send_raw_request(
        stack, build_post_headers(team, f"{issue}/{path}", f"Content-Length: {OVERSIZED_BODY_BYTES}")
    )

    assert [(result["status"], expected_limit in result["detail"]) for result in (chunked, declared)] == [
        (413, True)
    ] * 2
    assert await team.owner.list_all(f"{issue}/comments") == []


async def test_payloads_at_limits_are_delivered_and_larger_ones_rejected(team):
    runtime = await team.add_runtime()
    ada = await team.owner.create_agent("Ada", runtime)
    issue = await team.owner.create_issue(description="d" * limits.MAX_TEXT_BYTES)
    path, mentions = f"/v1/issues/{issue['id']}", f"{format_mention(ada)} " * limits.MAX_MENTIONS
    await team.owner.post(
        f"{path}/attachments", name="big", data=generate_chunks(limits.MAX_ATTACHMENT_BYTES)
    )

    await team.owner.post_comment(issue, body := mentions.ljust(limits.MAX_TEXT_BYTES, "x"))
    task = await runtime.start_next_run()
    await runtime.finish_run(task, output="y" * (limits.MAX_FRAME_BYTES - KIB))

    assert task["comments"][0]["body"] == body
    unknown_mentions = " ".join(
        format_mention({"name": "x", "id": f"{number:036}"}) for number in range(3000)
    )
    for request_path, oversized_body, expected_limit in (
        (f"{path}/comments", {"body": body + "x"}, "256 KiB"),
        ("/v1/issues", {"title": "x", "description": "d" * 900 * KIB}, "256 KiB"),
        (f"{path}/comments", {"body": unknown_mentions}, "100"),
        ("/v1/issues/batch", {"issue_ids": ["CAL-1"] * 5000, "change": {"priority": "low"}}, "500"),
    ):
        assert (
            expected_limit in (await team.owner.expect_error("POST", request_path, oversized_body))["detail"]
        )
    with suppress(ConnectionError):
        await runtime.send("finished", run_id="x", outcome="completed", output="y" * 64 * MIB)
    assert await runtime.wait_for_close() in (1009, 1006)
    await runtime.connect()


async def generate_chunks(size):
    for _ in range(size // MIB):
        yield bytes(MIB)


async def test_slow_requests_time_out_without_blocking_others(stack, team):
    slow_chunks = [b"x"] * DEFAULT_TIMEOUT_SECONDS
    slow_requests = asyncio.gather(
        send_raw_request(
            stack,
            build_post_headers(team, "/v1/issues", "Content-Length: 1000"),
            slow_chunks,
            interval_seconds=1,
        ),
        send_raw_request(stack, "GET /v1/me HTTP/1.1\r\nX-Slow: ", slow_chunks, interval_seconds=1),
    )

    await team.owner.create_issue()
    oversized_headers = await send_raw_request(
        stack, "GET /v1/me HTTP/1.1\r\nX-Long: " + "x" * (uvicorn_internals.MAX_HEADER_BYTES + 1)
    )

    assert [result["status"] for result in (oversized_headers, *await slow_requests)] == [431, 408, 408]


async def test_concurrency_limit_returns_retry_after_only_to_the_caller_over_it(stack, team, other_team):
    router, path = (
        psutil.Process(stack.get_child("router").pid),
        f"/v1/issues/{(await team.owner.create_issue())['id']}",
    )
    headers = {"Authorization": f"Bearer {team.owner.token}"}

    async def request_preview():
        async with team.http.post(
            f"{team.url}{path}/comments/preview", json={"body": "?"}, headers=headers
        ) as response:
            return response.status, response.headers.get("Retry-After")

    # A preview waits for the router, so these stay in progress.
    router.suspend()
    requests = [asyncio.create_task(request_preview()) for _ in range(admission.MAX_REQUESTS_PER_CALLER + 50)]
    try:
        done, _ = await asyncio.wait(requests, return_when=asyncio.FIRST_COMPLETED)
        await other_team.owner.create_issue()
    finally:
        router.resume()

    assert (429, "1") in {request.result() for request in done}
    assert set(await asyncio.gather(*requests)) <= {(200, None), (429, "1"), (503, "1")}
    await wait_until(request_preview, (200, None).__eq__)
