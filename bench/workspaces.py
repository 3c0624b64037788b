"""A workspace of any size. Bulk data is inserted directly into MongoDB, as copies of API-created records."""

import itertools
import random
from typing import get_args

from bench.common import gather_in_batches
from callup_comments.search.terms import extract_issue_terms
from callup_contracts.ids import generate_id
from callup_contracts.states import StatusCategory
from tests.support.servers import connect_mongo

_SYLLABLES = (("lo", "pa", "re", "ca", "se"), "bcdfgklmnprstv", ("in", "er", "al"))
_TERMS = ["".join(parts) for parts in itertools.product(*_SYLLABLES)]
_TEXT = "The **retry** loop in `charge.py` builds a new key each time. See [the log](/runs)."


async def enlarge_workspace(stack, team, *, issues, comments=0, agents=0, members=0):
    """Each title is two generated terms and "of many"."""
    owner, rng = team.owner, random.Random(1)
    template_issue = await owner.create_issue("A rare zebra", description="It fails.")
    agent, comment = await owner.create_agent("Model"), await owner.post_comment(template_issue, _TEXT)
    with connect_mongo(stack.settings) as mongo:
        db = mongo[f"{stack.settings.prefix}_comments"]
        issue = db.issues.find_one({"_id": template_issue["id"]})
        entry = db.entries.find_one({"_id": comment["id"]})
        comments_per_issue, counter = comments // issues, {"_id": f"{team.id}:issues"}
        last_number = db.counters.find_one_and_update(counter, {"$inc": {"count": issues}})["count"]

        def copy_issue(number):
            title = f"{' '.join(rng.sample(_TERMS, 2))} of many"
            status = rng.choice(get_args(StatusCategory))
            overrides = {
                "_id": generate_id(),
                "number": number,
                "title": title,
                "terms": extract_issue_terms(title, "It fails."),
            }
            return (
                issue
                | overrides
                | {"status_id": status, "category": status, "entries": comments_per_issue, "triggers": 0}
            )

        for start in range(last_number + 1, last_number + issues + 1, 2000):
            copies = [
                copy_issue(number) for number in range(start, min(start + 2000, last_number + issues + 1))
            ]
            db.issues.insert_many(copies)
            if comments_per_issue:
                positions = (
                    {"issue_id": issue_copy["_id"], "number": index + 1}
                    for issue_copy in copies
                    for index in range(comments_per_issue)
                )
                db.entries.insert_many(
                    entry | {"_id": generate_id(), "trigger_number": 0} | position for position in positions
                )
        revision = db.directory.find_one({"_id": team.id})["revision"] + 1
        for source, count in ((agent["id"], agents), (owner.id, members)):
            record = db.directory.find_one({"_id": source}) | {"revision": revision}
            names = [f"{record['kind']} {index}" for index in range(count)]
            if names:
                db.directory.insert_many(record | {"_id": generate_id(), "name": name} for name in names)
    # This increments the revision, so that the services load the new records.
    await owner.patch("/v1/workspace", {"name": "Enlarged"})


async def create_thread(team, count):
    """Returns an issue and its root comment, which has `count` replies, all posted through the API."""
    owner, issue = team.owner, await team.owner.create_issue("A long discussion")
    root = await owner.post_comment(issue, _TEXT)
    path, reply = f"/v1/issues/{issue['id']}/comments", {"body": _TEXT, "parent_id": root["id"]}
    await owner.wait_for_routing(
        (await gather_in_batches(count, lambda _: owner.post(path, reply)))[-1]["id"]
    )
    return issue, root
