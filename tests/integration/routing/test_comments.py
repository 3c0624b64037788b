"""Comments, edits and deletions through the running services."""

import pytest

from tests.support.api import format_mention
from tests.support.factories import (
    build_actor_ref,
    build_issue_path,
    create_squad,
    list_triggered_agents,
    start_latest_run,
    summarize_deliveries,
    update_issue,
)

pytestmark = pytest.mark.usefixtures("no_scans")


@pytest.fixture
async def bea(team, runtime):
    return await team.owner.create_agent("Bea", runtime)


async def edit_comment(client, comment, body):
    return await client.patch(f"/v1/comments/{comment['id']}", {"body": body}, wait=True)


@pytest.mark.parametrize("status", ["backlog", "done"])
async def test_each_mentioned_agent_gets_a_run_and_the_issue_is_unchanged(team, ada, bea, status):
    issue = await team.owner.create_issue(status=status, assignee={"type": "member", "id": team.owner.id})

    comment = await team.owner.post_comment(issue, f"@Ada @Bea {format_mention(ada)}")

    assert sorted(list_triggered_agents(comment["deliveries"])) == ["Ada", "Bea"]
    runs = await team.owner.list_all(build_issue_path(issue, "/runs"))
    assert sorted(run["id"] for run in runs) == sorted(
        delivery["run_id"] for delivery in comment["deliveries"]
    )
    after = await team.owner.get(build_issue_path(issue))
    assert (after["status"], after["assignee"]) == (status, issue["assignee"])


async def test_comments_coalesce_into_one_run_while_the_runtime_is_offline(team, runtime, ada, bea, issue):
    await update_issue(team.owner, issue, assignee=build_actor_ref(bea), start=False)
    first = await team.owner.post_comment(issue, "@Ada one")
    second = await team.owner.post_comment(issue, "two", parent_id=first["id"])
    waiting = await team.owner.wait_for_delivery(second, ada, state="waiting", reason="runtime_offline")

    task = await (await runtime.connect()).start_next_run()

    assert [comment["id"] for comment in task["comments"]] == [first["id"], second["id"]]
    assert (task["run_id"], task["focus"]) == (waiting["run_id"], "comments")
    assert [run["agent_name"] for run in await team.owner.list_all(build_issue_path(issue, "/runs"))] == [
        "Ada"
    ]


async def test_reply_waits_for_its_busy_agent(team, runtime, ada, bea, issue):
    await update_issue(team.owner, issue, assignee=build_actor_ref(bea), start=False)
    await team.owner.post_comment(issue, "@Ada go")
    agent_comment = await team.create_run_client(
        await (await runtime.connect()).start_next_run()
    ).post_comment(issue, "Which file?")

    reply = await team.owner.post_comment(
        issue, "That one", parent_id=agent_comment["id"], delivery={ada["id"]: "after"}
    )

    assert summarize_deliveries(reply["deliveries"]) == {"Ada": ("reply", "waiting", None)}
    await team.owner.wait_for_delivery(reply, reason="behind_run")


async def test_thread_agent_applies_as_soon_as_its_comment_is_accepted(team, ada, issue):
    bob = await team.add_member("Bob")
    root = await team.owner.post_comment(issue, "/note plan")
    await team.owner.post(build_issue_path(issue, "/comments"), {"body": "@Ada go", "parent_id": root["id"]})

    reply = await bob.post_comment(issue, "and this", parent_id=root["id"])

    assert summarize_deliveries(reply["deliveries"]) == {"Ada": ("thread", "waiting", None)}


