"""The comment composer: mentions, the trigger preview and delivery states."""

from playwright.async_api import expect

from tests.support.steps import send_steps


async def assign_without_starting(team, issue, agent):
    change = {"assignee": {"type": "agent", "id": agent["id"]}, "start": False}
    await team.owner.patch(f"/v1/issues/{issue['id']}", change)


async def test_mentioned_agent_is_previewed_started_and_replies(runtime, ada, issue, screen):
    await screen.insert_mention("Ada")
    await screen.type_comment("why is the build red?")
    await expect(screen.preview.get_by_role("listitem")).to_have_text("AdaMentionedWill start")
    await screen.send_comment()

    task = await runtime.start_next_run()
    assert task["comments"][0]["body"] == f"[@Ada](mention://agent/{ada['id']}) why is the build red?"
    await screen.expect_text("Delivered to Ada", screen.get_comment("why is the build red?"))
    await runtime.finish_run(task, output="A test is flaky:\n\n```python\nimport time\n```")
    await expect(screen.get_comment("A test is flaky").locator(".hljs-keyword")).to_have_text("import")
    await expect(screen.get_button("Assignee")).to_have_text("No assignee")
    await expect(screen.get_button("Status")).to_have_text("Todo")


async def test_unchecking_one_target_skips_only_that_agent(team, runtime, ada, screen):
    await team.owner.create_agent("Grace", runtime)
    await screen.insert_mention("Ada")
    await screen.insert_mention("Grace")
    await screen.preview.get_by_label("Start Grace").uncheck()
    await screen.send_comment()

    await screen.expect_text("Grace was not started: it was unticked")
    assert (await runtime.start_next_run())["agent_id"] == ada["id"]


async def test_squad_and_its_leader_are_one_target(team, ada, screen):
    await team.owner.post("/v1/squads", {"name": "Platform", "leader_id": ada["id"]})
    await screen.insert_mention("Ada")
    await screen.insert_mention("Platform")
    await expect(screen.preview.get_by_role("listitem")).to_have_text("AdaSquad leaderWill start")


async def test_plain_comment_targets_assignee_but_note_and_all_do_not(team, ada, issue, screen):
    await assign_without_starting(team, issue, ada)
    for text in ("/note between us", "@all"):
        await screen.comment_editor.fill("Any news?")
        await expect(screen.preview.get_by_role("listitem")).to_have_text("AdaAssigneeWill start")
        await screen.comment_editor.fill(text)
        await screen.expect_text("No agent will start", screen.preview)


async def test_reply_targets_follow_thread(team, runtime, ada, issue, screen):
    bob = await team.add_member("Bob")
    await team.owner.post_comment(issue, "@Ada have a look")
    await runtime.finish_run(await runtime.start_next_run(), output="Looked.")
    await assign_without_starting(team, issue, ada)
    await bob.post_comment(issue, "/note lunch?")
    await screen.type_comment("And then?")

    for parent, expected_text in (
        ("Looked.", "Replied to"),
        ("have a look", "In this thread"),
        ("lunch?", "No agent"),
    ):
        await screen.get_button("Reply", screen.get_comment(parent)).click()
        await screen.expect_text(expected_text, screen.preview)
    await screen.send_comment()
    comments = (await team.owner.get(f"/v1/issues/{issue['id']}/comments"))["items"]
    assert comments[-1]["parent_id"] == comments[-2]["id"]


async def test_refused_target_shows_reason_and_comment_is_posted(team, screen):
    bob = await team.add_member("Bob")
    await bob.post("/v1/agents", {"name": "Private"})
    await team.owner.post("/v1/agents", {"name": "Unbound"})
    await screen.insert_mention("Private")
    await screen.insert_mention("Unbound")
    await screen.expect_text("Won't start: the agent's Access does not allow it", screen.preview)
    await screen.expect_text("Won't start: the agent has no runtime", screen.preview)
    await expect(screen.preview.get_by_label("Start Unbound")).to_be_disabled()
    await screen.send_comment()
    await screen.expect_text("won't start: the agent's Access does not allow it", screen.timeline)


async def test_comments_coalesce_while_runtime_is_offline(runtime, ada, screen):
    await runtime.disconnect()
    for text in ("first", "second"):
        await screen.type_comment(f"@Ada {text}")
        await screen.expect_text("Will wait: its runtime is offline", screen.preview)
        await screen.send_comment()
        await screen.expect_text("Waiting for Ada: its runtime is offline", screen.get_comment(text))

    await runtime.connect()
    assert len((await runtime.start_next_run())["comments"]) == 2
    await expect(screen.timeline.get_by_text("Delivered to Ada")).to_have_count(2)


async def test_steer_shows_read_receipt_and_log_marker(runtime, running_task, screen):
    await screen.type_comment("@Ada use the other branch")
    await expect(screen.get_button("Delivery to Ada")).to_have_text("Add to current run")
    await screen.send_comment()
    await screen.expect_text("Waiting for Ada to read it")

    steer = await runtime.receive_frame("steer")
    await send_steps(runtime, running_task, "Before", "After")
    await runtime.send("steer_read", run_id=running_task["run_id"], comment_id=steer["comment_id"], step=1)
    await screen.expect_text("Read by Ada after step 1")
    await screen.get_comment("other branch").get_by_role("link", name="View run").click()
    await expect(screen.log.locator(".step")).to_contain_text(["Before", "use the other branch", "After"])


