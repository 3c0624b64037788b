"""The effect of a paused workspace on run tokens, daemons and the operator's recovery links."""

from callup_comments.directory.editor import DirectoryEditor
from callup_contracts.ids import generate_trace_id
from callup_ops.resume import resume_workspaces
from tests.support.computer import Computer
from tests.support.waiting import wait_until


async def pause_workspace(stack_operator, team):
    async def set_paused_at(unit_of_work):
        editor = await DirectoryEditor.open(
            unit_of_work, stack_operator.service.directories, team.id, generate_trace_id()
        )
        editor.save(editor.directory.workspace, paused_at=unit_of_work.now)

    await stack_operator.write_batcher.write(team.id, set_paused_at)


async def sign_in_as_operator(stack_operator, team, headers):
    """Returns the `Cookie` header of a new session of the owner."""
    code = (await stack_operator.recover_member("Olive", team.id)).partition("#")[2]
    async with team.http.post(
        f"{team.url}/v1/sessions/link", json={"code": code}, headers=headers
    ) as response:
        assert response.status == 201, await response.text()
        return {"Cookie": "; ".join(f"{name}={cookie.value}" for name, cookie in response.cookies.items())}


async def test_token_of_a_running_run_is_paused(stack_operator, team, runtime, ada, issue):
    await team.owner.post_comment(issue, "@Ada go")
    run_client, path = team.create_run_client(await runtime.start_next_run()), f"/v1/issues/{issue['id']}"

    await pause_workspace(stack_operator, team)
    problem = await run_client.expect_error("GET", path)
    await resume_workspaces(stack_operator)

    assert problem["code"] == "restore_paused"
    assert await run_client.get(path)


async def test_paused_session_cannot_be_exchanged_and_does_not_block_a_recovery_link(stack_operator, team):
    browser = {"X-Callup-CSRF": f"key_{'a' * 64}"}
    old_cookie = await sign_in_as_operator(stack_operator, team, {"X-Callup-CSRF": "1"})
    await pause_workspace(stack_operator, team)

    problem = await team.create_client(None).expect_error(
        "POST", "/v1/sessions/bind", headers=browser | old_cookie
    )
    new_cookie = await sign_in_as_operator(stack_operator, team, browser | old_cookie)

    assert problem["code"] == "restore_paused"
    assert (await team.create_client(None).get("/v1/me", headers=browser | new_cookie))["name"] == "Olive"
    await resume_workspaces(stack_operator)


async def test_paused_daemon_waits_and_reconnects_as_the_same_runtime(stack_operator, team, tmp_path):
    computer = Computer(tmp_path, team.url, team.owner.token)
    try:
        await computer.start()
        runtime_id = await computer.wait_until_online()
        await computer.stop()
        await pause_workspace(stack_operator, team)

        await computer.start()
        await wait_until(computer.log.read_text, lambda log: "callup ops resume" in log)
        await resume_workspaces(stack_operator)

        assert await computer.wait_until_online() == runtime_id
    finally:
        await computer.stop()
