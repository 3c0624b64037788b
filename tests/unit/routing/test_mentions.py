"""Parsing a comment: the note prefix, mention links, typed names, and plain text."""

import random
import time
import tracemalloc
import unicodedata
from dataclasses import replace

import pytest

from callup_comments.mentions.parser import ParsedText, TextLimitError
from callup_comments.search.terms import extract_issue_terms
from callup_contracts import limits
from callup_contracts.api.common import normalize_text
from callup_contracts.mentions import build_mention_link
from tests.support.markdown import parse_comment
from tests.unit.routing.directory_factories import build_agent, build_directory

NAMES = {
    "lovelace": "Ada Lovelace",
    "zoe": "Zoë",
    "ming": "小明",
    "han": "한별",
    "ram": "राम",
    "plus": "C++",
    "beta": "Bot [beta]",
    "snake": "code_review_bot",
    "street": "Straße",
    "rnd": "R&D",
}
DIRECTORY = build_directory(*(build_agent(name, id=key) for key, name in NAMES.items()))
ADA = "[@Ada](mention://agent/ada)"


def parse_body(body, actor_id="max"):
    return parse_comment(normalize_text(body), DIRECTORY, [actor_id])


def get_mentioned_ids(body, actor_id="max"):
    return " ".join(ref.id for ref in parse_body(body, actor_id).mentions)


def normalize_nfd(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (ADA, "ada"),
        ("[@Bea](mention://agent/ada)", "ada"),
        ("[@A [b] c](mention://agent/ada)", "ada"),
        ("[x](MENTION://Agent/ADA)", "ada"),
        (f"Go!{ADA}", "ada"),
        ("[@Core](mention://squad/core) [@Max](mention://member/max)", "core max"),
        ("[CAL-1](mention://issue/1)", ""),
        ("[@Ada](mention://issue/1)", ""),
        (f"@Bea {ADA} @Cy @bea", "bea ada cy"),
    ],
)
def test_link_target_determines_the_mention(body, expected):
    assert get_mentioned_ids(body) == expected


@pytest.mark.parametrize(
    "body",
    [
        *("@Ada", "@ada", "@ADA", "＠Ada"),
        *("＠Ａｄａ", "\ufeff@Ada", "hi\u00a0@Ada\u00a0there", "a\r\n@Ada\r\nb", "a\r@Ada"),
        *("@Ada, hi", "@Ada: hi", "(@Ada)", "[@Ada]", '"@Ada"', "“@Ada”"),
        *("@Ada's turn", "@Ada?", "Go!@Ada", "cc:@Ada."),
        *("**@Ada**", "_@Ada_", "~~@Ada~~", "**hi**@Ada"),
        *("# @Ada", "- @Ada", "1. a\n   - @Ada", "| @Ada |", "@Ada - go"),
        *("请@Ada看看", "@Adaさん", "@Ada님", normalize_nfd("안녕@Ada"), normalize_nfd("これが@Ada")),
        *("ได้@Ada", "❤️@Ada", "@Ada👍"),
        *("@\u2068Ada\u2069", "@\u200bAda", "@A\u00adda"),
        *("\\\\@Ada", "\\!@Ada", "`a` @Ada `b`", "` @Ada"),
        *("> quoted\n\n@Ada", "```\na\n```\n@Ada"),
        *("<!-- a --> @Ada", "<details>\n@Ada\n</details>", "<br>\n@Ada"),
        *("见https://example.com，@Ada 请看", "https://example.com @Ada", "awww.@Ada", "@Ada Love"),
    ],
)  # fmt: skip
def test_typed_name_is_stored_as_its_link(body):
    parsed = parse_body(body)

    assert (get_mentioned_ids(body), parsed.warnings) == ("ada", [])
    assert ADA in parsed.body
    assert f"!{ADA}" not in parsed.body.replace("\\!", "")
    assert parse_body(parsed.body) == parsed


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("@Ada Lovelace go", "lovelace"),
        ("@ada\u00a0 LOVELACE", "lovelace"),
        ("@Ada Lovelaces", "ada"),
        ("@Zoë", "zoe"),
        (normalize_nfd("@ZOË"), "zoe"),
        ("请@小明看看", "ming"),
        (normalize_nfd("@한별님"), "han"),
        ("@राम जी", "ram"),
        ("@रामायण", ""),
        ("@C++, go", "plus"),
        ("@Bot [beta] go", "beta"),
        ("@code_review_bot", "snake"),
        ("@STRASSE", "street"),
        ("@R&D", "rnd"),
        ("@Ada/@Bea,@Cy", "ada bea cy"),
        ("@Ada@Bea", "ada bea"),
        ("@core @max", "core max"),
        ("@Old @Past", "old past"),
    ],
)
def test_longest_name_matches_in_any_case_or_unicode_form(body, expected):
    assert get_mentioned_ids(body) == expected


