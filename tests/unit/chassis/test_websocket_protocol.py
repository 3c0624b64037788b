"""The keepalive of a WebSocket whose frames are read slowly."""

import asyncio
import socket
from contextlib import asynccontextmanager

import aiohttp
import uvicorn

from callup_chassis.http.uvicorn_internals import BackpressureWebSocketProtocol

FRAME_COUNT = 40
PING_SECONDS = 0.05


async def read_frames_slowly(_scope, receive, send):
    await receive()
    await send({"type": "websocket.accept"})
    count = 0
    while (await receive())["type"] == "websocket.receive":
        await asyncio.sleep(PING_SECONDS / 2)
        if (count := count + 1) == FRAME_COUNT:
            await send({"type": "websocket.send", "text": "all frames read"})


@asynccontextmanager
async def connect_to_slow_server(ping_timeout, **options):
    config = uvicorn.Config(
        read_frames_slowly,
        ws=BackpressureWebSocketProtocol,
        ws_ping_interval=PING_SECONDS,
        ws_ping_timeout=ping_timeout,
        lifespan="off",
        log_config=None,
    )
    server, listener = uvicorn.Server(config), socket.create_server(("127.0.0.1", 0))
    url = f"ws://127.0.0.1:{listener.getsockname()[1]}"
    serving = asyncio.create_task(server.serve([listener]))
    try:
        async with aiohttp.ClientSession() as http, http.ws_connect(url, **options) as connection:
            yield connection
    finally:
        server.should_exit = True
        await serving


async def test_pong_behind_unread_frames_does_not_time_out():
    async with connect_to_slow_server(ping_timeout=0.3) as connection:
        for _ in range(FRAME_COUNT):
            await connection.send_str("x" * 100_000)

        assert (await connection.receive()).data == "all frames read"


async def test_silent_peer_still_times_out():
    async with connect_to_slow_server(ping_timeout=PING_SECONDS, autoping=False) as connection:
        async for _ping in connection:
            pass

        assert connection.close_code == 1011
