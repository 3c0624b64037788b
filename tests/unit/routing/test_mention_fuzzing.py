"""Generated input for the mention parser. `CALLUP_TEST_FUZZ=N` multiplies the number of examples by N."""

import os

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from callup_contracts.api.common import normalize_text
from tests.support.markdown import parse_comment
from tests.unit.routing.directory_factories import build_agent, build_directory

ITERATION_MULTIPLIER = int(os.environ.get("CALLUP_TEST_FUZZ", "1"))
DIRECTORY = build_directory(build_agent("Ada", id="ada"), build_agent("Zoë B", id="zoe"))
MARKDOWN_FRAGMENTS = [
    *"@`>[]()<\\*_ \n\t&;!#",
    "@Ada",
    "@zoe\u0308 b",
    "```",
    "<!--",
    "-->",
    "(mention://agent/ada)",
    "/note",
]


@settings(
    max_examples=200 * ITERATION_MULTIPLIER,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(st.sampled_from(MARKDOWN_FRAGMENTS) | st.text(max_size=3), max_size=30).map("".join))
def test_parser_accepts_any_text_and_links_every_mention(text):
    parsed = parse_comment(normalize_text(text), DIRECTORY, ["max"])

    for ref in parsed.mentions:
        assert ref.id not in ("ada", "zoe") or f"mention://agent/{ref.id}" in parsed.body
