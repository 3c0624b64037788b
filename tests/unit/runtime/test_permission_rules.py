"""Spellings of repository addresses, and the matching of `allow` and `deny` rules."""

import re
import shlex
from pathlib import Path

import pytest

from callup_contracts.frames import Task
from callup_contracts.repository_credentials import redact_address, strip_credentials
from callup_runtime.git.addresses import normalize_address, resolve_submodule_address
from callup_runtime.model_files import save_model
from callup_runtime.paths import RuntimePaths
from callup_runtime.permissions.approvals import ApprovalManager
from callup_runtime.permissions.deny_rules import match_deny_rules
from callup_runtime.permissions.requests import (
    PermissionRequest,
    build_file_request,
    build_repository_request,
)
from callup_runtime.permissions.rules import is_permitted, is_working_directory_access
from callup_runtime.process.environment import is_plain_credential
from callup_runtime.settings import Settings
from callup_runtime.tools.claude import ClaudeAdapter
from callup_runtime.tools.codex import CodexAdapter
from callup_runtime.tools.launch_requests import build_launch_requests
from tests.support.fake_gateway import build_task
from tests.support.paths import ROOT

TOKEN = "ghp_0123456789abcdefghij"


@pytest.mark.parametrize(
    ("address", "is_same"),
    [
        ("https://git.example/acme/shop", True),
        ("HTTPS://Git.Example:443/acme//shop.git/", True),
        ("https://bob:hunter2@git.example/acme/sh%6Fp", True),
        ("git@git.example:acme/shop.git", True),
        ("ssh://git@git.example:22/acme/shop.git", True),
        ("https://git.example:8443/acme/shop", False),
        ("https://git.example@other.example/acme/shop", False),
        ("https://other.example#@git.example/acme/shop", False),
        ("https://git.example/diary?/../acme/shop", False),
        ("bob@git.example:acme/shop", False),
        ("https://git.example/acme/shop2", False),
        ("/git.example/acme/shop", False),
    ],
)
def test_remote_address_spellings(address, is_same):
    assert (normalize_address(address) == normalize_address("https://git.example/acme/shop.git")) is is_same


@pytest.mark.parametrize(
    "spelling",
    ["~/diary", "{}/diary/", "{}/diary/.git", "file://{}/di%61ry", "{}/src/link", "{}/src/../diary"],
)
def test_local_address_spellings(spelling, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "diary" / ".git").mkdir(parents=True)
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "link").symlink_to(tmp_path / "diary")
    request = build_repository_request(spelling.format(tmp_path))

    assert is_permitted(["Repository(~/diary)"], request)
    assert not is_permitted(["Repository(~/src/*)"], request)
    assert match_deny_rules(["Repository(~/diary)"], request, tmp_path) == "certain"


@pytest.mark.parametrize(
    ("pattern", "address", "expected"),
    [
        ("https://git.example/acme/*", "git@git.example:acme/shop.git", True),
        ("git.example/acme/*", "https://git.example/acme/shop", True),
        ("https://*.example/*", "https://git.example/shop", True),
        ("https://*.example/*", "https://other.test/a.example/shop", False),
        ("https://git.example/acme/*", "https://git.example/acme/../diary", False),
        ("https://git.example/acme/*", "https://git.example/acme/%2e%2e/diary", False),
        ("https://git.example/acme/*", "https://git.example/acme2/shop", False),
    ],
)
def test_repository_wildcards(pattern, address, expected):
    assert is_permitted([f"Repository({pattern})"], build_repository_request(address)) is expected


@pytest.mark.parametrize(
    ("parent", "url", "expected"),
    [
        ("https://bob:hunter2@host/acme/shop.git", "../lib.git", "https://host/acme/lib.git"),
        ("git@host:shop.git", "../lib.git", "git@host:lib.git"),
        ("/srv/shop/", "./lib", "/srv/shop/lib"),
        ("/srv/shop", "https://host/lib", "https://host/lib"),
    ],
)
def test_submodule_address_resolution(parent, url, expected):
    assert resolve_submodule_address(parent, url) == expected


@pytest.mark.parametrize(
    ("address", "expected_redacted", "expected_stripped"),
    [
        ("https://bob:hunter2@host/a", "https://(hidden)@host/a", "https://host/a"),
        ("https://bob:two words@host/a", "https://(hidden)@host/a", "https://host/a"),
        (f"https://{TOKEN}@host/a", "https://(hidden)@host/a", "https://host/a"),
        ("ssh://bob:hunter2@host/a", "ssh://(hidden)@host/a", "ssh://bob@host/a"),
        *(
            (address, address, address)
            for address in ("https://bob@host/a", "ssh://APKAEIBAERJR2EXAMPLE@host/a", "/a b")
        ),
    ],
)
def test_credentials_are_separated_from_address(address, expected_redacted, expected_stripped):
    assert (redact_address(address), strip_credentials(address)) == (expected_redacted, expected_stripped)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git push", "certain"),
        ("git status && git push origin HEAD:main", "certain"),
        ("git  'push' origin", "certain"),
        ("env A=1 /usr/bin/git push", "certain"),
        ("echo $(git push) > log", "certain"),
        ("git -C . push", "possible"),
        ("sh -c 'git push'", "possible"),
        ("a=push; git $a", "possible"),
        ("git commit -m 'git push later'", "possible"),
        ("git status", "none"),
        ("git commit -m 'Add pushing'", "none"),
    ],
)
def test_shell_deny_rule(line, expected):
    assert (
        match_deny_rules(["Bash(git push *)", "Edit"], PermissionRequest("Bash", line), Path("/work"))
        == expected
    )


