"""The query that finds issues by their search terms."""

import asyncio

from callup_chassis.mongo.client import Collection
from callup_chassis.mongo.queries import Document
from callup_comments.search.terms import UNINDEXED_MARKER, extract_query_terms

_MAX_COUNTED_TERMS = 4
_MAX_COUNTED_ISSUES = 500


async def build_search_filter(issues: Collection, workspace_id: str, text: str) -> Document:
    """Match the issues that have all terms of `text`. MongoDB scans the index for one term: the rarest."""
    terms = sorted(extract_query_terms(text), key=len, reverse=True)
    if not terms:
        return {"terms": {"$in": []}}
    rarest_term = terms[0]
    if len(terms) > 1:
        counts = await asyncio.gather(
            *(_count_issues_with_term(issues, workspace_id, term) for term in terms[:_MAX_COUNTED_TERMS])
        )
        rarest_term = terms[counts.index(min(counts))]
    all_indexed = {"$setIsSubset": [terms, {"$ifNull": ["$terms", []]}]}
    all_unindexed = [{"$gte": [{"$indexOfBytes": ["$unindexed_terms", f" {term} "]}, 0]} for term in terms]
    return {
        "terms": {"$in": [rarest_term, UNINDEXED_MARKER]},
        "$expr": {"$or": [all_indexed, {"$and": all_unindexed}]},
    }


async def _count_issues_with_term(issues: Collection, workspace_id: str, term: str) -> int:
    """Stops counting at `_MAX_COUNTED_ISSUES`."""
    rows = await issues.aggregate(
        [
            {"$match": {"listed_in": workspace_id, "terms": term}},
            {"$limit": _MAX_COUNTED_ISSUES},
            {"$count": "issues"},
        ]
    )
    return rows[0]["issues"] if rows else 0
