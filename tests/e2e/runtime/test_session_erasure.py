"""A real daemon on the real services: erasure of its session files, and long outputs."""

import secrets

import pytest

from tests.e2e.runtime.programs import build_python_program
from tests.support.computer import Computer
from tests.support.model_server import TextReply
from tests.support.waiting import wait_until

LONG_OUTPUT_LINES = 200_000


@pytest.fixture
async def computer(stack, team, model, tmp_path):
    computer = Computer(tmp_path / "computer", stack.url, team.owner.token, model, ["claude"])
    computer.configure(
        {"counter": build_python_program(f"for number in range({LONG_OUTPUT_LINES}): print(number)")}
    )
    await computer.start()
    yield computer
    await computer.stop()


async def run_agent(owner, issue, text, **fields):
    comment = await owner.post_comment(issue, f"@Ada {text}", **fields)
    await owner.wait_for_run(comment["deliveries"][0]["run_id"], state="completed")
    return comment


def find_files_with(directory, marker):
    matches = []
    for path in directory.rglob("*"):
        try:
            if not path.is_symlink() and path.is_file() and marker.encode() in path.read_bytes():
                matches.append(path)
        except FileNotFoundError:
            continue
    return matches


@pytest.mark.parametrize("deleted_resource", ["issue", "comment"])
async def test_offline_runtime_erases_sessions_after_reconnecting_and_keeps_work(
    deleted_resource, stack_operator, team, model, computer
):
    owner, marker = team.owner, f"marker{secrets.token_hex(8)}"
    await owner.create_agent("Ada", runtime_id=await computer.wait_until_online(), tool="claude")
    issue = await owner.create_issue()
    attachment = await owner.post(f"/v1/issues/{issue['id']}/attachments", data=marker.encode(), name="a.txt")
    script_id, _ = model.add_script(TextReply("Done."))
    comment = await run_agent(owner, issue, f"{marker} {script_id}", attachment_ids=[attachment["id"]])
    await computer.stop()
    work_file = computer.find_working_directory(issue["key"]) / "unpushed.txt"
    work_file.write_text("Work")
    assert {".txt", ".jsonl"} <= {path.suffix for path in find_files_with(computer.root, marker)}

    def find_requests():
        return stack_operator.db.runtime_erasures.find({"issue_id": issue["id"]})

    await owner.delete(
        f"/v1/issues/{issue['id']}" if deleted_resource == "issue" else f"/v1/comments/{comment['id']}"
    )
    await wait_until(
        lambda: stack_operator.db.jobs.find({"state.issue_id": issue["id"]}), lambda jobs: not jobs
    )
    assert await find_requests()
    await computer.start()

    await wait_until(find_requests, lambda requests: not requests)
    assert find_files_with(computer.root, marker) == []
    assert work_file.read_text() == "Work"


async def test_output_larger_than_frame_is_attached_in_full(team, issue, computer):
    await team.owner.create_agent("Ada", runtime_id=await computer.wait_until_online(), tool="counter")

    await run_agent(team.owner, issue, "count")

    _, comment = await team.owner.list_all(f"/v1/issues/{issue['id']}/comments")
    content = await team.owner.get(f"/v1/attachments/{comment['attachments'][0]['id']}")
    assert content.decode() == "\n".join(map(str, range(LONG_OUTPUT_LINES)))
    assert comment["body"].startswith("0\n1\n") and comment["body"].endswith(str(LONG_OUTPUT_LINES - 1))
