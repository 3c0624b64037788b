"""Gives each quick action a version. Version 0 means that a document has not been stored yet."""

from callup_chassis.service import Service

_BATCH_SIZE = 1000


async def migrate(service: Service) -> None:
    quick_actions = service.mongo.get_collection("comments", "quick_actions")
    last_id = ""
    while documents := await quick_actions.find(
        {"_id": {"$gt": last_id}}, {"_id": 1}, sort={"_id": 1}, limit=_BATCH_SIZE
    ):
        unversioned = {
            "_id": {"$in": [document["_id"] for document in documents]},
            "version": {"$exists": False},
        }
        await quick_actions.update(unversioned, {"$set": {"version": 1}})
        last_id = documents[-1]["_id"]
