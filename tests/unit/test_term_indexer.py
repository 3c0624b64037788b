"""Search terms are extracted in segments, without losing any or blocking the event loop."""

import asyncio

import pytest

from callup_comments.search.terms import MAX_INDEXED_TERMS, TermIndexer, extract_issue_terms

WORDS = [f"wörd{index}" for index in range(5000)]


def get_terms(fields):
    return set(fields["unindexed_terms"].split() if fields["unindexed_terms"] else fields["terms"])


@pytest.mark.parametrize("word_count", [0, 900, 1100, 5000])
@pytest.mark.parametrize("separator", [" ", "\n", ","])
async def test_segments_yield_exactly_the_terms_of_the_whole_text(word_count, separator):
    description = separator.join(WORDS[:word_count])

    fields = await TermIndexer().build_fields("A title", description)

    assert get_terms(fields) == set(extract_issue_terms("A title", description))
    assert len(fields["terms"]) <= MAX_INDEXED_TERMS


@pytest.mark.parametrize(
    "description",
    ["/".join(WORDS), "".join(map(chr, range(0x4E00, 0x8000))), " " + "x" * 5000, "," * 5000],
    ids=["slashes", "unspaced script", "one long word", "separators only"],
)
async def test_text_without_separators_loses_no_term(description):
    fields = await TermIndexer().build_fields("", description)

    assert get_terms(fields) >= set(extract_issue_terms("", description))


async def test_long_description_yields_to_the_event_loop():
    task = asyncio.create_task(TermIndexer().build_fields("", "\ufdfa" * 20_000))
    iteration_count = 0
    while not task.done():
        iteration_count += 1
        await asyncio.sleep(0)

    assert iteration_count >= 10