@pytest.mark.parametrize(
    "body",
    [
        *("max@ada.com", "max@Ada", "a.b+@ada.org", "张三@ada.com"),
        *("@ada/sdk", "@types/node", "npm i pkg@ada", "a @ b", "@"),
        *("https://example.com/@Ada", "WWW.example.com/@Ada"),
        *("example.com/@Ada", "<https://example.com/@Ada>"),
        *("[@Ada](https://example.com)", "\\@Ada"),
    ],
)  # fmt: skip
def test_email_addresses_urls_and_packages_stay_plain_text_without_a_warning(body):
    assert parse_body(body) == ParsedText(body=body)


@pytest.mark.parametrize("mention_text", ["@Ada", ADA, "@all", "@nobody"])
@pytest.mark.parametrize(
    "template",
    [
        *("`{}`", "`` ` {} ``", "```\n{}\n```", "~~~py\n{}", "a\n\n    {}", "- a\n  ```\n  {}\n  ```"),
        *("> {}", "> a\n{}", "- > {}", "> <div>{}"),
        *("<!-- {} -->", "a <!-- {} --> b", "<!--\n\n{}\n\n-->", "<!-- {}"),
        *("<pre>\n{}\n</pre>", "<div>\n`{}`", "<div title='{}'>"),
    ],
)  # fmt: skip
def test_code_quotes_and_html_markup_contain_no_mentions(template, mention_text):
    body = template.format(mention_text)
    assert parse_body(body) == ParsedText(body=body)


@pytest.mark.parametrize("word", ["nobody", "Adam", "Ada-bot", "allies", "Zoe", "Secret"])
def test_unknown_or_hidden_name_stays_plain_text_with_a_warning(word):
    parsed = parse_body(f"@{word} go")
    assert parsed == ParsedText(
        body=f"@{word} go",
        warnings=[f"@{word} matches no name that you can mention, so it stays plain text."],
    )


def test_private_agent_is_mentionable_by_its_owner():
    assert get_mentioned_ids("@Secret", actor_id="olive") == "secret"


def test_active_name_takes_precedence_over_an_archived_one():
    directory = build_directory(build_agent("old", id="new"))
    assert [ref.id for ref in parse_comment("@Old", directory, ["max"]).mentions] == ["new"]


@pytest.mark.parametrize("body", ["@all", "@ALL!", "＠all", "[@everyone](mention://all/all)"])
def test_all_sets_mentions_all_and_no_reference(body):
    assert (parse_body(body).mentions_all, parse_body(body).mentions) == (True, [])


@pytest.mark.parametrize(
    ("body", "note"),
    [
        *((body, True) for body in ("/note", "/note a", "/NOTE\na", " \n\t/Note a", "\ufeff\u00a0/note a")),
        *((body, True) for body in ("/note: a", "／note a", "/note备注", "\u200b/note a", "/note\u00a0a")),
        *(
            (body, False)
            for body in ("/notes", "/note-a", "/note/a", "/noteć", normalize_nfd("/noté"), "a /note")
        ),
        *((body, False) for body in ("`/note`", "/ note", "/not", "")),
    ],
)
def test_note_prefix_must_be_the_first_word(body, note):
    assert parse_body(body).note is note


def test_mentions_are_limited_to_one_hundred():
    assert get_mentioned_ids("@Ada " * 50 + ADA * 50) == "ada"
    with pytest.raises(TextLimitError, match="100 mentions"):
        parse_body("@Ada " * 50 + ADA * 51)


