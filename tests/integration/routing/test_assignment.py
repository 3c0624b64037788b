"""Assignment and status through the running services, and the contents of a task."""

import pytest

from tests.support.api import format_mention
from tests.support.factories import (
    build_actor_ref,
    build_issue_path,
    create_squad,
    list_triggered_agents,
    summarize_deliveries,
    update_issue,
)

pytestmark = pytest.mark.usefixtures("no_scans")


async def test_assignment_starts_one_run_that_waits_for_its_own_runtime(team, runtime, ada, issue):
    other_runtime = await team.add_runtime()
    preview = await team.owner.post(build_issue_path(issue, "/preview"), {"assignee": build_actor_ref(ada)})
    assert [(target["agent_name"], target["will_start"]) for target in preview["targets"]] == [("Ada", True)]
    assert (await team.owner.get(build_issue_path(issue)))["assignee"] is None

    [delivery] = await update_issue(team.owner, issue, assignee=build_actor_ref(ada))

    await team.owner.wait_for_run(delivery["run_id"], state="queued", wait_reason="runtime_offline")
    assert await update_issue(team.owner, issue, assignee=build_actor_ref(ada)) == []
    task = await (await runtime.connect()).start_next_run()
    assert (task["run_id"], task["focus"], other_runtime.get_frames("task")) == (
        delivery["run_id"],
        "issue",
        [],
    )


@pytest.mark.parametrize("status", ["todo", "done", "cancelled"])
async def test_issue_created_with_an_agent_assignee_starts_a_run(team, ada, status):
    request_body = {"title": "a", "assignee": build_actor_ref(ada), "status": status}
    assert (await team.owner.post("/v1/issues/preview", request_body))["rule"] == "assignment"
    assert list_triggered_agents(
        await team.owner.wait_for_routing((await team.owner.create_issue(**request_body))["change_id"])
    ) == ["Ada"]


async def test_custom_backlog_status_defers_the_run_until_the_issue_leaves_it(team, ada):
    await team.owner.post("/v1/statuses", {"name": "Ice Box", "category": "backlog"})
    await team.owner.post("/v1/statuses", {"name": "QA", "category": "in_review"})
    issue = await team.owner.create_issue(status="ice-box", assignee=build_actor_ref(ada))
    assert (issue["status"], await team.owner.wait_for_routing(issue["change_id"])) == ("Ice Box", [])

    started = [
        list_triggered_agents(await update_issue(team.owner, issue, status=name))
        for name in ("Backlog", "done", "ICE BOX", "qa")
    ]

    assert started == [[], [], [], ["Ada"]]
    assert (
        "Ice Box"
        in (await team.owner.expect_error("PATCH", build_issue_path(issue), {"status": "nope"}))["detail"]
    )


async def test_comment_starts_the_assignee_of_a_backlog_issue(team, ada):
    issue = await team.owner.create_issue(status="backlog", assignee=build_actor_ref(ada))
    assert list_triggered_agents((await team.owner.post_comment(issue, "Have a look"))["deliveries"]) == [
        "Ada"
    ]


async def test_start_false_applies_to_one_change_only(team, ada, issue):
    skipped = {"Ada": ("assignee", "skipped", "not_started")}

    assert (
        summarize_deliveries(
            await update_issue(team.owner, issue, assignee=build_actor_ref(ada), start=False)
        )
        == skipped
    )
    await update_issue(team.owner, issue, status="backlog")
    assert (
        summarize_deliveries(await update_issue(team.owner, issue, status="In Progress", start=False))
        == skipped
    )
    assert await team.owner.list_all(build_issue_path(issue, "/runs")) == []
    await update_issue(team.owner, issue, status="backlog")
    assert list_triggered_agents(await update_issue(team.owner, issue, status="todo")) == ["Ada"]


async def test_start_now_starts_the_assignee_in_any_status(team, ada, issue):
    assert (await team.owner.expect_error("POST", build_issue_path(issue, "/start")))["code"] == "no_assignee"
    await update_issue(team.owner, issue, assignee=build_actor_ref(ada), status="backlog")
    assert (await team.owner.post(build_issue_path(issue, "/start/preview")))["targets"][0]["will_start"]

    started = await team.owner.post(build_issue_path(issue, "/start"))

    assert list_triggered_agents(await team.owner.wait_for_routing(started["id"])) == ["Ada"]
    assert (await team.owner.get(build_issue_path(issue)))["status"] == "backlog"


