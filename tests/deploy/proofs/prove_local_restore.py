"""A local stack's backup becomes a new local stack, with separate servers."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp

from callup_local.data_directory import lock_data_directory
from callup_local.processes import ChildProcess
from tests.deploy.programs import CALLUP_EXECUTABLE, run_callup
from tests.deploy.proofs.main_job import verify_installation
from tests.support.api import Client


@asynccontextmanager
async def run_local_stack(data_directory, data):
    credentials_path = data / "credentials.json"
    command = [CALLUP_EXECUTABLE, "start", "--dir", data, "--port", data_directory.allocate_port("api")]
    start = ChildProcess(
        "start", command, data_directory, probe=lambda: asyncio.to_thread(credentials_path.exists)
    )
    try:
        await start.start()
        yield json.loads(credentials_path.read_bytes())
    finally:
        await start.stop()


async def test_backup_of_one_data_directory_is_restored_into_another(tmp_path):
    old, new, backup_path = tmp_path / "old", tmp_path / "new", tmp_path / "callup.backup"
    with lock_data_directory(tmp_path / "trial") as data_directory:
        async with (
            run_local_stack(data_directory, old) as credentials,
            verify_installation(credentials["url"], credentials) as team,
        ):
            comments = await team.owner.list_all("/v1/issues/CAL-1/comments")
            await run_callup("ops", "backup", backup_path, "--dir", old)

        await run_callup("ops", "restore", backup_path, "--dir", new)

        async with run_local_stack(data_directory, new) as new_credentials, aiohttp.ClientSession() as http:
            await run_callup("ops", "resume", "--yes", "--dir", new)
            assert (
                await Client(http, new_credentials["url"], credentials["token"]).list_all(
                    "/v1/issues/CAL-1/comments"
                )
                == comments
            )
