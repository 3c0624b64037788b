"""Extracts the search terms of an issue or a query: whole words, without letter case or accents."""

import asyncio
import re
import unicodedata
from collections.abc import Iterator

from callup_chassis.mongo.queries import Document
from callup_contracts.directory import normalize_name

MAX_INDEXED_TERMS = 1000
"""Each term is an index key that its transaction writes. An issue with more terms gets the one key
`UNINDEXED_MARKER` instead, and every search in its workspace scans its `unindexed_terms` string."""
UNINDEXED_MARKER = "*"
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Scripts with no spaces between words. They are indexed as unigrams and bigrams."""
_TOKEN = re.compile(f"([{_UNSPACED_SCRIPTS}]+)|([^\\W_{_UNSPACED_SCRIPTS}]+)")
_ACCENT = re.compile("[\u0300-\u036f]")
_LONG_MARK_SEQUENCE = re.compile(r"(?:[^\w\s]|[\uff9e\uff9f]){32}")
"""Normalizing a sequence of combining marks takes quadratic time, and no word has this many."""
_MAX_TERM_LENGTH = 40
_TERMS_BEFORE_YIELD = 100
_SEGMENT_LENGTH = 512
_SEGMENT_OVERLAP = 128

type _Token = tuple[str, str]
"""The groups of a `_TOKEN` match: text in an unspaced script, and a word. One of them is empty."""


class TermIndexer:
    """Builds issues' search fields for one transaction. Issues with the same description share the work."""

    def __init__(self) -> None:
        self._terms_by_description: dict[str, set[str]] = {}

    async def build_fields(self, title: str, description: str) -> Document:
        if description not in self._terms_by_description:
            self._terms_by_description[description] = await _extract_terms_in_segments(description)
        terms = self._terms_by_description[description].union(extract_issue_terms(title, ""))
        if len(terms) > _TERMS_BEFORE_YIELD:
            await asyncio.sleep(0)
        if len(terms) <= MAX_INDEXED_TERMS:
            return {"terms": list(terms), "unindexed_terms": None}
        return {"terms": [UNINDEXED_MARKER], "unindexed_terms": f" {' '.join(terms)} "}


def extract_issue_terms(title: str, description: str) -> list[str]:
    """Includes the prefixes of the words in `title`, for search-as-you-type."""
    prefixes = (term[:length] for term in extract_query_terms(title) for length in range(1, len(term)))
    return list(_extract_terms(f"{title}\n{description}").union(prefixes))


def extract_query_terms(text: str) -> list[str]:
    return _convert_tokens_to_terms(_split_tokens(text))


def estimate_index_keys(title_length: int, description_length: int) -> int:
    """A title has up to one term per character, and a description about one per three."""
    return min(title_length + description_length // 3, MAX_INDEXED_TERMS)


async def _extract_terms_in_segments(text: str) -> set[str]:
    """Yields to the event loop between segments."""
    terms: set[str] = set()
    for index, segment in enumerate(_split_segments(text)):
        if index:
            await asyncio.sleep(0)
        terms |= _extract_terms(segment)
    return terms


def _split_segments(text: str) -> Iterator[str]:
    """Splits at a separator. Where there is none, segments overlap, so that each term is whole in one."""
    start = 0
    while (end := start + _SEGMENT_LENGTH) < len(text):
        separator_index = max(text.rfind(separator, start + 1, end) for separator in " \n,")
        if separator_index < 0:
            yield text[start:end]
            start = end - _SEGMENT_OVERLAP
        else:
            yield text[start:separator_index]
            start = separator_index
    yield text[start:]


def _extract_terms(text: str) -> set[str]:
    tokens = _split_tokens(text)
    unigrams = (character for unspaced_text, _ in tokens for character in unspaced_text)
    return {*_convert_tokens_to_terms(tokens), *unigrams}


def _convert_tokens_to_terms(tokens: list[_Token]) -> list[str]:
    terms = []
    for unspaced_text, word in tokens:
        if word:
            terms.append(word[:_MAX_TERM_LENGTH])
        else:
            terms += [unspaced_text[index : index + 2] for index in range(max(1, len(unspaced_text) - 1))]
    return list(dict.fromkeys(terms))


def _split_tokens(text: str) -> list[_Token]:
    decomposed = unicodedata.normalize("NFD", normalize_name(_LONG_MARK_SEQUENCE.sub(" ", text)))
    return _TOKEN.findall(unicodedata.normalize("NFC", _ACCENT.sub("", decomposed)))
