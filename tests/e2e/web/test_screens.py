"""Every screen has no serious axe violation and no horizontal overflow, in both themes and on mobile.

If SCREENSHOTS is set to a directory, a screenshot of each screen is saved there.
"""

import os
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.e2e.web.page_object import DESKTOP, PHONE
from tests.support.steps import send_steps

ISSUES = [
    ("Move session storage to the new cluster", "backlog", "low"),
    ("Document the webhook retry policy", "backlog", "none"),
    ("Search ignores accents in customer names", "todo", "medium"),
    ("Upgrade the payment provider's SDK", "todo", "high"),
    ("Rate-limit the public export endpoint", "in_review", "medium"),
    ("Invoice totals are off by a cent in CHF", "blocked", "urgent"),
    ("Drop the legacy coupon tables", "done", "low"),
]
AGENT_REPLY = """The retry loop builds a new key on each attempt, so the provider sees two charges:

```python
for attempt in range(3):
    key = uuid4()  # a new key every time
    gateway.charge(order, idempotency_key=key)
```

I can derive the key from the order instead. Shall I?"""
STEPS = [
    "I'll derive the key from the order, then add a test that times out on the first attempt.",
    {"kind": "tool_call", "tool": "Edit", "text": "checkout/charge.py"},
    {"kind": "tool_call", "tool": "Bash", "text": "pytest tests/checkout -q"},
    {"kind": "tool_result", "text": "........................\n24 passed in 1.92s"},
    "Charges are fixed. Refunds share the loop, so I'm changing `refund.py` in the same way.",
]
SETTINGS_SECTIONS = (
    "preferences",
    "account",
    "tokens",
    "agents",
    "squads",
    "runtimes",
    "quick-actions",
    "general",
    "members",
    "projects",
    "statuses",
)


async def seed_workspace(team, runtime, ada):
    bob, grace = (
        await team.add_member("Bob"),
        await team.owner.create_agent("Grace", runtime, description="Reviews pull requests"),
    )
    await team.owner.post("/v1/squads", {"name": "Platform", "leader_id": ada["id"]})
    await team.owner.patch("/v1/workspace", {"name": "Acme"})
    await team.owner.request("PUT", "/v1/me/password", {"password": "a long password"})
    action = {"name": "Review", "body": "List the risks.", "target": {"type": "agent", "id": grace["id"]}}
    await team.owner.post("/v1/quick-actions", action)
    project = await team.owner.post("/v1/projects", {"name": "Checkout"})
    for title, status, priority in ISSUES:
        assignee = {"type": "member", "id": bob.id} if priority == "medium" else None
        await team.owner.create_issue(title, status=status, priority=priority, assignee=assignee)
    await team.owner.create_issue(
        "Speed up the nightly report", status="in_progress", assignee={"type": "agent", "id": grace["id"]}
    )
    await runtime.send(
        "approval_request",
        run_id=(await runtime.start_next_run())["run_id"],
        approval={"id": "a", "tool": "Bash", "detail": "make migrate"},
    )

    issue = await team.owner.create_issue(
        "Checkout charges twice after a timeout",
        description="Three customers were charged twice this week, each after a `504` from the provider.",
        status="in_progress",
        priority="urgent",
        project_id=project["id"],
        assignee={"type": "agent", "id": ada["id"]},
    )
    await runtime.finish_run(await runtime.start_next_run(), output=AGENT_REPLY)
    return issue, bob


async def start_steered_run(runtime, issue, bob, screen):
    await screen.get_button("Reply", screen.get_comment("Shall I?")).click()
    await screen.type_comment("Yes, go ahead.")
    await screen.send_comment()
    task = await runtime.start_next_run()
    await send_steps(runtime, task, *STEPS)
    await runtime.send("usage", run_id=task["run_id"], usage={"input_tokens": 18_400, "output_tokens": 2100})
    steer = await bob.post_comment(issue, "@Ada refunds use the same loop.")
    await runtime.receive_frame("steer")
    await runtime.send("steer_read", run_id=task["run_id"], comment_id=steer["id"], step=4)
    await screen.expect_text("Read by Ada")


