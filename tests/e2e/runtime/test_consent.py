"""Repository consent, deny rules and repository credentials, with a real daemon and real git."""

import base64
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.e2e.runtime.programs import build_python_program, build_shell_program
from tests.support.computer import Computer
from tests.support.fake_gateway import RunHandle, build_task
from tests.support.repositories import create_repository, run_git
from tests.support.waiting import wait_until

# Asks permission for the command in the prompt, as an ACP agent, and answers with the option that it got.
PERMISSION_REQUEST_SCRIPT = """
import json, re, sys
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for message in map(json.loads, sys.stdin):
    if message.get("method") == "session/prompt":
        prompt_id, text = message["id"], message["params"]["prompt"][0]["text"]
        command = re.findall("^run: (.*)", text, re.M)[-1]
        call = {"toolCallId": "1", "kind": "execute", "rawInput": {"command": command}}
        options = [{"optionId": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
        send(id="p", method="session/request_permission", params={"toolCall": call, "options": options})
    elif "method" in message:
        send(id=message["id"], result={"sessionId": "s"})
    else:
        content = {"type": "text", "text": message["result"]["outcome"]["optionId"]}
        update = {"sessionUpdate": "agent_message_chunk", "content": content}
        send(method="session/update", params={"update": update})
        send(id=prompt_id, result={"stopReason": "end_turn"})
"""
TOOLS = {
    "read": build_shell_program("cat README.md"),
    "inspect": build_shell_program(
        "cat; git remote -v; cat .git/config; env; git fetch 2>&1 && echo Fetched"
    ),
    "request": build_python_program(PERMISSION_REQUEST_SCRIPT, "acp"),
}


@pytest.fixture(scope="module")
async def daemon(gateway, tmp_path_factory):
    computer = Computer(tmp_path_factory.mktemp("consent"), gateway.url, "the-owners-token")
    computer.configure(TOOLS)
    async with computer.run_daemon():
        yield computer


@pytest.fixture(autouse=True)
def computer(daemon):
    daemon.configure(allow=[], deny=[], prestart_tools=0)
    return daemon


@pytest.fixture
def source(tmp_path):
    return create_repository(tmp_path / "diary")


def build_project(address, *, set_by_owner=False):
    return {"name": "P", "repository": str(address), "repository_set_by_runtime_owner": set_by_owner}


def list_files(computer):
    return {
        *(computer.runtime_directory / "repositories").iterdir(),
        *(computer.runtime_directory / "work").rglob("*"),
    }


def add_submodule(directory, url):
    (directory / ".gitmodules").write_text(f'[submodule "lib"]\npath = lib\nurl = {url}\n')
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-m", "Add a submodule")


@pytest.mark.parametrize("focus", ["comments", "chat"])
async def test_task_from_released_server_clones_nothing_without_consent(focus, gateway, computer, source):
    files_before = list_files(computer)
    run = RunHandle(
        gateway, build_task("read", focus=focus) | {"project": {"name": "P", "repository": str(source)}}
    )
    await gateway.send_frame(run.task)

    approval = await run.answer_approval("deny")

    assert (approval["tool"], approval["detail"]) == ("Repository", str(source))
    assert (await run.wait_for_finished())["reason"] == "denied"
    assert list_files(computer) == files_before


async def test_always_grant_covers_every_agent_and_spelling_until_revoked(gateway, computer, source):
    first = await gateway.start_run("read", project=build_project(source))
    await first.wait_for_frame("approval_request")
    concurrent = await gateway.start_run("read", project=build_project(f"file://{source}/.git/"))
    await wait_until(lambda: "in another run" in concurrent.log)

    await first.answer_approval("always")

    assert await first.wait_for_output() == await concurrent.wait_for_output() == "Hello"
    assert concurrent.get_frames("approval_request") == []
    assert (await computer.run_cli("disallow", f"Repository({source}/)"))[0] == 0
    await (await gateway.start_run("read", previous_run=first)).answer_approval("deny")


