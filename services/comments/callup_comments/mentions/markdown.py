"""Scans Markdown for mention links, and for the plain text in which a typed `@name` is a mention."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, cast

import pyromark

_MENTION_URL = re.compile(r"mention://(agent|squad|member|all)/([0-9a-z-]{1,64})")
_HTML_MARKUP = re.compile(
    rb"<!--.*?(?:-->|\Z)|<(pre|code|script|style)\b.*?(?:</\1>|\Z)|<[^<>]*>|<", re.DOTALL | re.IGNORECASE
)
_UNMASKED_BYTES = re.compile(b"[^\1]+")
_LINK_TAGS = ("Link", "Image")
_IGNORED_TAGS = ("BlockQuote", "CodeBlock", "HtmlBlock", *_LINK_TAGS)

type MentionKind = Literal["agent", "squad", "member", "all"]


class Mention(NamedTuple):
    kind: MentionKind
    id: str


class TextRange(NamedTuple):
    """Byte offsets of plain text in the UTF-8 source."""

    start: int
    end: int


def scan_markdown(source: bytes) -> Iterator[TextRange | Mention | None]:
    """Yield mention links and plain text in source order, skipping code, quotes and HTML markup.

    Also yields None for each parser event, so that the caller can suspend in a long text.
    """
    ignored_depth = start = end = 0
    events: Any = pyromark.events_with_range(source.decode())
    for event, offsets in events:
        yield None
        if isinstance(event, str):
            continue
        [(event_type, tag)] = event.items()
        is_plain_text = event_type == "Text" and not ignored_depth
        if is_plain_text and offsets["start"] == end:
            end = offsets["end"]
            continue
        if start != end:
            yield TextRange(start=start, end=end)
        start, end = (offsets["start"], offsets["end"]) if is_plain_text else (0, 0)
        if event_type in ("Start", "End"):
            tag_name = tag if isinstance(tag, str) else next(iter(tag))
            if event_type == "Start" and not ignored_depth:
                if tag_name in _LINK_TAGS:
                    if url := _MENTION_URL.fullmatch(tag[tag_name]["dest_url"].lower()):
                        yield Mention(kind=cast(MentionKind, url[1]), id=url[2])
                elif tag_name == "HtmlBlock":
                    yield from _scan_html_block(source[offsets["start"] : offsets["end"]], offsets["start"])
            if tag_name in _IGNORED_TAGS:
                ignored_depth += 1 if event_type == "Start" else -1
    if start != end:
        yield TextRange(start=start, end=end)


def _scan_html_block(block: bytes, offset: int) -> Iterator[TextRange | Mention | None]:
    """CommonMark includes the text next to a tag in the HTML block. Masking the markup preserves offsets."""
    masked_block = _HTML_MARKUP.sub(lambda markup: b"\1" * len(markup[0]), block)
    for token in scan_markdown(masked_block):
        if isinstance(token, TextRange):
            yield None
            for text in _UNMASKED_BYTES.finditer(masked_block, token.start, token.end):
                yield TextRange(start=offset + text.start(), end=offset + text.end())
        else:
            yield token
