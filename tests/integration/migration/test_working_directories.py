"""Worktrees that the release created keep their work, also after the runtime's directory has moved."""

import json
from pathlib import Path

import pytest

from callup_contracts.frames import Task
from callup_runtime.paths import RuntimePaths
from callup_runtime.workdirs.cleanup import clean_unused_directories
from callup_runtime.workdirs.pairs import PairStore
from tests.integration.migration.released_scripts import PREPARE_PAIRS
from tests.support.fake_gateway import build_task
from tests.support.released import run_released_python
from tests.support.repositories import create_repository, run_git


def read_state(directory):
    commands = ("status --porcelain=v2 --branch --ignored", "log --format=%H", "diff", "diff --cached")
    return [run_git(directory, *command.split()) for command in commands]


@pytest.mark.parametrize("is_moved", [False, True])
async def test_released_worktrees_become_separate_clones_with_all_their_work(is_moved, tmp_path):
    source = create_repository(tmp_path / "shop", {".gitignore": "dist\n"})
    allow_files = ("-c", "protocol.file.allow=always")
    run_git(
        source, *allow_files, "submodule", "add", create_repository(tmp_path / "library"), "vendor/library"
    )
    run_git(source, "commit", "-m", "Add a submodule")
    tasks = [build_task("any", project={"name": "P", "repository": str(source)}) for _ in range(3)]
    home = tmp_path / "home"
    output = await run_released_python("-c", PREPARE_PAIRS, home, json.dumps(tasks))
    first, second, third = directories = list(map(Path, output.splitlines()))
    for directory in directories:
        assert (directory / ".git").is_file()
        (directory / "README.md").write_text(f"Stashed in {directory.name}")
        run_git(directory, "stash")
        (directory / "README.md").write_text(f"Committed in {directory.name}")
        run_git(directory, "commit", "-am", "Unpushed")
    (first / "staged").write_text("Staged")
    run_git(first, "add", "staged")
    (first / "staged").write_text("Unstaged")
    (first / "dist").mkdir()
    (first / "dist" / "report.csv").write_text("Ignored")
    run_git(second, "switch", "-c", "experiment")
    run_git(second, "commit", "--allow-empty", "-m", "On another branch")
    run_git(second, "switch", "--detach", "HEAD~")
    run_git(third, *allow_files, "submodule", "update", "--init")
    run_git(third / "vendor/library", "commit", "--allow-empty", "-m", "In the submodule")
    expected_states = list(map(read_state, directories))
    paths = RuntimePaths(home.rename(tmp_path / "moved") if is_moved else home)

    pairs = PairStore(paths)
    resolved_pairs = [pairs.resolve_pair(Task.model_validate(item)) for item in tasks]
    await pairs.prepare_directory(resolved_pairs[0])
    await clean_unused_directories(pairs, days=0)

    assert home.exists() is not is_moved
    first, second, third = directories = [pair.directory for pair in resolved_pairs]
    assert list(map(read_state, directories)) == expected_states
    assert resolved_pairs[2].link.resolve() == third
    assert run_git(second, "log", "-1", "--format=%s", "experiment") == "On another branch"
    assert run_git(third / "vendor/library", "log", "-1", "--format=%s") == "In the submodule"
    run_git(first, "config", "callup.marker", "first")
    assert "callup.marker" not in run_git(second, "config", "--list")
    for pair in resolved_pairs:
        assert run_git(pair.directory, "stash", "list", "--format=%gd") == "stash@{0}"
        assert run_git(pair.directory, "show", "stash:README.md") == f"Stashed in {pair.directory.name}"
        run_git(pair.directory, "fsck")
        run_git(source, "fetch", pair.link or pair.directory, pair.branch)