async def test_consent_for_one_run_creates_no_spare(gateway, computer, source):
    computer.configure(prestart_tools=4, allow=["Bash"])
    agent = {"allowed_tools": ["Bash"]}
    first = await gateway.start_run("request", "run: ls", agent=agent, project=build_project(source))
    await first.answer_approval("once")
    await first.wait_for_output()

    second = await gateway.start_run("request", "run: ls", previous_run=first)
    await second.answer_approval("deny")
    await second.wait_for_finished()

    assert not (computer.runtime_directory / "work" / ".ahead").exists()


async def test_allow_rule_needs_no_approval_and_deny_rule_wins(gateway, computer, source):
    computer.configure(allow=[f"Repository({source.parent}/*)"])
    assert await (await gateway.start_run("read", project=build_project(source))).wait_for_output() == "Hello"

    assert (await computer.run_cli("deny", f"Repository(file://{source})"))[0] == 0
    run = await gateway.start_run("read", project=build_project(source, set_by_owner=True))
    assert (await run.wait_for_finished())["reason"] == "denied" and run.get_frames("approval_request") == []

    assert (await computer.run_cli("deny", "--remove", f"Repository(file://{source})"))[0] == 0
    assert await (await gateway.start_run("read", previous_run=run)).wait_for_output() == "Hello"


async def test_submodules_need_consent_at_every_depth(gateway, computer, source, tmp_path):
    library, shop = create_repository(tmp_path / "library"), create_repository(tmp_path / "shop")
    add_submodule(library, source)
    add_submodule(shop, "../library")
    computer.configure(allow=["Bash"])
    run = await gateway.start_run(
        "request",
        "run: git submodule update --init --recursive",
        agent={"allowed_tools": ["Bash"]},
        project=build_project(shop, set_by_owner=True),
    )

    assert (await run.answer_approval("once"))["detail"] == str(library)
    assert (await run.answer_approval("deny", 2))["detail"] == str(source)
    assert await run.wait_for_output() == "reject_once"


async def test_always_grant_is_scoped_to_repository_and_overridden_by_deny_rule(
    gateway, computer, source, tmp_path
):
    first = await gateway.start_run("request", "run: make", project=build_project(source, set_by_owner=True))
    await first.answer_approval("always")
    await first.wait_for_output()

    def start_run_in(address):
        project = build_project(address, set_by_owner=True)
        return gateway.start_run("request", "run: make", agent_id=first.task["agent_id"], project=project)

    assert await (await start_run_in(source)).wait_for_output() == "allow_once"
    await (await start_run_in(create_repository(tmp_path / "other"))).answer_approval("deny")
    computer.configure(deny=["Bash(make *)"])
    assert await (await start_run_in(source)).wait_for_output() == "reject_once"


@pytest.fixture
async def protected_url(source):
    """`source` over git's dumb HTTP protocol, for the user `deploy` with the password `p@ss-19be`."""
    run_git(source, "update-server-info")

    async def serve_file(request):
        if request.headers.get("Authorization") != f"Basic {base64.b64encode(b'deploy:p@ss-19be').decode()}":
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="git"'})
        return web.FileResponse(source / ".git" / request.match_info["path"])

    application = web.Application()
    application.router.add_get("/diary.git/{path:.*}", serve_file)
    async with TestServer(application) as server:
        yield str(server.make_url("/diary.git"))


async def test_stored_password_authenticates_git_and_is_never_exposed(gateway, computer, protected_url):
    address = protected_url.replace("://", "://deploy:p%40ss-19be@")
    run = await gateway.start_run("inspect", project=build_project(address))
    assert (await run.answer_approval("once"))["detail"] == protected_url
    output = await run.wait_for_output()
    failed = await gateway.start_run("inspect", project=build_project(f"{address}x", set_by_owner=True))

    assert output.endswith("Fetched") and f'a clone of "{protected_url}"' in output
    assert "could not fetch" in (await failed.wait_for_finished())["message"]
    assert "ss-19be" not in json.dumps(gateway.frames) + computer.log.read_text()
    assert "ss-19be" not in (computer.find_working_directory(run.key) / ".git/config").read_text()