async def test_preview_reports_sources_and_refusals_and_stores_nothing(team, runtime, ada, bea, issue):
    bob = await team.add_member("Bob")
    secret = await team.owner.create_agent("Secret", runtime, access="only_me")
    await team.owner.create_agent("Loose")
    await create_squad(team.owner, "Core", bea, build_actor_ref(secret))
    await team.owner.patch(
        f"/v1/agents/{(await team.owner.create_agent('Old', runtime))['id']}", {"archived": True}
    )
    body = f"@Ada @Core {format_mention(secret)} @Loose @Old @Secret"

    preview = await bob.preview_comment(issue, body)

    fields = ("agent_name", "source", "will_start", "reason", "runtime_offline")
    assert [tuple(target[name] for name in fields) for target in preview["targets"]] == [
        ("Ada", "mention", True, None, True),
        ("Bea", "squad_leader", True, None, True),
        (None, "mention", False, "not_allowed", False),
        ("Loose", "mention", False, "no_runtime", False),
        ("Old", "mention", False, "archived", False),
    ]
    assert "1 of Core's agents" in preview["targets"][1]["warnings"][0]
    assert preview["warnings"] == ["@Secret matches no name that you can mention, so it stays plain text."]
    assert await bob.list_all(build_issue_path(issue, "/comments")) == []

    posted = await bob.post_comment(issue, body)

    assert posted["warnings"] == preview["warnings"]
    refused = {
        delivery["agent_name"]: delivery["reason"]
        for delivery in posted["deliveries"]
        if delivery["state"] == "refused"
    }
    assert refused == {None: "not_allowed", "Loose": "no_runtime", "Old": "archived"}


async def test_preview_reports_existing_runs_and_delivery_options(team, runtime, ada, issue):
    bob = await team.add_member("Bob")
    await team.owner.create_agent("Secret", runtime, access="only_me")
    await team.owner.post_comment(issue, "@Ada one")
    task = await (await runtime.connect()).start_next_run()
    later = await team.owner.post_comment(issue, "@Ada two", delivery={ada["id"]: "after"})

    async def preview_target(client, **fields):
        return (await client.preview_comment(issue, "@Ada three", **fields))["targets"][0]

    owner_target, narrowing_target = await preview_target(team.owner), await preview_target(bob)
    assert (owner_target["running_run_id"], owner_target["waiting_run_id"]) == (
        task["run_id"],
        later["deliveries"][0]["run_id"],
    )
    assert (owner_target["options"], owner_target["default"]) == (
        ["steer", "after", "restart", "skip"],
        "steer",
    )
    assert (owner_target["runtime_offline"], owner_target["warnings"]) == (False, [])
    assert (narrowing_target["default"], len(narrowing_target["warnings"])) == ("after", 2)
    assert "steer" not in (await preview_target(team.owner, attachment_ids=["a"]))["options"]
    await team.owner.patch("/v1/me", {"reply_preference": "after"})
    assert (await preview_target(team.owner))["default"] == "after"


async def test_skip_choice_is_stored_and_applies_to_one_comment(team, ada, bea, issue):
    skipped = await team.owner.post_comment(issue, "@Ada @Bea", delivery={ada["id"].upper(): "skip"})
    next_comment = await team.owner.post_comment(issue, "@Ada")

    stored = await team.owner.get(f"/v1/comments/{skipped['id']}")
    assert summarize_deliveries(stored["deliveries"])["Ada"] == ("mention", "skipped", "unticked")
    assert (
        list_triggered_agents(stored["deliveries"]),
        list_triggered_agents(next_comment["deliveries"]),
    ) == (["Bea"], ["Ada"])
    assert format_mention(ada) in stored["body"]
    assert (await team.owner.get(f"/v1/agents/{ada['id']}"))["access"] == "workspace"


async def test_pasted_comment_is_normalized_before_routing(team, runtime, issue):
    zoe = await team.owner.create_agent("Zoë Q", runtime)

    comment = await team.owner.post(
        f"/v1/issues/{issue['key'].lower()}/comments",
        {"body": "\ufeff请＠ZOE\u0308\u00a0q看\r\nthis"},
        wait=True,
    )

    assert comment["body"] == f"请{format_mention(zoe)}看\nthis"
    assert list_triggered_agents(await team.owner.wait_for_routing(comment["id"])) == ["Zoë Q"]


