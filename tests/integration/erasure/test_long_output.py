"""An output that is too long for a comment is attached in full."""

from tests.support.waiting import wait_until


async def test_long_output_in_a_frame_is_attached_in_full(team, runtime, ada, issue):
    output = "é" * 400_000
    await team.owner.post_comment(issue, "@Ada go")
    task = await runtime.start_next_run()

    await runtime.socket.send_str(
        f'{{"type": "finished", "run_id": "{task["run_id"]}", "outcome": "completed", "output": "{output}"}}'
    )

    await team.owner.wait_for_run(task["run_id"], state="completed")
    _, comment = await team.owner.list_all(f"/v1/issues/{issue['id']}/comments")
    assert await team.owner.get(f"/v1/attachments/{comment['attachments'][0]['id']}") == output.encode()


async def test_only_the_runs_runtime_may_upload_and_a_duplicate_is_discarded(
    team, stack_operator, runtime, ada, issue
):
    await team.owner.post_comment(issue, "@Ada go")
    task, other_runtime = await runtime.start_next_run(), await team.add_runtime(connect=False)
    request = {"path": "/v1/runtimes/self/outputs", "data": b"Whole", "run_id": task["run_id"]}

    assert (await team.create_client(other_runtime.token).expect_error("POST", **request))["status"] == 404
    for _ in range(2):
        await team.create_client(runtime.token).post(**request)
    await runtime.finish_run(task, output="Excerpt")

    await wait_until(
        lambda: stack_operator.db.attachments.find({"issue_id": issue["id"]}),
        lambda attachments: len(attachments) == 1,
    )
    _, comment = await team.owner.list_all(f"/v1/issues/{issue['id']}/comments")
    assert await team.owner.get(f"/v1/attachments/{comment['attachments'][0]['id']}") == b"Whole"
    assert (await team.create_client(runtime.token).expect_error("POST", **request))["status"] == 409