@pytest.mark.parametrize("marker", [">", "> ", "- ", "*\t", "1. ", "> - ", "  + "])
def test_nesting_over_the_limit_is_rejected_with_its_line_number(marker):
    depth = limits.MAX_NESTING_PREFIX_LENGTH // len(marker)

    assert get_mentioned_ids(f"@Ada\n\n{marker * depth}a") == "ada"
    with pytest.raises(TextLimitError, match="256 characters of quote and list markers, and line 3"):
        parse_body(f"@Ada\n\n{marker * (depth + 2)}a")


@pytest.mark.parametrize(
    "line", ["-" * 1000, "*" * 1000, " " * 1000 + "a", "1234.5 " * 200, "> " + "." * 1000]
)
def test_long_line_without_deep_nesting_is_accepted(line):
    assert get_mentioned_ids(f"@Ada\n\n{line}") == "ada"


def test_typed_mention_equals_its_link_form():
    rng = random.Random(4)
    records = [record for record in DIRECTORY.names.values() if record.name != "Secret"]
    cases = (str, str.upper, str.lower, str.swapcase, normalize_nfd, lambda name: name.replace(" ", "\u00a0"))
    templates = (
        "{}",
        "({})",
        "**{}**",
        "{},",
        "- {}",
        "“{}”",
        "请{}，",
        "{}?",
        "`x` {}",
        "a@b.io {}",
        "# {}",
    )
    for _ in range(2000):
        typed = linked = ""
        for record in rng.choices(records, k=rng.randint(1, 4)):
            template = rng.choice(templates) + rng.choice((" and ", "\n", "\r\n\r\n", "\u00a0— "))
            typed += template.format(rng.choice("@＠") + rng.choice(cases)(record.name))
            linked += template.format(build_mention_link(record.kind, record.id, record.name))

        assert parse_body(typed) == parse_body(linked), typed
        assert parse_body(typed).mentions


def test_parsing_the_stored_body_is_idempotent():
    rng = random.Random(5)
    fragments = [
        "@Ada",
        "@Bea",
        ADA,
        "@x",
        " ",
        " ",
        " ",
        "\n",
        "\n\n",
        "*",
        "`",
        "> ",
        "!",
        "(",
        ")",
        "a",
        "小",
        ", ",
    ]
    for _ in range(3000):
        first = parse_body(body := "".join(rng.choices(fragments, k=10)))
        assert replace(parse_body(first.body), warnings=[]) == replace(first, warnings=[]), body


ADVERSARIAL_UNITS = [
    "[",
    "[a](",
    "![",
    "[[a]](",
    "`a``",
    "@",
    " @a",
    "*_",
    "> a\n",
    "@" + "\u00ad" * 255,
    "<",
    "<!--",
    "<div><code",
    ".aa",
    "\u0301\u0323",
]


def build_adversarial_text(unit, size):
    return "@Ada " * (unit[0] not in "<>") + unit * (size // len(unit.encode())) + "-->\n\n@Ada"


@pytest.mark.parametrize("unit", ADVERSARIAL_UNITS)
def test_adversarial_text_is_parsed_in_linear_time(unit):
    """Compares the CPU time of one long text and of 32 short ones. Quadratic work has a ratio of 32."""

    def measure_cpu_seconds(size, repeat_count):
        body, started_at = build_adversarial_text(unit, size), time.thread_time()
        for _ in range(repeat_count):
            assert get_mentioned_ids(body) == "ada"
            extract_issue_terms("", body)
        return time.thread_time() - started_at

    assert any(
        measure_cpu_seconds(limits.MAX_TEXT_BYTES, 1)
        < 5 * measure_cpu_seconds(limits.MAX_TEXT_BYTES // 32, 32)
        for _ in range(3)
    )


def test_parser_events_are_not_retained():
    body = build_adversarial_text("[", 64 * limits.KIB)
    tracemalloc.start()
    try:
        assert get_mentioned_ids(body) == "ada"
        assert tracemalloc.get_traced_memory()[1] < 20 * len(body)
    finally:
        tracemalloc.stop()
