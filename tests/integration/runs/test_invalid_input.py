"""An invalid frame from a runtime changes nothing, and is rejected with a reason."""

from contextlib import suppress

import aiohttp
import pytest

from callup_contracts import limits

STEP = {"index": 1, "kind": "message", "text": "Hello"}
REPORTS = {
    "started": {},
    "steer_read": {"comment_id": "c"},
    "steer_failed": {"comment_id": "c"},
    "usage": {"usage": {"input_tokens": 5}},
    "approval_request": {"approval": {"id": "a", "tool": "Bash", "detail": "make"}},
    "steps": {"steps": [STEP]},
    "finished": {"outcome": "completed", "output": "Not mine"},
}


async def test_report_for_another_runtimes_run_is_rejected(scenario, other_team):
    other_runtimes = [await scenario.team.add_runtime(), await other_team.add_runtime()]
    _, task = await scenario.start_run()
    before = await scenario.owner.wait_for_run(task["run_id"])

    for other_runtime in other_runtimes:
        for frame_type, fields in REPORTS.items():
            await other_runtime.send(frame_type, run_id=task["run_id"], **fields)
            rejected = await other_runtime.receive_frame("rejected")
            assert (rejected["reason"], rejected["run_id"]) == ("unknown_run", task["run_id"])
            assert rejected["message"]

    assert (await scenario.runtime.finish_run(task))["version"] == before["version"] + 1
    assert len(await scenario.list_comments()) == 1


async def test_listing_another_runtimes_run_in_hello_grants_no_access(scenario):
    _, task = await scenario.start_run()
    other_runtime = await scenario.team.add_runtime(active_run_ids=[task["run_id"]])

    await other_runtime.send("steps", run_id=task["run_id"], steps=[STEP | {"text": "Forged"}], ref="forged")
    await other_runtime.receive_frame("ack")
    await scenario.runtime.send("steps", run_id=task["run_id"], steps=[STEP])

    assert (await other_runtime.receive_frame("stop"))["run_id"] == task["run_id"]
    assert [step["text"] for step in await scenario.wait_for_steps(task, 1)] == ["Hello"]


async def test_out_of_order_reports_are_rejected(scenario):
    run_id = (await scenario.mention_agent())["run_id"]
    steer, waiting = await scenario.mention_agent("steer"), await scenario.mention_agent("after")

    responses = [
        await scenario.send_report("steer_read", run_id=run_id, comment_id=steer["id"]),
        await scenario.send_report("finished", run_id=waiting["run_id"], outcome="completed"),
        await scenario.send_report("started", run_id=run_id),
        await scenario.send_report("started", run_id=run_id),
        await scenario.send_report("steer_read", run_id=run_id, comment_id=waiting["id"]),
    ]

    reasons = [response.get("reason") for response in responses]
    assert reasons == ["out_of_order", "unknown_run", None, "out_of_order", "out_of_order"]
    await scenario.owner.wait_for_run(run_id, state="running")
    await scenario.owner.wait_for_delivery(steer, state="waiting", steer=True)
    await scenario.owner.wait_for_delivery(waiting, state="waiting", reason="behind_run")


async def test_duplicate_finished_report_is_rejected(scenario):
    _, task = await scenario.start_run()
    finished_run = await scenario.runtime.finish_run(task, output="Once.", usage={"input_tokens": 5})

    for outcome in ("completed", "failed"):
        duplicate_fields = {
            "outcome": outcome,
            "output": "Twice.",
            "reason": "network",
            "usage": {"input_tokens": 9},
        }
        assert (await scenario.send_report("finished", run_id=task["run_id"], **duplicate_fields))[
            "reason"
        ] == "already_finished"
    await scenario.start_run(text="again")

    assert await scenario.owner.wait_for_run(task["run_id"]) == finished_run
    assert [comment["body"][-5:] for comment in await scenario.list_comments()][1:] == ["Once.", "again"]


async def test_invalid_usage_is_rejected_and_consumes_no_budget(scenario):
    await scenario.update_agent(daily_token_budget=1000)
    _, task = await scenario.start_run()
    await scenario.send_report("usage", run_id=task["run_id"], usage={"input_tokens": 10})

    for usage, reason in (
        ({"input_tokens": 10**30}, "absurd_usage"),
        ({"input_tokens": 10, "cached_tokens": 10**11}, "absurd_usage"),
        ({"input_tokens": 9}, "out_of_order"),
    ):
        assert (await scenario.send_report("usage", run_id=task["run_id"], usage=usage))["reason"] == reason
    finished_run = await scenario.runtime.finish_run(task, usage={"output_tokens": 10**30})

    assert finished_run["usage"]["input_tokens"] == 10
    await scenario.runtime.wait_for_pending_frames()
    assert [frame["reason"] for frame in scenario.runtime.get_frames("rejected")].count("absurd_usage") == 3
    await scenario.start_run()


@pytest.mark.parametrize(
    ("frame", "expected_text"),
    [
        ("{not json", "JSON"),
        ("[]", "object"),
        ('{"type": "dance"}', "dance"),
        ('{"type": "started"}', "run_id"),
        ('{"type": "hello", "capacity": -1}', "capacity"),
        ('{"type": "usage", "run_id": "r", "usage": {"input_tokens": -1}}', "input_tokens"),
        ('{"type": "usage", "run_id": "r", "usage": {"cost_usd": NaN}}', "cost_usd"),
        (b"\x00\x01", "text"),
    ],
)
async def test_invalid_frame_closes_only_its_socket_with_reason(scenario, frame, expected_text):
    other = await scenario.team.add_runtime(connect=False)

    async with open_socket(other) as socket:
        await (socket.send_bytes if isinstance(frame, bytes) else socket.send_str)(frame)
        close_message = await socket.receive()

    assert (close_message.type, close_message.data) == (aiohttp.WSMsgType.CLOSE, 4400)
    assert expected_text in close_message.extra
    await scenario.start_run()


async def test_oversized_frame_closes_only_its_socket(scenario):
    other = await scenario.team.add_runtime()

    with suppress(ConnectionError):
        await other.send("finished", run_id="r", outcome="completed", output="x" * limits.MAX_FRAME_BYTES)

    # Closing a socket with unread bytes can reset the connection (1006) before the close code 1009 arrives.
    assert await other.wait_for_close() in (1009, 1006)
    await scenario.start_run()


async def test_report_before_hello_closes_socket(scenario):
    async with open_socket(scenario.runtime) as socket:
        await socket.send_json({"type": "started", "run_id": "r"})

        assert (await socket.receive()).extra == "Send `hello` first."


async def test_connection_requires_runtime_token(scenario):
    for token in ("", "nonsense", scenario.owner.token):
        with pytest.raises(aiohttp.WSServerHandshakeError) as error_info:
            await open_socket(scenario.runtime, token)

        assert error_info.value.status == 401


def open_socket(runtime, token=None):
    headers = {"Authorization": f"Bearer {runtime.token if token is None else token}"}
    return runtime.owner.http.ws_connect(runtime.connect_url, headers=headers)
