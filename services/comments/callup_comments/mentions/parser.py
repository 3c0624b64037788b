"""Parses a comment or description: the `/note` prefix, its mentions, and typed names replaced by links."""

import re
from collections.abc import Collection, Generator
from dataclasses import dataclass, field

from callup_chassis.http.throttling import cpu_throttle
from callup_comments.mentions.markdown import Mention, TextRange, scan_markdown
from callup_comments.mentions.name_matching import NameMatcher, is_email_address, is_word_character
from callup_contracts import limits
from callup_contracts.directory import Directory, Ref, normalize_name
from callup_contracts.mentions import build_mention_link

_AT_SIGN = re.compile("[@＠]")
_AT_SIGN_OR_URL = re.compile(
    r"(?:://|\bwww\.|(?<=\w)\.[a-z]{2,24}/)[^\s\u3000-\u303f\uff00-\uffef]*|([@＠])(?=[^\s@＠])",
    re.IGNORECASE,
)
"""Group 1 is set for an at sign. A URL ends at whitespace or at full-width punctuation."""
_UNKNOWN_NAME = re.compile(r"\w[\w-]{0,63}+(?!/\w|\.\w)")
_NOTE_PREFIX = re.compile(r"[\s\u200b-\u200f\u2060\ufeff]*+(.{5})(.?)")
_LONG_LINE_PREFIX = re.compile(rf"^[ \t>*+\-0-9.)]{{{limits.MAX_NESTING_PREFIX_LENGTH + 1},}}", re.MULTILINE)
_CONTAINER_MARKERS = re.compile(r"(?:[ \t]*+(?:>|(?:[*+-]|[0-9]{1,9}[.)])(?![^ \t])))*+")
_MAX_WARNINGS = 10
_SMALL_TEXT_CHARACTERS = 2048


class TextLimitError(Exception):
    """The text exceeds a limit. The message completes a sentence that starts "A comment" or similar."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ParsedText:
    body: str
    """The text with each typed name replaced by its mention link."""
    note: bool = False
    mentions: list[Ref] = field(default_factory=list)
    """In text order, without duplicates."""
    mentions_all: bool = False
    warnings: list[str] = field(default_factory=list)


async def parse_markdown(
    body: str, directory: Directory, actor_ids: Collection[str], *, caller_id: str
) -> ParsedText:
    """Raises TextLimitError. A long `body` is parsed in time slices, queued behind `caller_id`'s others."""
    return await cpu_throttle.run_incrementally(
        caller_id,
        parse_incrementally(body, directory, actor_ids),
        is_small=len(body) <= _SMALL_TEXT_CHARACTERS,
    )


async def parse_markdown_or_note(
    body: str, directory: Directory, actor_ids: Collection[str], *, caller_id: str
) -> ParsedText:
    """For text that cannot be rejected: a `body` that exceeds a limit becomes a note with no mentions."""
    try:
        return await parse_markdown(body, directory, actor_ids, caller_id=caller_id)
    except TextLimitError:
        return ParsedText(body=body, note=True)


def parse_incrementally(
    body: str, directory: Directory, actor_ids: Collection[str]
) -> Generator[None, None, ParsedText]:
    """Yields wherever parsing may be suspended."""
    is_note = _has_note_prefix(body)
    yield from _check_nesting_depth(body)
    if not (_AT_SIGN.search(body) or "://" in body):
        return ParsedText(body=body, note=is_note)
    collector = _MentionCollector(NameMatcher(directory, actor_ids))
    source, parts, copied_length = body.encode(), [], 0
    for token in scan_markdown(source):
        yield
        if token is None:
            continue
        if not isinstance(token, TextRange):
            collector.add_mention(token)
            continue
        text = source[token.start : token.end].decode()
        is_escaped = source[token.start - 1 : token.start] == b"\\"
        linked_text = yield from collector.link_names(text, is_escaped=is_escaped)
        if linked_text != text:
            parts += [source[copied_length : token.start].decode(), linked_text]
            copied_length = token.end
    mentions = dict.fromkeys(collector.mentions)
    return ParsedText(
        body="".join([*parts, source[copied_length:].decode()]),
        note=is_note,
        mentions=[Ref(type=mention.kind, id=mention.id) for mention in mentions if mention.kind != "all"],
        mentions_all=any(mention.kind == "all" for mention in mentions),
        warnings=[
            f"@{name} matches no name that you can mention, so it stays plain text."
            for name in collector.unknown_names
        ],
    )


def _check_nesting_depth(body: str) -> Generator[None]:
    for prefix in _LONG_LINE_PREFIX.finditer(body):
        yield
        markers = _CONTAINER_MARKERS.match(prefix[0])
        if markers and markers.end() > limits.MAX_NESTING_PREFIX_LENGTH:
            line_number = body.count("\n", 0, prefix.start()) + 1
            raise TextLimitError(
                f"may start a line with at most {limits.MAX_NESTING_PREFIX_LENGTH} characters of quote and "
                f"list markers, and line {line_number} has {markers.end()}."
            )


def _has_note_prefix(body: str) -> bool:
    prefix = _NOTE_PREFIX.match(body)
    if prefix is None or normalize_name(prefix[1]) != "/note":
        return False
    next_character = prefix[2]
    return not (next_character and (next_character in "_/-" or is_word_character(next_character)))


class _MentionCollector:
    def __init__(self, matcher: NameMatcher) -> None:
        self._matcher = matcher
        self.mentions: list[Mention] = []
        self.unknown_names: dict[str, None] = {}
        """An ordered set."""

    def add_mention(self, mention: Mention) -> None:
        self.mentions.append(mention)
        if len(self.mentions) > limits.MAX_MENTIONS:
            raise TextLimitError(f"may contain at most {limits.MAX_MENTIONS} mentions.")

    def link_names(self, text: str, *, is_escaped: bool) -> Generator[None, None, str]:
        """Return `text` with links for its typed names. `is_escaped` means that a backslash precedes it."""
        parts, copied_length = [], 0
        for candidate in _AT_SIGN_OR_URL.finditer(text):
            yield
            index = candidate.start()
            if not candidate[1] or index < copied_length or (is_escaped and index == 0):
                continue
            if index > copied_length and is_email_address(text, index):
                continue
            if match := self._matcher.match_longest_name(text, index + 1):
                self.add_mention(match.mention)
                preceding = text[copied_length:index]
                # An unescaped exclamation mark would turn the link into an image.
                if preceding.endswith("!") and not (is_escaped and index == 1):
                    preceding = preceding[:-1] + "\\!"
                parts += [preceding, build_mention_link(match.mention.kind, match.mention.id, match.name)]
                copied_length = match.end
            elif len(self.unknown_names) < _MAX_WARNINGS and (name := _UNKNOWN_NAME.match(text, index + 1)):
                self.unknown_names[name[0]] = None
        return "".join([*parts, text[copied_length:]])
