"""Sets up the servers for `callup start`. It is a separate process, so that its memory is freed."""

import argparse
import asyncio
import os
import sys

from callup_chassis.auth.tokens import hash_secret
from callup_chassis.errors import ConfigurationError, TransientError
from callup_cli.client import login
from callup_cli.errors import CliError
from callup_local.credentials import STORED_TOKEN_VARIABLE
from callup_ops.install import connect_and_set_up
from callup_ops.owner_token import ensure_first_workspace, ensure_owner_token


def _read_login_digests() -> list[str]:
    try:
        saved_login = login.load_saved_login()
    except CliError:
        return []
    return [hash_secret(saved_login.token)] if saved_login else []


async def _run_command(arguments: argparse.Namespace) -> None:
    async with connect_and_set_up() as operator:
        if arguments.command == "owner":
            workspace_id = await ensure_first_workspace(operator, arguments.workspace, arguments.name)
            stored_digest = hash_secret(os.environ.get(STORED_TOKEN_VARIABLE, ""))
            grant = await ensure_owner_token(operator, workspace_id, stored_digest, _read_login_digests())
            print(grant.model_dump_json())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["setup", "owner"])
    parser.add_argument("--workspace", default="Callup")
    parser.add_argument("--name", default="Owner")
    try:
        asyncio.run(_run_command(parser.parse_args()))
    except (ConfigurationError, TransientError) as error:
        sys.exit(str(error))
