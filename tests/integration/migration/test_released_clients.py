"""The release's CLI and daemon work against this version's server."""

import json

import psutil

from tests.support.computer import Computer
from tests.support.released import get_released_environment, run_released_cli
from tests.support.waiting import wait_until


async def test_released_daemon_replies_to_a_mention_from_the_released_cli(team, tmp_path):
    async def run_cli(*arguments):
        env = {"CALLUP_URL": team.url, "CALLUP_TOKEN": team.owner.token}
        return json.loads(await run_released_cli(*arguments, "--output", "json", env=env))

    computer = Computer(tmp_path, team.url, team.owner.token)
    computer.env |= get_released_environment()
    await computer.start()
    try:
        runtime_id = await computer.wait_until_online()
        daemon_env = psutil.Process(computer.process.pid).environ()
        agent = await run_cli("agent", "create", "Ada", "--runtime", runtime_id, "--tool", "sample")
        issue = await run_cli("issue", "create", "Answered by the release")

        comment = await run_cli("comment", "add", issue["key"], "@Ada hello, take 1 second")
        [run] = await wait_until(lambda: team.owner.list_all(f"/v1/issues/{issue['id']}/runs"))
        await team.owner.wait_for_run(run["id"], state="completed")
        *_, reply = await run_cli("comment", "list", issue["key"])
    finally:
        await computer.stop()

    assert get_released_environment().items() <= daemon_env.items()
    assert (reply["author"]["id"], reply["parent_id"]) == (agent["id"], comment["id"])
    assert "hello" in reply["body"]
