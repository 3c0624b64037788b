"""Installs the committed source as an image, as a wheel and from git, and the contracts alone."""

import asyncio
import json
import os
import shlex
import shutil
import sys
from contextlib import ExitStack

import pytest

from callup_comments.operator import open_operator
from callup_local import environment
from callup_local.data_directory import lock_data_directory
from callup_local.processes import ChildProcess
from callup_local.service_modules import SERVICE_MODULES
from clients.web.nodejs import find_node, run_npm
from tests.deploy.programs import run_program
from tests.deploy.proofs.main_job import build_address_env, verify_installation, wait_until_ready
from tests.support.paths import ROOT
from tests.support.servers import drop_topics_and_databases
from tests.support.stack import generate_prefix

CHECK_ASYNCAPI = """
const {Parser, fromFile} = require("@asyncapi/parser");
fromFile(new Parser(), process.argv[1]).parse().then(({document, diagnostics}) => console.log(JSON.stringify({
  errors: diagnostics.filter((item) => item.severity === 0), messages: document?.allMessages().length})));
"""


@pytest.fixture
def clone(tmp_path):
    run_program("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    return tmp_path / "clone"


@pytest.fixture
async def env(servers):
    env = servers.env | {"CALLUP_PREFIX": generate_prefix(), "CALLUP_SECRET_KEYS": os.urandom(16).hex()}
    yield env | {"CALLUP_PARTITIONS": "2"}
    await drop_topics_and_databases(environment.parse_settings(env))


def install_in_virtualenv(tmp_path, requirement):
    run_program(sys.executable, "-m", "venv", tmp_path / "venv")
    run_program(
        tmp_path / "venv/bin/pip",
        "install",
        "--quiet",
        "--no-compile",
        requirement,
        cwd=tmp_path,
        timeout=1200,
    )
    return tmp_path / "venv/bin"


def test_the_contracts_install_alone(tmp_path):
    bin_directory = install_in_virtualenv(tmp_path, ROOT / "contracts")

    run_program(
        bin_directory / "python", "-c", "from callup_contracts.public import read_event", cwd=tmp_path
    )
    assert "Requires: pydantic\n" in run_program(bin_directory / "pip", "show", "callup-contracts").stdout


def test_the_official_parser_accepts_the_asyncapi_document(tmp_path):
    install = ["install", "--prefix", str(tmp_path), "--ignore-scripts", "--no-audit", "@asyncapi/parser@3"]
    run_npm(*install, cwd=tmp_path)

    check = ["-e", CHECK_ASYNCAPI, str(ROOT / "contracts/asyncapi.json")]
    result = run_program(find_node(), *check, cwd=tmp_path)

    assert json.loads(result.stdout) == {
        "errors": [],
        "messages": len(list(ROOT.glob("contracts/schemas/*"))),
    }


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_callup_start_works_when_installed(tmp_path, clone, env, source):
    requirement = f"callup[server] @ git+file://localhost{clone}"
    if source == "wheel":
        run_program(
            sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, clone
        )
        requirement = f"{next(tmp_path.glob('*.whl'))}[server]"
    bin_directory = install_in_virtualenv(tmp_path, requirement)
    credentials_path = tmp_path / "data/credentials.json"
    shutil.rmtree(clone)

    with lock_data_directory(tmp_path / "trial") as data_directory:
        command = [
            bin_directory / "callup",
            "start",
            "--dir",
            credentials_path.parent,
            "--port",
            data_directory.allocate_port("api"),
        ]
        start = ChildProcess(
            "start",
            command,
            data_directory,
            env,
            tmp_path,
            lambda: asyncio.to_thread(credentials_path.exists),
        )
        try:
            await start.start()
            credentials = json.loads(credentials_path.read_bytes())
            async with verify_installation(credentials["url"], credentials):
                pass
        finally:
            await start.stop()


async def test_image_builds_and_serves_as_a_non_root_user(tmp_path, clone, env):
    """CALLUP_TEST_BASE_IMAGE names another base, for a machine that cannot pull the usual one."""
    image = f"localhost/{generate_prefix()}"
    isolation_options = ("--isolation", "chroot", "--network", "host")
    base = [f"--build-arg=BASE={name}"] if (name := os.environ.get("CALLUP_TEST_BASE_IMAGE")) else []
    run_program(
        "buildah",
        "bud",
        *isolation_options,
        *base,
        "-f",
        "deploy/Dockerfile",
        "-t",
        image,
        ".",
        cwd=clone,
        timeout=1800,
    )
    with ExitStack() as exit_stack:
        exit_stack.callback(run_program, "buildah", "rmi", image)
        container = run_program("buildah", "from", image).stdout.strip()
        exit_stack.callback(run_program, "buildah", "rm", container)
        config = json.loads(run_program("buildah", "inspect", "--type", "image", image).stdout)["OCIv1"][
            "config"
        ]
        data_directory = exit_stack.enter_context(lock_data_directory(tmp_path / "ports"))
        ports = {name: data_directory.allocate_port(name) for name in SERVICE_MODULES}
        env = env | build_address_env(ports)
        serve = "".join(
            f'CALLUP_PORT={port} callup serve {name} >&2 & all="$all $!"; ' for name, port in ports.items()
        )
        script = (
            f'read -r env; eval "export $env"; id -u; callup ops install >&2; {serve} read _; kill $all; wait'
        )
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            "buildah", "run", *isolation_options, container, "--", "sh", "-c", script, stdin=pipe, stdout=pipe
        )
        try:
            process.stdin.write(f"{shlex.join(f'{name}={value}' for name, value in env.items())}\n".encode())
            await wait_until_ready(ports.values())
            async with open_operator(environment.parse_settings(env)) as stack_operator:
                credentials = await stack_operator.create_workspace("Trial", "Olive")
            async with verify_installation(env["CALLUP_PUBLIC_URL"], credentials):
                pass
        finally:
            output, _ = await process.communicate(b"\n")

    assert (output.strip(), config["Entrypoint"]) == (b"10001", ["callup"])