async def test_after_skip_and_restart_choices_apply_to_running_agent(runtime, running_task, screen):
    async def send_with_choice(text, choice):
        await screen.type_comment(f"@Ada {text}")
        await screen.select_option("Delivery to Ada", choice)
        await screen.send_comment()

    await send_with_choice("for later", "Start after this run")
    await screen.expect_text("Waiting for Ada: the agent is still working", screen.get_comment("for later"))
    await send_with_choice("never mind", "Won't start this time")
    await screen.expect_text("Ada was not started", screen.get_comment("never mind"))
    await send_with_choice("begin again", "Stop and start over")

    assert (await runtime.receive_frame("stop"))["run_id"] == running_task["run_id"]
    await runtime.finish_run(running_task, outcome="cancelled")
    assert [comment["overrides"] for comment in (await runtime.start_next_run())["comments"]] == [False, True]


async def test_failed_steer_is_retried_then_sent_as_new_run(runtime, issue, running_task, screen):
    await screen.type_comment("@Ada try this")
    await screen.send_comment()
    for action_label in ("Retry", "Send as a new run"):
        steer = await runtime.receive_frame("steer")
        await runtime.send(
            "steer_failed",
            run_id=running_task["run_id"],
            comment_id=steer["comment_id"],
            steer_id=steer["steer_id"],
        )
        await screen.expect_text("Did not reach Ada: the tool did not take the message")
        await screen.get_button(action_label, screen.timeline).click()
        await screen.expect_text("Waiting for Ada")

    await runtime.finish_run(running_task)
    assert (await runtime.start_next_run())["comments"][0]["id"] == steer["comment_id"]
    await expect(screen.get_comment("try this")).to_have_count(1)


async def test_comment_with_attachment_cannot_steer_and_attachment_downloads(running_task, screen, tmp_path):
    file = tmp_path / "trace é.txt"
    file.write_text("boom")
    await screen.type_comment("@Ada see the trace")
    await screen.page.locator("input[type=file]").set_input_files(file)
    await expect(screen.get_button("Delivery to Ada")).to_have_text("Start after this run")
    await screen.get_button("Delivery to Ada").click()
    await expect(screen.page.get_by_role("option")).to_have_count(3)
    await screen.page.keyboard.press("Escape")
    await screen.send_comment()

    async with screen.page.expect_download() as download:
        await screen.timeline.get_by_role("link", name=file.name).click()
    assert (await (await download.value).path()).read_text() == "boom"


async def test_steer_choice_is_hidden_if_tool_cannot_steer(team, runtime, ada, issue, screen):
    await runtime.disconnect()
    await runtime.connect(steering=False)
    await team.owner.post_comment(issue, "@Ada go")
    await runtime.start_next_run()
    await screen.type_comment("@Ada more")
    await screen.get_button("Delivery to Ada").click()
    await expect(screen.page.get_by_role("option")).to_contain_text(
        ["Start after", "Stop and", "Won't start"]
    )
    await expect(screen.get_option("Add to current run")).to_have_count(0)


async def test_reply_preference_sets_default_choice(running_task, screen):
    await screen.page.get_by_role("link", name="Settings").click()
    await (
        screen.page.get_by_role("region", name="When replying to a running agent")
        .get_by_label("Start after")
        .check()
    )
    await screen.page.go_back()
    await screen.type_comment("@Ada more")
    await expect(screen.get_button("Delivery to Ada")).to_have_text("Start after this run")


async def test_delivery_over_hop_limit_is_held_until_resumed(team, runtime, ada, issue, screen):
    await team.owner.create_agent("Grace", runtime)
    await team.owner.patch("/v1/workspace", {"max_hops": 1})
    await team.owner.post_comment(issue, "@Ada ask Grace")
    await runtime.finish_run(await runtime.start_next_run(), output="@Grace your turn")
    await runtime.finish_run(await runtime.start_next_run(), output="@Ada back to you")

    await screen.expect_text("Held for Ada", screen.get_comment("back to you"))
    await screen.get_button("Resume").click()
    assert (await runtime.start_next_run())["agent_id"] == ada["id"]


async def test_delivery_held_by_budget_can_be_dropped_but_not_resumed(
    team, runtime, ada, issue, running_task, screen
):
    await runtime.finish_run(running_task, usage={"input_tokens": 500})
    await team.owner.patch(f"/v1/agents/{ada['id']}", {"daily_token_budget": 100})
    await team.owner.post_comment(issue, "@Ada more")

    await screen.expect_text("It goes on at midnight UTC")
    await expect(screen.get_button("Resume")).to_have_count(0)
    await screen.get_button("Drop").click()
    await screen.expect_text("Withdrawn from Ada")
