"""Decoding of text files, normalization of keys and names, and escaping of output."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callup_cli.client import lookup
from callup_cli.client.responses import Resource
from callup_cli.commands.attachments import extract_safe_filename
from callup_cli.errors import InvalidInputError, NotFoundError
from callup_cli.terminal import escape_control_characters
from callup_cli.ui import formatting, inputs, options, output
from callup_contracts import limits
from callup_contracts.mentions import build_mention_link

TEXT = "/note café 日本語 😀\n\n    indented\nlast"


def write_and_read(tmp_path, content):
    (tmp_path / "body.md").write_bytes(content)
    return inputs.read_text(str(tmp_path / "body.md"))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_text_is_independent_of_encoding_bom_and_line_endings(tmp_path, encoding, mark, line_end):
    assert write_and_read(tmp_path, (mark + TEXT + "\n").replace("\n", line_end).encode(encoding)) == TEXT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("fine\ncafé".encode("cp1252"), "body.md is not UTF-8 text, at line 2"),
        (b"\xef\xbb\xbf \r\n", "body.md is empty"),
        (b"text\0with zeros", "not text"),
        (b"x" * (limits.MAX_TEXT_BYTES + 1), "over the limit of 256 KiB"),
        (b"x" * (20 * limits.MAX_TEXT_BYTES), "over the limit of 256 KiB"),
    ],
    ids=["cp1252", "empty", "binary", "just over", "far over"],
)
def test_invalid_text_file_is_rejected_with_cause(tmp_path, content, message):
    with pytest.raises(InvalidInputError, match=message):
        write_and_read(tmp_path, content)


def test_size_limit_applies_to_decoded_text(tmp_path):
    text = "x\n" * (limits.MAX_TEXT_BYTES // 2 - 1) + "xx"

    assert write_and_read(tmp_path, text.replace("\n", "\r\n").encode("utf-16")) == text


@pytest.mark.parametrize("text", ["CAL-42", " CAL-42\r\n", "CAL\u201142", "CAL–42", "ＣＡＬ－４２"])
def test_pasted_key_is_normalized(text):
    assert options.parse_key(text) == "CAL-42"


@pytest.mark.parametrize("text", ["", "..", "CAL-1/comments", "CAL-1?x=1", "CAL-1#top"])
def test_key_cannot_alter_request_path(text):
    with pytest.raises(InvalidInputError):
        options.parse_key(text)


RESOURCES = [
    Resource(id=f"id{index}", name=name)
    for index, name in enumerate(["Zoë Q", "in_review", "a-b", "a b", "x", "x"])
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("zoe\u0308\u00a0q", "id0"), ("@Zoë Q", "id0"), ("In Review", "id1"), ("A B", "id3"), ("ID5", "id5")],
)
def test_name_lookup_normalizes_case_unicode_and_separators(text, expected):
    assert lookup.select_one("agent", text, RESOURCES)["id"] == expected


def test_similar_name_is_suggested_and_ambiguous_name_is_rejected():
    with pytest.raises(NotFoundError, match="Did you mean 'in_review'"):
        lookup.select_one("status", "in_reveiw", RESOURCES)
    with pytest.raises(NotFoundError, match="Did you mean 'Zoë Q'"):
        lookup.select_one("agent", "Zo", RESOURCES)
    with pytest.raises(InvalidInputError, match="id4, id5"):
        lookup.select_one("runtime", "X", RESOURCES)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(st.characters(max_codepoint=0xA0) | st.sampled_from("\u2028\u202e\u2066\udc9b")))
def test_output_has_no_control_characters_and_every_line_is_quoted(text):
    for char in escape_control_characters(text).replace("\n", "").replace("\t", ""):
        assert unicodedata.category(char) not in ("Cc", "Cs", "Zl")
        assert char not in "\u202e\u2066"
    assert all(line.startswith("  |") for line in "\n".join(output.quote_text(text)).splitlines())
    assert len(output.format_cell(text).splitlines()) == 1


@pytest.mark.parametrize("name", ["Ada", "a [b] *c*", "back\\slash"])
def test_mention_link_is_displayed_as_name(name):
    assert formatting.strip_mention_links(f"Hi {build_mention_link('agent', 'a-1', name)}!") == f"Hi @{name}!"


@pytest.mark.parametrize(
    ("disposition", "name"),
    [
        ('attachment; filename="a b.txt"', "a b.txt"),
        ("attachment; filename*=UTF-8''caf%C3%A9.txt", "café.txt"),
        ('attachment; filename="../../.bashrc"', "bashrc"),
        ("attachment; filename*=UTF-8''..%5C-rf", "rf"),
        ("attachment; filename*=UTF-8''a%1B.txt", "a_.txt"),
        ('attachment; filename=".."', ""),
        ("", ""),
    ],
)
def test_attachment_filename_is_sanitized(disposition, name):
    assert extract_safe_filename(disposition) == name
