"""The web page's size and speed, in Chromium against a temporary stack: `python -m bench.page`.

Every page load uses a new browser profile with an empty cache, timed from the start of navigation to the
frame after the content is drawn.
"""

import asyncio
import statistics
import time
from contextlib import asynccontextmanager

from bench.common import gather_in_batches, run_temporary_stack
from bench.workspaces import enlarge_workspace
from tests.e2e.web.chromium import launch_chromium
from tests.e2e.web.page_object import DESKTOP, PageObject, sign_in
from tests.support.steps import send_steps
from tests.support.team import create_team
from tests.support.waiting import wait_until

ISSUE_COUNT, COMMENT_COUNT, STEP_COUNT = 100_000, 10_000, 50_000
TEXT = "The **retry** loop in `charge.py` builds a new key each time. See [the log](/runs)."

WAIT_FOR_RENDER_SCRIPT = """window.waitForRender = (selector, text) => new Promise((resolve, reject) => {
    setTimeout(reject, 30_000, `${text} was never drawn`);
    const observer = new MutationObserver(() => {
        if (![...document.querySelectorAll(selector)].some((node) => node.textContent.includes(text))) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
    });
    observer.observe(document, { subtree: true, childList: true, characterData: true });
});
addEventListener("keydown", (event) => { window.pressedAt = event.timeStamp }, true);"""
SCROLL_SCRIPT = """async ([selector, pixels]) => {
    const view = document.querySelector(selector), gaps = [];
    let before = await new Promise(requestAnimationFrame);
    for (let frame = 0; frame < 300; frame++) {
        view.scrollTop += pixels;
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - before);
        before = now;
    }
    return gaps;
}"""
SCRIPT_SIZE_SCRIPT = """() => performance.getEntriesByType("resource")
    .filter((file) => file.name.endsWith(".js")).reduce((sum, file) => sum + file.encodedBodySize, 0)"""


async def populate_workspace(stack, team):
    """Returns an issue with a long timeline, and a run with a long log."""
    owner, runtime = team.owner, await team.add_runtime()
    await owner.create_agent("Ada", runtime)
    await enlarge_workspace(stack, team, issues=ISSUE_COUNT)
    long_issue = await owner.create_issue("A long discussion")
    await gather_in_batches(
        COMMENT_COUNT,
        lambda index: owner.post(f"/v1/issues/{long_issue['id']}/comments", {"body": f"{index}: {TEXT}"}),
    )
    await owner.post_comment(await owner.create_issue("A long run"), "@Ada go")
    task = await runtime.start_next_run()
    await send_steps(runtime, task, *(f"Step {index}: {TEXT}" for index in range(1, STEP_COUNT + 1)))
    await wait_until(
        lambda: owner.get(f"/v1/runs/{task['run_id']}/steps", order="newest", limit=1),
        lambda page: page["items"] and page["items"][0]["index"] == STEP_COUNT,
        timeout=600,
    )
    return long_issue, task


def print_latencies(label, milliseconds):
    ordered = sorted(milliseconds)
    median, p95 = statistics.median(ordered), ordered[int(0.95 * len(ordered))]
    print(f"{label:<52} median {median:5.0f}  p95 {p95:5.0f}  worst {ordered[-1]:5.0f} ms", flush=True)


@asynccontextmanager
async def open_page(browser, team, path, selector, text):
    """Yields the page object, and the milliseconds until `text` was rendered in `selector`."""
    async with await browser.new_context(viewport=DESKTOP) as context:
        await sign_in(context, team.owner)
        await context.add_init_script(
            f"{WAIT_FOR_RENDER_SCRIPT} window.ready = waitForRender({selector!r}, {text!r});"
        )
        page = await context.new_page()
        await page.goto(team.url + path)
        yield PageObject(page), await page.evaluate("ready")


async def open_and_scroll(browser, team, label, target, scroller, pixels):
    durations_ms = []
    for _ in range(5):
        async with open_page(browser, team, *target) as (_, duration_ms):
            durations_ms.append(duration_ms)
    print_latencies(f"Open {label}", durations_ms)
    async with open_page(browser, team, *target) as (screen, _):
        while await (earlier_button := screen.get_button("Show earlier activity")).count():
            async with screen.page.expect_response("**/timeline?*cursor*"):
                await earlier_button.click()
            await screen.page.wait_for_timeout(150)
        print_latencies(
            "  a frame while scrolling", await screen.page.evaluate(SCROLL_SCRIPT, [scroller, pixels])
        )


async def measure_previews(screen):
    page, durations_ms = screen.page, []
    for number in range(20):
        await screen.comment_editor.fill(f"Question {number} ")
        await screen.expect_text("No agent will start")
        await screen.comment_editor.press_sequentially("@Ad")
        await asyncio.sleep(0.2)  # The picker ignores Enter while its request is pending.
        await screen.get_option("Ada").wait_for()
        await page.evaluate("() => { window.ready = waitForRender('.preview', 'Mentioned') }")
        await page.keyboard.press("Enter")
        durations_ms.append(await page.evaluate("ready.then((at) => at - pressedAt)"))
    print_latencies("From a pick to its preview", durations_ms)


async def measure_render_latency(page, request, selector, text):
    await asyncio.sleep(0.2)
    await page.evaluate("(target) => { window.ready = waitForRender(...target) }", [selector, text])
    sent_at_ms = time.time() * 1000
    await request
    return await page.evaluate("ready.then((at) => at + performance.timeOrigin)") - sent_at_ms


async def measure_comment_arrival(screen, other_member, issue):
    durations_ms = []
    for number in range(20):
        request = other_member.post(f"/v1/issues/{issue['id']}/comments", {"body": f"News {number}."})
        durations_ms.append(await measure_render_latency(screen.page, request, ".comment", f"News {number}."))
    print_latencies("From another member's send to the comment drawn", durations_ms)


async def measure_page(browser, team, long_issue, task):
    issue = await team.owner.create_issue("A new issue")
    async with open_page(browser, team, f"/issues/{issue['key']}", ".change", "created") as (screen, _):
        print(
            f"Compressed script on first load: {await screen.page.evaluate(SCRIPT_SIZE_SCRIPT) / 1000:.0f} KB"
        )
        await measure_previews(screen)
        await measure_comment_arrival(screen, await team.add_member("Bob"), issue)
    discussion = (f"/issues/{long_issue['key']}", ".comment", "retry")
    log = (f"/issues/{task['issue']['key']}?run={task['run_id']}", ".step", f"Step {STEP_COUNT}:")
    board = ("/board", ".column:last-child .card", "of many")
    await open_and_scroll(
        browser, team, f"an issue with {COMMENT_COUNT:,} comments", discussion, ".issue-scroll", 60
    )
    await open_and_scroll(browser, team, f"a log of {STEP_COUNT:,} steps", log, ".steps", -60)
    await open_and_scroll(
        browser, team, f"a board of {ISSUE_COUNT:,} issues", board, ".column .virtual-list", 60
    )


async def main():
    async with (
        run_temporary_stack() as stack,
        create_team(stack) as team,
        launch_chromium() as browser,
    ):
        await measure_page(browser, team, *await populate_workspace(stack, team))


if __name__ == "__main__":
    asyncio.run(main())
