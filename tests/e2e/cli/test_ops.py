"""`callup ops`, as a subprocess against the real servers."""

import json

from callup_local import environment
from tests.support.cli import Cli


async def test_workspace_is_created_on_local_stack(stack, tmp_path):
    environment.save_variables(tmp_path, stack.env)
    arguments = (
        "ops",
        "workspace",
        "create",
        "Acme",
        "--owner",
        "Ann",
        "--prefix",
        "ac",
        "--dir",
        str(tmp_path),
    )

    async with Cli("", "").spawn(*arguments, "--output", "json") as process:
        assert await process.wait_for_exit() == 0

    ann = Cli(stack.url, json.loads(process.output)["token"])
    assert (await ann.run_json("issue", "create", "First"))["key"] == "AC-1"


async def test_setup_reads_servers_from_environment_and_is_idempotent(stack):
    operator = Cli("", "")
    operator.env = stack.env

    async with operator.spawn("ops", "setup") as process:
        assert await process.wait_for_exit() == 0

    assert process.output == "The servers are set up.\n"