async def seed_chat(team, runtime, ada):
    chat = await team.owner.post("/v1/chats", {"agent_id": ada["id"]})
    await team.owner.post(f"/v1/chats/{chat['id']}/messages", {"body": "Why would a retry charge twice?"})
    await send_steps(runtime, await runtime.start_next_run(), AGENT_REPLY)
    await team.owner.post(f"/v1/chats/{chat['id']}/messages", {"body": "And refunds?"})
    return chat["id"]


@pytest.mark.parametrize(
    ("variant", "theme", "viewport"),
    [("light", "light", DESKTOP), ("dark", "dark", DESKTOP), ("phone", "light", PHONE)],
)
async def test_screens_are_accessible_and_fit_viewport(
    team, runtime, ada, open_page, variant, theme, viewport
):
    screen = await open_page(
        "/", color_scheme=theme, viewport=viewport, has_touch=viewport is PHONE, is_mobile=viewport is PHONE
    )
    page, violations = screen.page, {}

    async def check_screen(name, expected_text, path=None):
        if path:
            await page.evaluate("(path) => history.pushState(null, '', path)", path)
        await expect(page.get_by_text(expected_text).filter(visible=True).first).to_be_visible()
        violations[name] = await screen.list_accessibility_violations()
        if await page.evaluate("document.documentElement.scrollWidth") > viewport["width"]:
            violations[name].append("scrollWidth exceeds the viewport width.")
        if output_directory := os.environ.get("SCREENSHOTS"):
            await page.screenshot(path=Path(output_directory) / f"{name}-{variant}.png")

    await check_screen("empty", "Three steps")
    issue, bob = await seed_workspace(team, runtime, ada)
    # Setting the password in seed_workspace revoked the browser's session.
    await page.goto((await team.owner.post("/v1/sign-in-links"))["url"])
    await page.wait_for_url("/issues")
    await page.goto(f"/issues/{issue['key']}")
    await start_steered_run(runtime, issue, bob, screen)
    await screen.comment_editor.press_sequentially("@")
    await check_screen("mention", "Notify every member")
    await screen.get_option("Ada").click()
    await screen.type_comment("add a line to the changelog too")
    await check_screen("issue", "Add to current run")
    await screen.get_button("Delivery to Ada").click()
    await check_screen("choices", "Stop and start over")
    await page.keyboard.press("Escape")
    await screen.select_option("Assignee", "Platform")
    await check_screen("start", "Start work now?")
    await page.keyboard.press("Escape")
    await screen.get_comment("same loop").get_by_role("link", name="View run").click()
    await check_screen("log", "24 passed")

    await check_screen("list", "9 issues", "/issues")
    await screen.get_button("New issue", page.get_by_role("main")).click()
    await check_screen("new-issue", "Create issue")
    await page.keyboard.press("Escape")
    await check_screen("board", "Move session storage", "/board")
    await check_screen("inbox", "needs your approval", "/inbox")
    await check_screen("runs", "Completed", "/runs")
    await page.get_by_role("link", name="Grace").click()
    await check_screen("approval", "make migrate")
    await check_screen("chat", "Queued", f"/chats/{await seed_chat(team, runtime, ada)}")
    await check_screen("reply", "The retry loop")
    await check_screen("chats", "Chat with Ada", "/chats")
    for name in SETTINGS_SECTIONS:
        await check_screen(name, "Settings", f"/settings/{name}")
    await check_screen("agent", "Daily token budget", f"/settings/agents/{ada['id']}")
    await check_screen("join", "Join your team", "/join")
    await page.context.clear_cookies()
    await page.goto("/")
    await check_screen("sign-in", "Sign in to Callup")
    assert {name: descriptions for name, descriptions in violations.items() if descriptions} == {}
