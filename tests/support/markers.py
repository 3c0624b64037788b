"""Searches every collection of a stack for a marker string."""

import asyncio

from bson.raw_bson import RawBSONDocument

from tests.support.servers import connect_mongo, list_database_names
from tests.support.waiting import wait_until


def find_marker(stack, marker):
    """The collections that contain `marker` in any field, as `service.collection`."""
    matches = set()
    with connect_mongo(stack.settings, document_class=RawBSONDocument) as mongo:
        for database_name in list_database_names(mongo, stack.settings):
            database = mongo[database_name]
            for name in database.list_collection_names():
                batches = () if name.startswith("system.") else database[name].find_raw_batches()
                if any(marker.encode() in batch for batch in batches):
                    matches.add(f"{database_name.removeprefix(f'{stack.settings.prefix}_')}.{name}")
    return matches


async def wait_until_erased(stack, marker):
    await wait_until(
        lambda: asyncio.to_thread(find_marker, stack, marker),
        lambda collection_names: not collection_names,
    )
