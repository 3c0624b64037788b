"""Extracts shell commands, prose and anchors from the Markdown documentation."""

import re
import shlex

from tests.support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
_CODE_BLOCK_PATTERN = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def extract_scripts(page):
    return [
        text for language, text in _CODE_BLOCK_PATTERN.findall(page.read_text()) if language in ("sh", "bash")
    ]


def extract_prose(page):
    return _CODE_BLOCK_PATTERN.sub("", page.read_text())


def extract_commands(page):
    """Return the tokens of each line of each shell script in `page`."""
    lines = "".join(extract_scripts(page)).replace("\\\n", "").splitlines()
    return [tokens for line in lines if (tokens := shlex.split(line, comments=True))]


def find_invocations(page, program):
    """Return the arguments of each invocation of `program`, in a script or in inline code."""
    spans = [span.split() for span in re.findall(r"`([^`]+)`", extract_prose(page))]
    return [
        tokens[index + 1 :]
        for tokens in [*extract_commands(page), *spans]
        for index, token in enumerate(tokens[:-1])
        if token in (program, f".venv/bin/{program}") and (index == 0 or tokens[index - 1] == "--")
    ]


def extract_anchors(page):
    headings = re.findall(r"^#+ (.+)$", extract_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
