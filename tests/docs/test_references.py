"""Every link, command, option and make target in the documentation exists."""

import re

import click
import pytest

from callup_cli.main import callup
from tests.docs.pages import PAGES, extract_anchors, extract_prose, find_invocations
from tests.support.paths import ROOT

parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_broken_links(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", extract_prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and not (target.exists() and (not anchor or anchor in extract_anchors(target))):
            broken.append(link)
    return broken


def find_unknown_arguments(arguments):
    """Return the subcommands and options in `arguments` that `callup` does not have."""
    context, remaining = click.Context(callup), list(arguments)
    while (
        isinstance(context.command, click.Group) and remaining and re.fullmatch(r"[a-z][a-z-]*", remaining[0])
    ):
        if (command := context.command.get_command(context, name := remaining.pop(0))) is None:
            return [name]
        context = click.Context(command, context)
    options = context.command.get_params(context)
    known_options = {name for option in options for name in (*option.opts, *option.secondary_opts)}
    return [
        argument
        for argument in remaining
        if re.fullmatch(r"--[a-z-]+", argument) and argument not in known_options
    ]


@parametrize_pages
def test_links_resolve(page):
    assert find_broken_links(page) == []


@parametrize_pages
def test_commands_and_options_exist(page):
    assert [
        (arguments, find_unknown_arguments(arguments))
        for arguments in find_invocations(page, "callup")
        if find_unknown_arguments(arguments)
    ] == []


def test_make_targets_exist():
    documented_targets = {arguments[0] for page in PAGES for arguments in find_invocations(page, "make")}

    assert (
        {"run", "test"}
        <= documented_targets
        <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))
    )


def test_checks_detect_invalid_link_command_and_option(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# Top\n[a](#top) [b](#end) [c](b.md) `callup issue lst` `callup issue list --colour`")

    assert find_broken_links(page) == ["#end", "b.md"]
    assert [find_unknown_arguments(arguments) for arguments in find_invocations(page, "callup")] == [
        ["lst"],
        ["--colour"],
    ]
