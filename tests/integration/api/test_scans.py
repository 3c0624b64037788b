"""The `no_scans` check, which the other tests use, detects a collection scan."""

from tests.support.scans import record_collection_scans


async def test_query_without_an_index_is_recorded(stack, stack_operator, issue):
    with record_collection_scans(stack, app="-operator$") as scans:
        await stack_operator.db.issues.find({"_id": issue["id"]})
        await stack_operator.db.issues.find({"title": "none"})

    assert [command["filter"] for _, command in scans] == [{"title": "none"}]
