"""A page ends at 8 MiB, and its cursor leads to the rest."""

import json

import pytest

from callup_contracts import limits

pytestmark = pytest.mark.usefixtures("no_scans")


async def read_pages(client, path, **params):
    pages = [await client.get(path, limit=500, **params)]
    while cursor := pages[-1]["next"]:
        pages.append(await client.get(path, limit=500, cursor=cursor, **params))
    return [page["items"] for page in pages]


@pytest.mark.parametrize(("character", "large_count"), [("x", 34), ("\x01", 7)])
async def test_page_of_large_comments_ends_at_the_limit_and_none_is_lost(team, issue, character, large_count):
    path = f"/v1/issues/{issue['id']}/comments"
    bodies = [f"{index}".ljust(limits.MAX_TEXT_BYTES, character) for index in range(large_count)]
    bodies = ["first", *bodies[:3], "between", *bodies[3:], "last"]
    for body in bodies:
        await team.owner.post(path, {"body": body})

    for order, expected in (("oldest", bodies), ("newest", bodies[::-1])):
        pages = await read_pages(team.owner, path, order=order)

        assert len(pages) == 2
        assert all(len(json.dumps(page)) <= limits.MAX_PAGE_BYTES for page in pages)
        assert [comment["body"] for page in pages for comment in page] == expected


async def test_page_of_directory_records_ends_at_the_limit(team):
    names = [f"Project {index}" for index in range(90)]
    for name in names:
        await team.owner.post("/v1/projects", {"name": name, "description": "\x01" * 16_000})

    pages = await read_pages(team.owner, "/v1/projects")

    assert len(pages) == 2
    assert sorted(project["name"] for page in pages for project in page) == sorted(names)