async def test_invalid_assignee_is_rejected_and_changes_nothing(team, runtime, ada, issue):
    bob = await team.add_member("Bob")
    secret = await team.owner.create_agent("Secret", runtime, access="only_me")
    await team.owner.patch(f"/v1/agents/{ada['id']}", {"archived": True})
    unknown_record = {"id": team.id}

    for assignee, status in (
        (build_actor_ref(secret), 403),
        (build_actor_ref(unknown_record), 403),
        (build_actor_ref(ada), 409),
        (build_actor_ref(unknown_record, "member"), 422),
    ):
        request_body = {"assignee": assignee, "title": "new", "status": "backlog"}
        for method, path in (
            ("PATCH", build_issue_path(issue)),
            ("POST", build_issue_path(issue, "/preview")),
            ("POST", "/v1/issues"),
        ):
            problem = await bob.expect_error(method, path, request_body)
            assert (problem["status"], "Secret" in problem["detail"]) == (status, False)

    assert [issue["title"] for issue in await bob.list_all("/v1/issues")] == [issue["title"]]
    assert "note" in (await bob.expect_error("PATCH", build_issue_path(issue), {"note": "for you"}))["detail"]


async def test_reassigning_or_closing_withdraws_a_waiting_assignment_but_no_comment(
    team, runtime, ada, issue
):
    bea = await team.owner.create_agent("Bea", runtime)
    [first] = await update_issue(team.owner, issue, assignee=build_actor_ref(ada))

    [second] = await update_issue(team.owner, issue, assignee=build_actor_ref(bea))

    await team.owner.wait_for_delivery(first["trigger_id"], state="withdrawn", reason="reassigned")
    await team.owner.wait_for_run(first["run_id"], state="cancelled")
    comment = await team.owner.post_comment(issue, "and this")
    await update_issue(team.owner, issue, status="done")
    await team.owner.wait_for_delivery(second["trigger_id"], state="withdrawn", reason="closed")
    task = await (await runtime.connect()).start_next_run()
    assert (task["agent_id"], task["focus"], task["comments"][0]["id"]) == (
        bea["id"],
        "comments",
        comment["id"],
    )


async def test_issue_changes_do_not_stop_a_run_and_its_end_sets_no_status(team, runtime, ada, issue):
    await update_issue(team.owner, issue, assignee=build_actor_ref(ada))
    task = await (await runtime.connect()).start_next_run()
    member = {"type": "member", "id": team.owner.id}

    for fields in ({"assignee": member}, {"assignee": None}, {"status": "cancelled"}, {"status": "blocked"}):
        assert await update_issue(team.owner, issue, **fields) == []

    await team.owner.post_comment(issue, "@Ada still there?")
    assert ((await runtime.receive_frame("steer"))["run_id"], runtime.get_frames("stop")) == (
        task["run_id"],
        [],
    )
    await runtime.finish_run(task)
    assert (await team.owner.get(build_issue_path(issue)))["status"] == "blocked"


async def test_agent_change_is_attributed_to_it_and_does_not_trigger_it(team, runtime, ada):
    issue = await team.owner.create_issue(status="backlog")
    await team.owner.post_comment(issue, "@Ada take this")
    task = await (await runtime.connect()).start_next_run()

    for fields in ({"assignee": build_actor_ref(ada)}, {"status": "in_progress"}, {"status": "in_review"}):
        assert await update_issue(team.create_run_client(task), issue, **fields) == []

    changes = [
        entry
        for entry in await team.owner.list_all(build_issue_path(issue, "/timeline"))
        if entry["type"] == "change"
    ]
    assert [(entry["author"]["name"], entry["kind"], entry["run_id"]) for entry in changes] == [
        ("Olive", "created", None),
        *[("Ada", "updated", task["run_id"])] * 3,
    ]
    assert changes[-1]["fields"] == [{"field": "status", "before": "in_progress", "after": "in_review"}]


