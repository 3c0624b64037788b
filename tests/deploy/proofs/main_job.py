"""The smoke test that every installation must pass."""

import re
from contextlib import asynccontextmanager

import aiohttp

from tests.support.team import Team
from tests.support.waiting import wait_until


@asynccontextmanager
async def verify_installation(url, credentials):
    """The page is served, and a mention runs and gets a reply. `credentials` is as for `Team`."""
    async with aiohttp.ClientSession() as http:
        team = Team(http, url, credentials)
        page = (await team.owner.get("/")).decode()
        assert await team.owner.get(re.search(r'/assets/[^"]+\.js', page)[0])
        runtime = await team.add_runtime()
        await team.owner.create_agent("Ada", runtime)
        issue = await team.owner.create_issue()
        assert (await team.owner.preview_comment(issue, "@Ada why?"))["targets"][0]["will_start"]
        await team.owner.post_comment(issue, "@Ada why?")
        task = await runtime.start_next_run()
        await team.create_run_client(task).get(f"/v1/issues/{issue['id']}")
        await runtime.finish_run(task, output="Because.")
        await runtime.disconnect()
        comments = await team.owner.list_all(f"/v1/issues/{issue['id']}/comments")
        assert [comment["author"]["type"] for comment in comments] == ["member", "agent"]
        yield team


async def wait_until_ready(ports):
    async def is_ready():
        try:
            for port in ports:
                async with aiohttp.request("GET", f"http://127.0.0.1:{port}/readyz", raise_for_status=True):
                    pass
        except aiohttp.ClientError:
            return False
        return True

    await wait_until(is_ready, timeout=180)


def build_address_env(ports):
    """The settings with which services on loopback reach each other."""
    return {
        "CALLUP_HOST": "127.0.0.1",
        "CALLUP_PUBLIC_URL": f"http://127.0.0.1:{ports['comments']}",
        "CALLUP_GATEWAY_URL": f"ws://127.0.0.1:{ports['runtime-gateway']}",
        "CALLUP_ROUTER_URL": f"http://127.0.0.1:{ports['router']}",
        "CALLUP_SCHEDULER_URL": f"http://127.0.0.1:{ports['scheduler']}",
    }
