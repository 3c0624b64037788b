"""Filters, search and cursors."""

import asyncio

import pytest

from tests.support.factories import build_actor_ref, build_issue_path

pytestmark = pytest.mark.usefixtures("no_scans")


async def list_issue_numbers(client, **filters):
    return [
        int(issue["key"].removeprefix("CAL-")) for issue in await client.list_all("/v1/issues", **filters)
    ]


async def test_filters_are_combined(team, ada):
    project = await team.owner.post("/v1/projects", {"name": "Site"})
    await team.owner.post("/v1/statuses", {"name": "QA", "category": "in_review"})
    await team.owner.create_issue(status="qa", priority="high", project_id=project["id"])
    await team.owner.create_issue(status="in_review", priority="high", assignee=build_actor_ref(ada))
    await team.owner.create_issue()

    for filters, expected in [
        ({}, [3, 2, 1]),
        ({"status": "QA"}, [1]),
        ({"status": "In Review"}, [2]),
        ({"category": "in_review"}, [2, 1]),
        ({"priority": "none"}, [3]),
        ({"assignee_id": ada["id"].upper()}, [2]),
        ({"assignee_id": "none", "priority": "high"}, [1]),
        ({"project_id": project["id"], "q": "failing"}, [1]),
        ({"project_id": "none"}, [3, 2]),
    ]:
        assert await list_issue_numbers(team.owner, limit=1, **filters) == expected, filters


async def test_search_ignores_case_accents_and_unicode_form(team):
    await team.owner.create_issue("Café login fails", description="See parse_token() on STRASSE.")
    await team.owner.create_issue("登录页面错误", description="The login is slow.")
    edited = await team.owner.create_issue("Old words")
    await team.owner.patch(build_issue_path(edited), {"title": "New words"})

    for query, expected in [
        *(
            (query, [1])
            for query in ("cafe", "CAFE\u0301", "ｃａｆ", "fails login", "token", "Straße", " cal-1 ")
        ),
        *((query, [2]) for query in ("页面", "录", "登录 slow")),
        *((query, []) for query in ("old", "login new", ".*", "CAL-9", "面页")),
        ("login", [2, 1]),
        ("new", [3]),
        (" ", [3, 2, 1]),
    ]:
        assert await list_issue_numbers(team.owner, q=query, limit=1) == expected, query


async def test_cursor_is_stable_while_issues_are_created_and_deleted(team):
    await asyncio.gather(*(team.owner.create_issue() for _ in range(9)))
    first = await team.owner.get("/v1/issues", limit=3)

    await team.owner.create_issue()
    await team.owner.delete("/v1/issues/CAL-7")
    second = await team.owner.get("/v1/issues", limit=6, cursor=first["next"])

    assert [issue["key"] for issue in first["items"] + second["items"]] == [
        f"CAL-{9 - index}" for index in range(9)
    ]
    assert second["next"] is None


async def test_small_pages_return_the_same_items(team, runtime, issue):
    root = await team.owner.post_comment(issue, "/note")
    for name in ("Ada", "Adam", "Nada", "Bea"):
        await team.owner.create_agent(name, runtime)
        await team.owner.post_comment(issue, f"@{name}", parent_id=None if name == "Bea" else root["id"])

    for path in (
        "/v1/agents",
        "/v1/names",
        "/v1/runs",
        *(build_issue_path(issue, f"/{resource}") for resource in ("runs", "comments", "timeline")),
    ):
        all_items = await team.owner.list_all(path)
        assert len(all_items) >= 4 and await team.owner.list_all(path, limit=2) == all_items, path
    thread = await team.owner.list_all(
        build_issue_path(issue, "/comments"), thread_id=root["id"], order="newest", limit=3
    )
    assert [comment["number"] for comment in thread] == [5, 4, 3, 2]
    assert [name["name"] for name in await team.owner.list_all("/v1/names", q="＠ADA")] == [
        "Ada",
        "Adam",
        "Nada",
    ]
