"""Moves live sessions and sign-in links from the directory to `sessions`, and deletes the others."""

from callup_chassis.clock import get_current_time
from callup_chassis.mongo.queries import Document
from callup_chassis.outbox.transaction import Transaction
from callup_chassis.service import Service

_BATCH_SIZE = 500


async def migrate(service: Service) -> None:
    directory = service.mongo.get_collection("comments", "directory").without_timeout()
    sessions = service.mongo.get_collection("comments", "sessions")
    query: Document = {"kind": "token", "purpose": {"$in": ["session", "sign_in"]}}
    last_id = ""
    while documents := await directory.find(
        query | {"_id": {"$gt": last_id}}, sort={"_id": 1}, limit=_BATCH_SIZE
    ):
        transaction = Transaction()
        for document in documents:
            if not document["removed"] and document["expires_at"] > get_current_time():
                transaction.insert(sessions, document | {"session_generation": 0})
        transaction.delete(directory, {"_id": {"$in": [document["_id"] for document in documents]}})
        await service.mongo.commit(transaction.writes)
        last_id = documents[-1]["_id"]