async def test_batch_returns_a_preview_and_a_result_per_issue(team, ada, issue):
    backlog_issue = await team.owner.create_issue(status="backlog")
    issue_refs = [issue["key"].lower(), "CAL-99", backlog_issue["id"], issue["id"]]
    batch = {"issue_ids": issue_refs, "change": {"assignee": build_actor_ref(ada)}}

    previews = (await team.owner.post("/v1/issues/batch/preview", batch))["items"]
    started, unknown, waiting, repeat = (await team.owner.post("/v1/issues/batch", batch))["items"]

    assert [result["preview"] and result["preview"]["rule"] for result in previews] == [
        "assignment",
        None,
        "no_start",
        "no_start",
    ]
    assert list_triggered_agents(await team.owner.wait_for_routing(started["change_id"])) == ["Ada"]
    assert (unknown["issue_id"], unknown["problem"]["status"]) == ("CAL-99", 404)
    assert (
        waiting["issue"]["assignee"]["name"],
        await team.owner.wait_for_routing(waiting["change_id"]),
    ) == (
        "Ada",
        [],
    )
    assert repeat["change_id"] is None


async def test_task_includes_agent_issue_project_and_triggers(team, runtime):
    settings = {
        "instructions": "Be brief.",
        "model": "small",
        "skills": [{"name": "review", "description": "Reviews", "content": "Look twice."}],
        "mcp_servers": [
            {"name": "docs", "url": None, "headers": {}, "command": "docs", "args": [], "env": {}}
        ],
        "environment": {"KEY": "value"},
    }
    ada, bob = await team.owner.create_agent("Ada", runtime, **settings), await team.add_member("Bob")
    project_fields = {"name": "Site", "description": "The shop.", "repository": "/srv/site.git"}
    project = await team.owner.post("/v1/projects", project_fields)
    issue = await team.owner.create_issue(
        description="It fails.", project_id=project["id"], assignee=build_actor_ref(ada)
    )
    await bob.post_comment(issue, "On Tuesdays.")

    task = await (await runtime.connect()).start_next_run()

    assert settings.items() <= task["agent"].items()
    assert task["project"] == project_fields | {"repository_set_by_runtime_owner": True}
    assert (task["focus"], task["squad"]) == ("issue", None)
    assert [task["issue"][name] for name in ("key", "title", "description")] == [
        "CAL-1",
        issue["title"],
        "It fails.",
    ]
    assert [(trigger["kind"], trigger["author"]["name"]) for trigger in task["triggers"]] == [
        ("assignment", "Olive")
    ]
    assert [(comment["body"], comment["author"]["name"]) for comment in task["comments"]] == [
        ("On Tuesdays.", "Bob")
    ]
    assert all(phrase in task["status_convention"] for phrase in ("in_progress", "in_review", "advice"))


async def test_squad_leader_starts_first_with_the_roster_and_its_duty(team, runtime, ada, issue):
    bea, olive = await team.owner.create_agent("Bea", runtime), {"id": team.owner.id, "name": "Olive"}
    core = await create_squad(
        team.owner,
        "Core",
        ada,
        build_actor_ref(bea),
        build_actor_ref(olive, "member"),
        instructions="Split it.",
    )

    await update_issue(team.owner, issue, assignee=build_actor_ref(core, "squad"))
    task = await (await runtime.connect()).start_next_run()
    await team.owner.post_comment(await team.owner.create_issue(), "@Ada @Core advise")
    mentioned_squad = (await runtime.start_next_run())["squad"]

    squad = task["squad"]
    assert (await team.owner.get(build_issue_path(issue)))["assignee"]["name"] == "Core"
    assert (task["agent_id"], squad["roster"]) == (
        ada["id"],
        [format_mention(bea), format_mention(olive, "member")],
    )
    assert (squad["instructions"], squad["owns_status"], mentioned_squad["owns_status"]) == (
        "Split it.",
        True,
        False,
    )
    assert "not delivery" in squad["duty"] and "whole goal" in squad["duty"]
    assert len(runtime.get_frames("task")) == 2


async def test_archiving_a_squad_reassigns_its_issues_to_the_leader_without_a_run(team, ada):
    core = await create_squad(team.owner, "Core", ada)
    issue = await team.owner.create_issue(assignee=build_actor_ref(core, "squad"), start=False)

    await team.owner.patch(f"/v1/squads/{core['id']}", {"archived": True})

    assert (await team.owner.get(build_issue_path(issue)))["assignee"]["name"] == "Ada"
    comment = await team.owner.post_comment(issue, "@Core go")
    assert summarize_deliveries(comment["deliveries"]) == {"Ada": ("squad_leader", "refused", "archived")}
    assert await team.owner.list_all("/v1/runs") == []
