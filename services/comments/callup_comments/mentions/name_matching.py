"""Matches a typed `@name` against a workspace's names, in any letter case and Unicode normalization form."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Collection
from typing import NamedTuple
from weakref import WeakKeyDictionary

from callup_comments.mentions.markdown import Mention
from callup_contracts.directory import Agent, Directory, MentionableRecord, Squad, normalize_name
from callup_contracts.policy import can_see_agent

_EMAIL_DOMAIN = re.compile(r"(?<=[\w.%+-])@[A-Za-z0-9-]{1,63}\.[a-z]{2}")
_UNSPACED_CHARACTER = re.compile("[\u0e00-\u0eff\u1100-\u11ff\u20e3\ufe00-\ufe0f]")
"""Thai, Lao, decomposed Korean, and the combining marks that end an emoji."""
_MAX_TYPED_NAME_LENGTH = 256
"""More than a name's limit, because typed text may be decomposed or contain extra whitespace."""


class NameMatch(NamedTuple):
    end: int
    """The index after the name's last character."""
    mention: Mention
    name: str
    """The name as the directory spells it."""


class _NameIndex(NamedTuple):
    revision: int
    records: dict[str, MentionableRecord]
    """By normalized name."""
    sorted_names: list[str]
    """The keys of `records`, and `all`."""


_name_indexes: WeakKeyDictionary[Directory, _NameIndex] = WeakKeyDictionary()


class NameMatcher:
    """Matches only the names that all of `actor_ids` may see."""

    def __init__(self, directory: Directory, actor_ids: Collection[str]) -> None:
        self._directory = directory
        self._actor_ids = actor_ids
        self._index = _get_name_index(directory)

    def match_longest_name(self, text: str, start: int) -> NameMatch | None:
        names = self._index.sorted_names
        longest_match, prefix = None, ""
        for end in range(start + 1, min(len(text), start + _MAX_TYPED_NAME_LENGTH) + 1):
            if text[end - 1].isspace() or (end < len(text) and _is_combining_mark(text[end])):
                continue
            # An invisible character does not change the prefix, and normalizing after each is quadratic.
            if normalize_name(text[end - 1]):
                prefix = normalize_name(text[start:end])
            index = bisect_left(names, prefix)
            if index == len(names) or not names[index].startswith(prefix):
                break
            if names[index] == prefix and _is_word_boundary(text, end):
                longest_match = self._match_visible_name(prefix, end) or longest_match
        return longest_match

    def _match_visible_name(self, normalized_name: str, end: int) -> NameMatch | None:
        record = self._index.records.get(normalized_name)
        if record is None:
            return NameMatch(end=end, mention=Mention(kind="all", id="all"), name="all")
        if isinstance(record, Agent) and not can_see_agent(self._directory, record, self._actor_ids):
            return None
        return NameMatch(end=end, mention=Mention(kind=record.kind, id=record.id), name=record.name)


def is_word_character(character: str) -> bool:
    """Whether `character` continues an adjacent word. False for scripts that have no spaces between words."""
    if unicodedata.east_asian_width(character) in ("W", "H") or _UNSPACED_CHARACTER.match(character):
        return False
    return character.isalnum() or _is_combining_mark(character)


def is_email_address(text: str, at_sign_index: int) -> bool:
    preceding = text[max(0, at_sign_index - 2) : at_sign_index]
    return (
        is_word_character(preceding[-1])
        or (preceding[-1] in "_+" and is_word_character(preceding[0]))
        or bool(_EMAIL_DOMAIN.match(text, at_sign_index))
    )


def _get_name_index(directory: Directory) -> _NameIndex:
    """Includes archived names until they are reused, so that their mention is refused and does not fall
    through to the assignee."""
    index = _name_indexes.get(directory)
    if index is None or index.revision != directory.revision:
        archivable_records: list[Agent | Squad] = [*directory.agents.values(), *directory.squads.values()]
        archived_records = sorted(
            (record for record in archivable_records if record.archived), key=lambda record: record.revision
        )
        records = {normalize_name(record.name): record for record in archived_records} | directory.names
        index = _NameIndex(
            revision=directory.revision, records=records, sorted_names=sorted({*records, "all"})
        )
        _name_indexes[directory] = index
    return index


def _is_combining_mark(character: str) -> bool:
    """Whether `character` modifies the previous one, as an accent or a decomposed Korean vowel does."""
    return (
        unicodedata.category(character)[0] == "M"
        or "\u1160" <= character <= "\u11ff"
        or character in "\uff9e\uff9f"
    )


def _is_word_boundary(text: str, end: int) -> bool:
    following = text[end : end + 2]
    if len(following) == 2 and following[0] in "/-_" and is_word_character(following[1]):
        return False
    return not (following and is_word_character(following[0]) and is_word_character(text[end - 1]))
