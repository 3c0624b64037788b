"""Infers `Runtime.registration_token_id`, which format 1 did not store.

"Connect a computer", `callup join` and `callup start` each create a token shortly before it registers a
runtime. So the candidate is the owner's newest token that is older than the runtime. If it is neither recent
nor the owner's only one, the runtime stays unlinked until its daemon next starts.
"""

from bisect import bisect_right
from collections import defaultdict
from datetime import datetime, timedelta

from callup_chassis.mongo.queries import Document
from callup_chassis.service import Service

_MAX_TOKEN_AGE = timedelta(days=1)


async def migrate(service: Service) -> None:
    directory = service.mongo.get_collection("comments", "directory").without_timeout()
    for workspace in await directory.find({"kind": "workspace"}, {"_id": 1}):
        scope: Document = {"workspace_id": workspace["_id"]}
        tokens_by_holder: dict[str, list[Document]] = defaultdict(list)
        token_query = scope | {"kind": "token", "purpose": "member"}
        for token in await directory.find(
            token_query, {"holder_id": 1, "created_at": 1}, sort={"created_at": 1}
        ):
            tokens_by_holder[token["holder_id"]].append(token)
        runtime_query = scope | {"kind": "runtime", "removed": False, "registration_token_id": None}
        for runtime in await directory.find(runtime_query, {"owner_id": 1, "created_at": 1}):
            if token_id := infer_token_id(tokens_by_holder[runtime["owner_id"]], runtime["created_at"]):
                await directory.update({"_id": runtime["_id"]}, {"$set": {"registration_token_id": token_id}})


def infer_token_id(sorted_tokens: list[Document], registered_at: datetime) -> str | None:
    older_count = bisect_right(sorted_tokens, registered_at, key=lambda token: token["created_at"])
    if not older_count:
        return None
    newest = sorted_tokens[older_count - 1]
    is_recent = registered_at - newest["created_at"] <= _MAX_TOKEN_AGE
    return newest["_id"] if is_recent or older_count == 1 else None