async def test_rename_applies_immediately_and_old_links_still_resolve(team, ada, issue):
    await team.owner.preview_comment(issue, "@Ada")
    await team.owner.patch(f"/v1/agents/{ada['id']}", {"name": "Grace"})

    target_lists = [
        (await team.owner.preview_comment(issue, body))["targets"]
        for body in ("@Grace", format_mention(ada), "@Ada")
    ]

    assert [len(targets) for targets in target_lists] == [1, 1, 0]


async def test_edit_updates_waiting_deliveries(team, runtime, ada, bea, issue):
    cy = await team.owner.create_agent("Cy", runtime)
    comment = await team.owner.post_comment(issue, "@Ada @Bea old")

    edited = await edit_comment(team.owner, comment, "@Ada @Cy new")

    withdrawn = await team.owner.wait_for_delivery(comment, bea, state="withdrawn", reason="edited_out")
    await team.owner.wait_for_run(
        next(delivery["run_id"] for delivery in comment["deliveries"] if delivery["agent_id"] == bea["id"]),
        state="cancelled",
    )
    await team.owner.wait_for_delivery(comment, cy, state="waiting")
    await runtime.connect()
    for agent in (ada, cy):
        assert [
            comment["body"] for comment in (await start_latest_run(runtime, issue, agent))["comments"]
        ] == [edited["body"]]
    assert (withdrawn["run_id"], bool(edited["edited_at"]), len(runtime.get_frames("task"))) == (
        None,
        True,
        2,
    )


async def test_edit_does_not_affect_a_delivered_comment(team, runtime, ada, bea, issue):
    comment = await team.owner.post_comment(issue, "@Ada old")
    task = await (await runtime.connect()).start_next_run()

    for body in ("nobody", "@Ada new", "@Ada @Bea new"):
        await edit_comment(team.owner, comment, body)

    assert (await runtime.start_next_run())["agent_id"] == bea["id"]
    assert runtime.get_frames("steer") == runtime.get_frames("stop") == []
    runs = await team.owner.list_all(build_issue_path(issue, "/runs"))
    assert [(run["id"], run["state"]) for run in runs if run["agent_id"] == ada["id"]] == [
        (task["run_id"], "running")
    ]


async def test_restored_mention_is_waiting_again(team, ada, issue):
    comment = await team.owner.post_comment(issue, "@Ada")
    await edit_comment(team.owner, comment, "/note @Ada")
    await team.owner.wait_for_delivery(comment, state="withdrawn")

    await edit_comment(team.owner, comment, "@Ada")

    await team.owner.wait_for_delivery(comment, state="waiting")


async def test_only_the_author_may_edit_and_an_admin_may_also_delete(team, issue):
    bob, cat = await team.add_member("Bob"), await team.add_member("Cat")
    path = f"/v1/comments/{(await bob.post_comment(issue, 'mine'))['id']}"

    assert (await team.owner.expect_error("PATCH", path, {"body": "theirs"}))["status"] == 403
    assert (await cat.expect_error("DELETE", path))["status"] == 403
    await team.owner.delete(path)
    assert (await bob.expect_error("GET", path))["status"] == 404


async def test_deleting_a_comment_keeps_replies_and_withdraws_waiting_deliveries(team, runtime, ada, issue):
    root = await team.owner.post_comment(issue, "@Ada one")
    reply = await team.owner.post_comment(issue, "two", parent_id=root["id"])
    nested_reply = await team.owner.post_comment(issue, "three", parent_id=reply["id"])
    sibling = await team.owner.post_comment(issue, "four", parent_id=root["id"])

    await team.owner.delete(f"/v1/comments/{reply['id']}")

    # Triggers are processed in order, so the scheduler has the deletion once this one has its delivery.
    last = await team.owner.post_comment(issue, "five", parent_id=root["id"])
    remaining_ids = [root["id"], nested_reply["id"], sibling["id"], last["id"]]
    assert [
        comment["id"]
        for comment in await team.owner.list_all(build_issue_path(issue, "/comments"))
        if not comment["deleted"]
    ] == remaining_ids
    assert [
        comment["id"] for comment in (await (await runtime.connect()).start_next_run())["comments"]
    ] == remaining_ids
    problem = await team.owner.expect_error(
        "POST", build_issue_path(issue, "/comments"), {"body": "a", "parent_id": reply["id"]}
    )
    assert "parent_id" in problem["detail"]


