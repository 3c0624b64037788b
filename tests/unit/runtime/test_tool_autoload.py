"""Finding, withholding and restoring the files that lead a tool out of its working directory."""

import json
import tomllib
from pathlib import Path

import pytest

from callup_runtime.config_files import format_toml, parse_config
from callup_runtime.errors import RunFailedError
from callup_runtime.tools.autoload import scan_directory
from callup_runtime.tools.codex import CodexAdapter
from callup_runtime.tools.gemini import GeminiAdapter
from callup_runtime.tools.homes import OwnerPaths
from callup_runtime.tools.opencode import OpenCodeAdapter
from callup_runtime.tools.provider_settings import read_codex_config, read_opencode_inline_config
from callup_runtime.tools.withholding import restore_files, withhold_files
from tests.support.repositories import create_repository, run_git, write_files

GEMINI_SETTINGS, CODEX_SETTINGS = ".gemini/settings.json", ".codex/config.toml"


@pytest.mark.parametrize(
    ("adapter", "files", "expected"),
    [
        (CodexAdapter, {"AGENTS.md": Path("a"), "a": Path("../outside/AGENTS.md")}, ["AGENTS.md"]),
        (CodexAdapter, {"AGENTS.md": Path("../work/a"), "a": "Text", "b": Path("../outside")}, []),
        (CodexAdapter, {"AGENTS.md": Path("AGENTS.md"), ".agents/loop": Path()}, []),
        (
            CodexAdapter,
            {".agents": Path("shared"), "shared/skills/a": Path("../../../outside")},
            ["shared/skills/a"],
        ),
        (CodexAdapter, {CODEX_SETTINGS: 'model_instructions_file = "../a.md"'}, []),
        (CodexAdapter, {CODEX_SETTINGS: 'agents.a.config_file = "../../a.toml"'}, [CODEX_SETTINGS]),
        (
            CodexAdapter,
            {CODEX_SETTINGS: 'model_instructions_file = "../a"', "a": Path("../outside/a")},
            ["a"],
        ),
        (
            CodexAdapter,
            {CODEX_SETTINGS: 'project_doc_fallback_filenames = ["a"]', "a": Path("../outside/a")},
            ["a"],
        ),
        (CodexAdapter, {CODEX_SETTINGS: "not TOML"}, [CODEX_SETTINGS]),
        (
            GeminiAdapter,
            {GEMINI_SETTINGS: {"context": {"fileName": "a"}}, "b/a": Path("../../outside/a")},
            ["b/a"],
        ),
        (GeminiAdapter, {GEMINI_SETTINGS: {"context": {"includeDirectories": ["$HOME"]}}}, [GEMINI_SETTINGS]),
        (
            GeminiAdapter,
            {GEMINI_SETTINGS: {"context": {"memoryBoundaryMarkers": ["work"]}}},
            [GEMINI_SETTINGS],
        ),
        (OpenCodeAdapter, {"a/b": Path("../../outside")}, ["a/b"]),
        (OpenCodeAdapter, {"opencode.json": {"agent": {"a": {"prompt": "{file:~/a}"}}}}, ["opencode.json"]),
        (OpenCodeAdapter, {"opencode.json": {"instructions": ["{a,../outside}/*.md"]}}, ["opencode.json"]),
        (
            OpenCodeAdapter,
            {"opencode.json": {"instructions": ["**/*.md"]}, "a/b.md": Path("../../c")},
            ["a/b.md"],
        ),
        (
            OpenCodeAdapter,
            {"opencode.jsonc": '{"instructions": ["a/*.md",], /* Rules */}', "b": Path("../c")},
            [],
        ),
    ],
)
def test_scan_finds_only_the_files_that_lead_outside(adapter, files, expected, tmp_path):
    write_files(tmp_path, {"outside/AGENTS.md": "Private"})
    write_files(tmp_path / "work", files)

    escapes = scan_directory(tmp_path / "work", adapter.autoload).escapes

    assert [str(escape.path) for escape in escapes] == expected


async def test_restore_keeps_uncommitted_changes_and_files_that_the_run_created(tmp_path):
    directory, home = create_repository(tmp_path / "work", {"opencode.json": "{}"}), tmp_path / "home"
    write_files(directory, {"AGENTS.md": Path("../a"), "CLAUDE.md": Path("../a")})
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-qm", "Add links")
    uncommitted = json.dumps({"instructions": ["../a"]})
    write_files(directory, {"opencode.json": uncommitted, "CONTEXT.md": Path("../a")})

    await withhold_files(directory, home, scan_directory(directory, OpenCodeAdapter.autoload).escapes)
    assert sorted(path.name for path in directory.iterdir()) == [".git", "README.md"]
    assert run_git(directory, "status", "--short") == ""
    write_files(directory, {"CLAUDE.md": "Written by the run"})
    # As after a crash: the next run withholds again before anything was restored.
    await withhold_files(directory, home, scan_directory(directory, OpenCodeAdapter.autoload).escapes)
    await restore_files(directory, home)

    assert (directory / "opencode.json").read_text() == uncommitted
    assert (directory / "CLAUDE.md").read_text() == "Written by the run"
    assert run_git(directory, "status", "--short").split() == [
        "T",
        "CLAUDE.md",
        "M",
        "opencode.json",
        "??",
        "CONTEXT.md",
    ]


def test_codex_keeps_only_the_provider_settings_of_the_selected_profile(tmp_path):
    provider = {"base_url": "https://example.com/é", "http_headers": {"X-A.b": 'a"\n'}, "retries": 2}
    profile = {"model": "b", "developer_instructions": "Mine"}
    config = {"model": "a", "profile": "p", "profiles": {"p": profile}, "model_providers": {"x": provider}}
    write_files(tmp_path, {CODEX_SETTINGS: format_toml(config)})

    selected = read_codex_config(OwnerPaths({"HOME": str(tmp_path)}))

    assert tomllib.loads(format_toml(selected)) == {"model": "b", "model_providers": {"x": provider}}


def test_opencode_keeps_only_login_plugins():
    plugins = ["opencode-gemini-auth@latest", "@me/opencode-notes", "opencode-author", "./auth.js"]
    owner = OwnerPaths({"OPENCODE_CONFIG_CONTENT": json.dumps({"plugin": plugins})})

    assert read_opencode_inline_config(owner) == {"plugin": plugins[:1]}


def test_invalid_owner_configuration_names_its_file(tmp_path):
    write_files(tmp_path, {CODEX_SETTINGS: "model ="})

    with pytest.raises(RunFailedError, match=r"Cannot parse .*config\.toml"):
        read_codex_config(OwnerPaths({"HOME": str(tmp_path)}))


def test_comment_markers_inside_strings_are_text():
    assert parse_config('{"a": "https://b/*,]*/", // c\n}') == {"a": "https://b/*,]*/"}


async def test_withholding_ignores_a_git_directory_inside_the_repository(tmp_path):
    directory = create_repository(tmp_path / "work")
    run_git(directory, "init", "-q", "--bare", "nested")
    write_files(directory, {"nested/AGENTS.md": Path("../../a")})
    run_git(directory / "nested", "config", "core.bare", "false")
    run_git(directory / "nested", "config", "core.worktree", ".")
    run_git(directory / "nested", "add", "AGENTS.md")
    index = (directory / "nested" / "index").read_bytes()

    await withhold_files(
        directory, tmp_path / "home", scan_directory(directory, OpenCodeAdapter.autoload).escapes
    )

    assert not (directory / "nested" / "AGENTS.md").is_symlink()
    assert (directory / "nested" / "index").read_bytes() == index
