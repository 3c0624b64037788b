"""The execution log."""

from playwright.async_api import expect

from tests.support.steps import send_steps


async def open_log(screen):
    await screen.page.get_by_role("region", name="Runs").get_by_role("link").first.click()


async def test_steps_usage_and_approvals_update_live(runtime, running_task, screen):
    await open_log(screen)
    await screen.expect_text("Usage not reported", screen.log)
    await send_steps(runtime, running_task, "Reading", {"text": " the code", "continues": True})
    await runtime.send(
        "usage", run_id=running_task["run_id"], usage={"input_tokens": 1200, "output_tokens": 34}
    )
    approval = {"id": "a1", "tool": "Bash", "detail": "npm publish"}
    await runtime.send("approval_request", run_id=running_task["run_id"], approval=approval)

    for expected_text in ("Reading the code", "1.2K tokens in · 34 out", "npm publish"):
        await screen.expect_text(expected_text, screen.log)
    await screen.get_button("Allow once").click()
    assert (await runtime.receive_frame("approval"))["decision"] == "once"
    await expect(screen.get_button("Allow once")).to_have_count(0)


async def test_run_is_stopped_and_retried(runtime, running_task, screen):
    await open_log(screen)
    await screen.get_button("Stop").click()
    await runtime.receive_frame("stop")
    await runtime.finish_run(running_task, outcome="cancelled")
    await screen.expect_text("Stopped", screen.log)

    await screen.get_button("Retry", screen.log).click()
    retry_task = await runtime.start_next_run()
    await runtime.finish_run(retry_task, outcome="failed", reason="tool_error", message="Not signed in")
    await screen.expect_text("Not signed in", screen.log)


async def test_long_log_opens_at_end_and_loads_earlier_steps_on_scroll(runtime, running_task, screen):
    await send_steps(runtime, running_task, *(f"Step {number}." for number in range(1, 601)))
    await open_log(screen)
    await expect(screen.log.get_by_text("Step 600.")).to_be_in_viewport()
    assert await screen.log.locator(".step").count() < 100

    await screen.page.wait_for_function(
        """() => {
            const log = document.querySelector(".steps");
            log.scrollTop -= 2000;
            return log.innerText.includes("Step 1.");
        }""",
        polling=50,
    )


async def test_steps_arriving_after_steer_marker_are_shown_in_order(
    team, runtime, issue, running_task, screen
):
    await open_log(screen)
    steer = await team.owner.post_comment(issue, "@Ada one more thing")
    await runtime.receive_frame("steer")
    await runtime.send("steer_read", run_id=running_task["run_id"], comment_id=steer["id"], step=2)
    await screen.expect_text("one more thing", screen.log)
    await send_steps(runtime, running_task, "First", "Second", "Third")
    await expect(screen.log.locator(".step")).to_contain_text(["First", "Second", "one more thing", "Third"])


async def test_delivery_shows_run_failure_and_retries_run(runtime, running_task, screen):
    await screen.expect_text("Delivered to Ada")
    await runtime.finish_run(running_task, outcome="failed", reason="not_logged_in")
    await screen.expect_text("Delivered to Ada, whose run failed: not logged in")

    await screen.get_button("Retry the run").click()

    await runtime.start_next_run()
    await expect(screen.timeline).not_to_contain_text("failed")


async def test_approval_buttons_are_hidden_from_other_members(team, runtime, issue, running_task, open_page):
    approval = {"id": "a1", "tool": "Bash", "detail": "npm publish"}
    await runtime.send("approval_request", run_id=running_task["run_id"], approval=approval)

    screen = await open_page(
        f"/issues/{issue['key']}?run={running_task['run_id']}", await team.add_member("Bob")
    )

    await screen.expect_text("Waiting for Olive, whose computer it is.")
    await expect(screen.get_button("Allow once")).to_have_count(0)