async def test_deleting_an_issue_cancels_its_runs(team, runtime, ada, issue):
    bob = await team.add_member("Bob")
    comment = await team.owner.post_comment(issue, "@Ada one")
    task = await (await runtime.connect()).start_next_run()
    later = await team.owner.post_comment(issue, "@Ada two", delivery={ada["id"]: "after"})
    assert (await bob.expect_error("DELETE", build_issue_path(issue)))["status"] == 403

    await team.owner.delete(build_issue_path(issue))

    assert (await runtime.receive_frame("stop"))["run_id"] == task["run_id"]
    await team.owner.wait_for_run(later["deliveries"][0]["run_id"], state="cancelled")
    for path in (build_issue_path(issue), f"/v1/issues/{issue['key']}", f"/v1/comments/{comment['id']}"):
        assert (await team.owner.expect_error("GET", path))["status"] == 404
    assert await team.owner.list_all("/v1/issues") == []


async def test_agent_comment_returns_its_deliveries_and_the_result_is_routed_back_once(
    team, runtime, ada, bea, issue
):
    await team.owner.create_agent("Loose")
    await team.owner.post_comment(issue, "@Ada go")
    first_task = await (await runtime.connect()).start_next_run()

    request_comment = await team.create_run_client(first_task).post_comment(
        issue, "@Ada @Bea @Loose @Nobody help"
    )

    assert (
        list_triggered_agents(request_comment["deliveries"]),
        len(request_comment["deliveries"]),
        len(request_comment["warnings"]),
    ) == (["Bea"], 2, 1)
    await runtime.finish_run(first_task)
    await runtime.finish_run(await runtime.start_next_run(), output="Here it is.")
    result_task = await runtime.start_next_run()
    assert (result_task["agent_id"], result_task["comments"][0]["body"]) == (ada["id"], "Here it is.")
    await runtime.finish_run(result_task, output="Thanks.")
    last = (await team.owner.list_all(build_issue_path(issue, "/comments")))[-1]
    assert (last["body"], await team.owner.wait_for_routing(last["id"])) == ("Thanks.", [])


async def test_mutual_agent_mentions_coalesce_and_continue(team, runtime, ada, bea, issue):
    await team.owner.post_comment(issue, "@Ada go")
    await runtime.connect()
    for next_agent_name in ("Bea", "Ada") * 2:
        await runtime.finish_run(await runtime.start_next_run(), output=f"@{next_agent_name} your turn")
    run = team.create_run_client(await runtime.start_next_run())
    await run.post_comment(issue, "@Bea first")
    await runtime.start_next_run()

    follow_ups = [await run.post_comment(issue, "@Bea more") for _ in range(2)]

    assert (
        len(
            {
                (delivery["run_id"], delivery["state"])
                for posted in follow_ups
                for delivery in posted["deliveries"]
            }
        )
        == 1
    )
    assert runtime.get_frames("steer") == []


async def test_explanation_names_the_rule_and_the_run(team, ada, issue):
    await update_issue(team.owner, issue, assignee=build_actor_ref(ada), start=False)
    comment = await team.owner.post_comment(issue, "plain")

    explanation = await team.owner.get(f"/v1/triggers/{comment['id']}/explanation")

    assert (explanation["rule"], [run["agent_name"] for run in explanation["runs"]]) == ("top_level", ["Ada"])
    assert "assigned agent" in explanation["explanation"]
