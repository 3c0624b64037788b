"""Fixtures for the browser tests."""

from contextlib import AsyncExitStack

import pytest
from playwright.async_api import expect

from tests.e2e.web.chromium import ChromiumNotFoundError, launch_chromium
from tests.e2e.web.page_object import DESKTOP, PageObject, sign_in
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS


@pytest.fixture(scope="package")
async def browser():
    expect.set_options(timeout=DEFAULT_TIMEOUT_SECONDS * 1000)
    async with AsyncExitStack() as exit_stack:
        try:
            chromium = await exit_stack.enter_async_context(launch_chromium())
        except ChromiumNotFoundError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        yield chromium


@pytest.fixture
async def open_page(browser, team):
    """Open a URL in a new browser context, signed in as `member`, or signed out if that is None.

    The test fails if the page throws an error or violates its content security policy.
    """
    screens = []

    async def open_in_new_context(url, member=team.owner, **options):
        # Playwright waits for animations to end before it clicks, and rendering them costs CPU time.
        defaults = {"base_url": team.url, "viewport": DESKTOP, "reduced_motion": "reduce"}
        context = await browser.new_context(**defaults | options)
        context.set_default_timeout(DEFAULT_TIMEOUT_SECONDS * 1000)
        screen = PageObject(await context.new_page())
        screens.append(screen)
        if member:
            await sign_in(context, member)
        await screen.page.goto(url)
        return screen

    yield open_in_new_context
    for screen in screens:
        await screen.page.context.close()
    assert [error for screen in screens for error in screen.errors] == []


@pytest.fixture
async def running_task(team, runtime, ada, issue):
    """The task frame of a run of Ada's that is in progress on `issue`."""
    await team.owner.post_comment(issue, "@Ada get going")
    return await runtime.start_next_run()


@pytest.fixture
async def screen(open_page, issue):
    """The page of `issue`, signed in as the owner."""
    return await open_page(f"/issues/{issue['key']}")
