"""Opening and streaming long and short chats, over HTTP, the CLI and the page: `python -m bench.chat`."""

import asyncio
import os
import subprocess
import time

from bench.common import gather_in_batches, run_temporary_stack
from bench.page import TEXT, measure_render_latency, open_page, print_latencies
from tests.e2e.web.chromium import launch_chromium
from tests.support.cli import CLI_COMMAND, Cli
from tests.support.team import create_team

LENGTHS, ROUND_COUNT, BURST_SIZE = (10, 100, 10_000), 15, 50


async def create_chat(team, runtime, agent, length):
    """Returns the chat's id. Messages are posted in bursts, each with one reply; the last is `The end`."""
    chat = await team.owner.post("/v1/chats", {"agent_id": agent["id"]})
    path, burst_size = f"/v1/chats/{chat['id']}/messages", min(BURST_SIZE, length)
    for remaining_count in range(length - burst_size, -1, -burst_size):
        await runtime.disconnect()
        await runtime.wait_for_presence(online=False)
        await gather_in_batches(burst_size - 2, lambda _: team.owner.post(path, {"body": TEXT}))
        await team.owner.post(path, {"body": TEXT}, wait=True)
        await runtime.connect()
        await runtime.finish_run(
            await runtime.receive_frame("task"), output=TEXT if remaining_count else "The end"
        )
    assert len(await team.owner.list_all(path, limit=500)) == length
    return chat["id"]


async def measure_duration_ms(awaitable):
    started_at = time.perf_counter()
    await awaitable
    return (time.perf_counter() - started_at) * 1000


async def measure_opening(browser, team, chats):
    async def open_by_http(chat_id):
        return await measure_duration_ms(
            team.owner.get(f"/v1/chats/{chat_id}/messages", order="newest", limit=10)
        )

    async def open_by_command(chat_id):
        options = {"env": os.environ | Cli(team.url, team.owner.token).env, "capture_output": True}
        command = [*CLI_COMMAND, "chat", "show", chat_id]
        return await measure_duration_ms(asyncio.to_thread(subprocess.run, command, check=True, **options))

    async def open_on_page(chat_id):
        path = f"/chats/{chat_id}"
        async with open_page(browser, team, path, ".chat-message", "The end") as (_, duration_ms):
            return duration_ms

    for label, measure in (
        ("by HTTP", open_by_http),
        ("with the command", open_by_command),
        ("on the page", open_on_page),
    ):
        rounds = [[await measure(chat_id) for chat_id in chats] for _ in range(ROUND_COUNT)]
        for length, durations_ms in zip(LENGTHS, zip(*rounds, strict=True), strict=True):
            print_latencies(f"Open {length:,} messages {label}", durations_ms)


async def measure_streaming(browser, team, runtime, chat_id):
    def send_step(index):
        step = {"index": index, "kind": "message", "text": f"Part {index}.\n"}
        return runtime.send("steps", run_id=task["run_id"], steps=[step])

    async def send_and_wait_for_output(index):
        await send_step(index)
        await process.wait_for_output(f"Part {index}.")

    async with Cli(team.url, team.owner.token).spawn("chat", "send", chat_id, "Hello") as process:
        task, durations_ms = await runtime.start_next_run(), []
        for index in range(1, ROUND_COUNT + 1):
            await asyncio.sleep(0.2)
            durations_ms.append(await measure_duration_ms(send_and_wait_for_output(index)))
    print_latencies("From a runtime's text to the command's output", durations_ms)
    async with open_page(browser, team, f"/chats/{chat_id}", ".run-state", "Working") as (screen, _):
        indexes = range(ROUND_COUNT + 1, 2 * ROUND_COUNT + 1)
        durations_ms = [
            await measure_render_latency(screen.page, send_step(index), ".chat-message", f"Part {index}.")
            for index in indexes
        ]
    print_latencies("From a runtime's text to the page", durations_ms)


async def main():
    async with (
        run_temporary_stack() as stack,
        create_team(stack) as team,
        launch_chromium() as browser,
    ):
        runtime = await team.add_runtime()
        agent = await team.owner.create_agent("Ada", runtime)
        chats = [await create_chat(team, runtime, agent, length) for length in LENGTHS]
        await measure_opening(browser, team, chats)
        await measure_streaming(browser, team, runtime, chats[-1])


if __name__ == "__main__":
    asyncio.run(main())
