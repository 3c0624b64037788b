"""A page object: the locators and actions that the browser tests share."""

import re

from playwright.async_api import expect

from tests.e2e.web.chromium import WEB_DIRECTORY

DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 390, "height": 800}
CSRF_HEADERS = {"X-Callup-CSRF": "1"}


async def sign_in(context, member):
    """Set a session cookie with no origin key. The page accepts one only if it has never had a session."""
    link = await member.post("/v1/sign-in-links")
    response = await context.request.post(
        f"{member.url}/v1/sessions/link", data={"code": link["code"]}, headers=CSRF_HEADERS
    )
    assert response.ok, await response.text()


class PageObject:
    def __init__(self, page):
        self.page = page
        self.comment_editor = page.get_by_role("textbox", name="Comment", exact=True)
        self.preview = page.get_by_role("region", name="Trigger preview")
        self.timeline = page.get_by_role("region", name="Timeline")
        self.log = page.get_by_role("region", name="Execution log")
        self.dialog = page.get_by_role("dialog").last
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("console", self._record_csp_violation)

    def _record_csp_violation(self, message):
        if "Content Security Policy" in message.text:
            self.errors.append(message.text)

    def get_button(self, name, within=None):
        """Match the accessible name exactly, or the label of a picker that is named "label: value"."""
        return (within or self.page).get_by_role("button", name=re.compile(f"^{re.escape(name)}(:|$)"))

    def get_comment(self, text):
        return self.timeline.get_by_role("article").filter(has_text=text)

    def get_issue(self, issue):
        return self.page.get_by_role("article", name=issue["key"], exact=True)

    def get_option(self, name):
        return self.page.get_by_role("option", name=re.compile(f"^{re.escape(name)}"))

    async def expect_text(self, text, within=None):
        await expect((within or self.page).get_by_text(text).first).to_be_visible()

    async def select_option(self, picker, option, within=None):
        await self.get_button(picker, within).click()
        await self.get_option(option).click()

    async def fill_fields(self, within=None, **fields):
        for label, value in fields.items():
            await (within or self.page).get_by_label(label.replace("_", " "), exact=True).fill(value)

    async def type_comment(self, text):
        await self.comment_editor.focus()
        await self.page.keyboard.insert_text(text)

    async def insert_mention(self, name):
        await self.comment_editor.press_sequentially(f"@{name[:2]}")
        await self.get_option(name).click()

    async def send_comment(self):
        await self.get_button("Send").click()
        await expect(self.get_button("Send")).to_be_disabled()
        await self.expect_text("Leave a comment")

    async def list_accessibility_violations(self):
        """Run axe on the current page, and describe its serious and critical violations."""
        if not await self.page.evaluate("'axe' in window"):
            await self.page.evaluate((WEB_DIRECTORY / "node_modules/axe-core/axe.min.js").read_text())
        violations = await self.page.evaluate(
            "axe.run({resultTypes: ['violations']}).then((r) => r.violations)"
        )
        return [
            f"{violation['id']}: {node['html'][:200]}: {node['failureSummary']}"
            for violation in violations
            if violation["impact"] in ("serious", "critical")
            for node in violation["nodes"]
        ]