@pytest.mark.parametrize(
    ("rule", "path", "expected"),
    [
        ("Edit(~/.ssh/*)", "~/.ssh/config", "certain"),
        ("Edit(.github/*)", ".github/workflows/ci.yml", "certain"),
        ("*", "README.md", "certain"),
        ("Edit(.github/*)", "README.md", "none"),
        ("Read", "README.md", "none"),
    ],
)
def test_file_deny_rule(rule, path, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    directory = tmp_path / "work"
    assert match_deny_rules([rule], build_file_request("Edit", path, directory), directory) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git status", True),
        ("git add -A && git commit -m 'Add a greeting'", True),
        ("git push origin HEAD:main", False),
        ("git clone ~/diary", False),
        ("git diff --no-index /dev/null ~/diary/today", False),
        ("git -c alias.x='!sh' x", False),
        ("git config core.hooksPath hooks", False),
        ("git commit -m x --pathspec-from-file=/home/bob/diary/today", False),
    ],
)
def test_team_guide_allows_only_committing(line, expected):
    guide = (ROOT / "docs/team.md").read_text()
    allow, deny = (
        [
            rule
            for rules in re.findall(f"^callup runtime {name} (.*)", guide, re.M)
            for rule in shlex.split(rules)
        ]
        for name in ("allow", "deny")
    )
    request = PermissionRequest("Bash", line)
    assert (
        is_permitted(allow, request) and match_deny_rules(deny, request, Path("/work")) == "none"
    ) is expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git status", True),
        ("git", True),
        ("git add -A && git commit -m 'a; b | $(c)'", True),
        ('git commit -m "fix(x): a && b"', True),
        ("pytest -q 2>&1 | git stripspace", True),
        ("gitk", False),
        ("git status; rm x", False),
        ("git status\nrm x", False),
        ("git status & rm x", False),
        ("git status || rm x", False),
        ("git log $(rm x)", False),
        ('git log "`rm x`"', False),
        ("git log > ~/.bashrc", False),
        ("git log <(rm x)", False),
        ("git log \\' ; rm x ; \\'", False),
        ("git log # '\nrm x\n# '", False),
        ("git log 'unclosed", False),
        ("GIT_PAGER=rm git log", False),
        (" ; ", False),
    ],
)
def test_shell_rule_must_match_every_command_of_line(line, expected):
    assert (
        is_permitted(["Bash(git *)", " bash(pytest:*) ", "Edit"], PermissionRequest("Bash", line)) is expected
    )


@pytest.mark.parametrize(
    ("agent_rules", "owner_rules", "expected"),
    [
        (["Bash"], ["Bash(make *)"], True),
        (["Bash(make *)"], ["*"], True),
        ([], ["Bash"], False),
        (["Bash"], [], False),
        (["Bash(git *)"], ["Bash(make *)"], False),
    ],
)
def test_request_needs_both_agent_rule_and_owner_rule(agent_rules, owner_rules, expected, tmp_path):
    paths = RuntimePaths(tmp_path)
    paths.create_directories()
    save_model(paths.settings_file, Settings(allow=owner_rules))
    approvals = ApprovalManager(
        paths, Task.model_validate(build_task("any", agent={"allowed_tools": agent_rules})), None
    )
    assert approvals.is_preapproved(PermissionRequest("Bash", "make test"), tmp_path) is expected


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a/b.py", True),
        (".gitignore", True),
        ("../x", False),
        ("out/x", False),
        ("~/x", False),
        (".git", False),
        ("a/.GIT/config", False),
    ],
)
def test_only_unprotected_files_in_working_directory_are_editable_without_approval(path, expected, tmp_path):
    (tmp_path / "out").symlink_to(tmp_path.parent)
    assert is_working_directory_access(build_file_request("Edit", path, tmp_path), tmp_path) is expected


def test_settings_request_digest_depends_on_file_content(tmp_path):
    def compute_digests():
        return [
            request.digest
            for request in build_launch_requests(
                Task.model_validate(build_task("any")), CodexAdapter, tmp_path
            )
        ]

    (tmp_path / ".codex").mkdir()
    assert compute_digests() == []
    (tmp_path / ".codex" / "config.toml").write_text("a = 1")
    first_digests = compute_digests()
    assert len(first_digests) == 1 and compute_digests() == first_digests
    (tmp_path / ".codex" / "config.toml").write_text("a = 2")
    assert compute_digests() != first_digests


def test_only_credentials_of_other_services_are_plain():
    names = [
        "GITHUB_TOKEN",
        "STRIPE_API_KEY",
        "LD_PRELOAD",
        "NODE_OPTIONS",
        "PATH",
        "GIT_CONFIG_KEY_0",
        "ANTHROPIC_API_KEY",
    ]
    assert [name for name in names if is_plain_credential(name, ClaudeAdapter.variable_patterns)] == names[:2]
