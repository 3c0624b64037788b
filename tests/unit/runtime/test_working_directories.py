"""Working directories, with real git."""

import asyncio
import json
import shutil

import pytest

from callup_contracts.frames import Task
from callup_runtime.errors import DaemonError, RunFailedError
from callup_runtime.managed_directories import create_managed_directory
from callup_runtime.paths import RuntimePaths
from callup_runtime.workdirs.cleanup import clean_unused_directories
from callup_runtime.workdirs.pairs import PairStore
from tests.support.cli import invoke_cli
from tests.support.fake_gateway import build_task
from tests.support.repositories import create_repository, run_git, write_files


@pytest.fixture
def paths(tmp_path):
    paths = RuntimePaths(tmp_path / "home")
    paths.create_directories()
    return paths


@pytest.fixture
def source(tmp_path):
    return create_repository(tmp_path / "source")


def build_repository_task(address, **fields):
    return Task.model_validate(
        build_task("any", project=address and {"name": "P", "repository": str(address)}, **fields)
    )


async def prepare_pair(paths, task):
    pairs = PairStore(paths)
    await pairs.prepare_directory(pair := pairs.resolve_pair(task))
    return pair


def read_file_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


async def test_pairs_share_cache_start_at_latest_commit_and_do_not_modify_source(paths, source):
    first = await prepare_pair(paths, build_repository_task(source))
    run_git(source, "commit", "--allow-empty", "-m", "Newer")
    (source / "README.md").write_text("The user's own edit")
    before = read_file_contents(source)
    second = await prepare_pair(paths, build_repository_task(source))
    run_git(second.directory, "commit", "--allow-empty", "-m", "The agent's")

    assert run_git(first.directory, "log", "--format=%s") == "Start"
    assert run_git(second.directory, "log", "--format=%s").splitlines() == ["The agent's", "Newer", "Start"]
    assert run_git(second.directory, "branch", "--show-current") == second.branch != first.branch
    assert len(list(paths.repositories_directory.iterdir())) == 1 and read_file_contents(source) == before


async def test_deleted_directory_is_recreated_from_exported_branch(paths, source):
    pair = await prepare_pair(paths, task := build_repository_task(source))
    run_git(pair.directory, "commit", "--allow-empty", "-m", "Kept")
    await PairStore(paths).export_branch(pair)
    shutil.rmtree(pair.directory)
    assert run_git((await prepare_pair(paths, task)).directory, "log", "-1", "--format=%s") == "Kept"


def create_commit(pair):
    run_git(pair.directory, "commit", "--allow-empty", "-m", "Work")


def write_ignored_files(pair, *names):
    (pair.directory / ".git/info/exclude").write_text("\n".join(names))
    write_files(pair.directory, dict.fromkeys(names, "x" * 5000))


DIRECTORY_STATES = {
    "nothing": (lambda pair: create_managed_directory(pair.directory, ".callup", "task"), False),
    "pushed": (lambda pair: (create_commit(pair), run_git(pair.directory, "push", "origin", "HEAD")), False),
    "edited": (lambda pair: (pair.directory / "README.md").write_text("x"), True),
    "untracked": (lambda pair: (pair.directory / "new").touch(), True),
    "unpushed": (create_commit, True),
    "ignored": (lambda pair: write_ignored_files(pair, "dist/report.csv"), True),
    "cache": (lambda pair: write_ignored_files(pair, "__pycache__/a.pyc"), False),
    "beside runtime files": (lambda pair: write_ignored_files(pair, ".callup/report.csv"), True),
    "stashed": (
        lambda pair: ((pair.directory / "new").touch(), run_git(pair.directory, "stash", "-u")),
        True,
    ),
    "other branch": (
        lambda pair: (
            run_git(pair.directory, "switch", "-c", "other"),
            create_commit(pair),
            run_git(pair.directory, "switch", "-"),
        ),
        True,
    ),
    "assumed unchanged": (
        lambda pair: (
            run_git(pair.directory, "update-index", "--assume-unchanged", "README.md"),
            (pair.directory / "README.md").write_text("x"),
        ),
        True,
    ),
    "detached": (lambda pair: (run_git(pair.directory, "switch", "--detach"), create_commit(pair)), True),
    "left behind": (
        lambda pair: (create_commit(pair), run_git(pair.directory, "switch", "--detach", "HEAD~")),
        True,
    ),
}


@pytest.mark.parametrize("state", DIRECTORY_STATES)
async def test_cleanup_removes_only_clone_without_unsaved_work(state, paths, source):
    modify_directory, expected_exists = DIRECTORY_STATES[state]
    pair = await prepare_pair(paths, build_repository_task(source))
    modify_directory(pair)
    await clean_unused_directories(PairStore(paths), days=1)
    assert pair.directory.exists()
    await clean_unused_directories(PairStore(paths), days=0)
    assert pair.directory.exists() == expected_exists


async def test_cleanup_keeps_nonempty_and_locked_directories(paths):
    empty, used, busy = [await prepare_pair(paths, build_repository_task(None)) for _ in range(3)]
    (used.directory / "notes").touch()
    pairs = PairStore(paths)
    async with pairs.get_lock(busy.key):
        await clean_unused_directories(pairs, days=0)
    assert (
        set(paths.work_directory.iterdir()) == {used.directory, busy.directory}
        and not empty.directory.exists()
    )


@pytest.mark.parametrize(
    "address_template", ["--upload-pack=touch {}", "ext::sh -c touch% {}", "ext::touch {}"]
)
async def test_repository_address_is_never_interpreted_as_option_or_command(
    address_template, paths, tmp_path
):
    with pytest.raises(RunFailedError, match="could not fetch"):
        await prepare_pair(paths, build_repository_task(address_template.format(tmp_path / "ran")))
    assert not (tmp_path / "ran").exists()


async def test_empty_repository_fails_with_specific_message(paths, tmp_path):
    run_git(tmp_path, "init", "-q", "empty")
    with pytest.raises(RunFailedError, match="has no commit"):
        await prepare_pair(paths, build_repository_task(tmp_path / "empty"))


@pytest.mark.parametrize("name", ["../../..", "--force", "a.lock", "Zoë @{1} ~^:", "名前", "x" * 300])
async def test_any_name_produces_safe_directory_and_valid_branch(name, paths, source):
    issue = {"id": name, "key": name, "title": "", "status": "todo", "category": "todo"}
    pair = await prepare_pair(paths, build_repository_task(source, agent={"name": name}, issue=issue))
    assert pair.directory.resolve().parent == paths.work_directory
    assert run_git(pair.directory, "branch", "--show-current") == pair.branch


async def test_work_command_lists_fetchable_directories_and_branches(paths, source):
    pair = await prepare_pair(paths, task := build_repository_task(source))
    create_commit(pair)
    other = build_repository_task(None)
    await prepare_pair(
        paths,
        other.model_copy(update={"issue": other.issue.model_copy(update={"key": f"{task.issue.key}0"})}),
    )

    def list_work(*arguments):
        return json.loads(
            invoke_cli(
                "runtime", "work", *arguments, "-o", "json", env={"CALLUP_HOME": str(paths.home)}
            ).stdout
        )

    [work] = list_work(task.issue.key.lower())
    run_git(source, "fetch", work["folder"], work["branch"])

    assert run_git(source, "log", "-1", "--format=%s", "FETCH_HEAD") == "Work"
    assert [row["branch"] for row in list_work()] == [pair.branch, None]


async def test_pairs_share_no_stash_config_or_hooks(paths, source):
    first, second = [(await prepare_pair(paths, build_repository_task(source))).directory for _ in range(2)]
    for directory in (first, second):
        (directory / "README.md").write_text(directory.name)
        run_git(directory, "stash")
    run_git(first, "config", "callup.marker", "first")
    hook_path = first / run_git(first, "rev-parse", "--git-path", "hooks/pre-commit")
    hook_path.write_text("#!/bin/sh\nexit 1\n")
    hook_path.chmod(0o755)

    for directory in (first, second):
        run_git(directory, "stash", "pop")
        assert (directory / "README.md").read_text() == directory.name
    assert "callup.marker" not in run_git(second, "config", "--list")
    run_git(second, "commit", "-am", "The other pair's hook does not run")


async def test_agent_reads_branch_of_another_agent_whose_run_is_still_executing(paths, source):
    pairs = PairStore(paths)
    builder, reviewer = (
        pairs.resolve_pair(build_repository_task(source)),
        pairs.resolve_pair(build_repository_task(source)),
    )
    async with pairs.reserve_pair(builder.key):
        await pairs.prepare_directory(builder)
        for subject in ("First", "Second"):
            run_git(builder.directory, "commit", "--allow-empty", "-m", subject)
            await pairs.prepare_directory(reviewer)
            assert run_git(reviewer.directory, "log", "-1", "--format=%s", builder.branch) == subject


async def test_pair_keeps_its_work_when_address_is_spelled_differently(paths, source):
    first = build_repository_task(source)
    pair = await prepare_pair(paths, first)
    (pair.directory / "draft").write_text("Uncommitted")
    address = f"file://{source}/"
    second = first.model_copy(update={"project": first.project.model_copy(update={"repository": address})})

    directory = (await prepare_pair(paths, second)).directory

    assert (directory / "draft").read_text() == "Uncommitted"
    assert run_git(directory, "remote", "get-url", "origin") == address
    assert len(PairStore(paths).list_pairs_with_directory(None)) == 1


async def test_clean_up_deletes_only_reproducible_directories(paths, tmp_path):
    tracked = {"package.json": "{}", "vendor/package.json": "{}", "vendor/node_modules/tracked.js": ""}
    pair = await prepare_pair(paths, build_repository_task(create_repository(tmp_path / "shop", tracked)))
    deleted = ["node_modules/a/index.js", ".venv/pyvenv.cfg", "src/__pycache__/a.pyc"]
    kept = ["dist/report.csv", "venv/notes.txt", "data/node_modules/results.json"]
    write_ignored_files(pair, *deleted, *kept)
    write_files(tmp_path, {"outside/__pycache__/a.pyc": ""})
    (pair.directory / "link").symlink_to(tmp_path / "outside")

    await clean_unused_directories(PairStore(paths), days=0)

    assert [path for path in deleted if (pair.directory / path).exists()] == []
    assert all((pair.directory / path).exists() for path in [*kept, *tracked, "link/__pycache__/a.pyc"])


async def test_clean_command_lists_sizes_and_removes_idle_directories_only_when_confirmed(paths, source):
    idle, busy = [await prepare_pair(paths, build_repository_task(source)) for _ in range(2)]
    write_ignored_files(idle, "dist/report.csv")

    def run_clean(*arguments):
        environment = {"CALLUP_HOME": str(paths.home)}
        return asyncio.to_thread(invoke_cli, "runtime", "clean", *arguments, env=environment)

    async with PairStore(paths).reserve_pair(busy.key):
        assert (await run_clean("--yes")).stdout == ""
        [row] = (await run_clean("--days", "0")).stdout.splitlines()[1:]
        assert str(idle.directory) in row and " kB " in row and "ignored files: dist/report.csv" in row
        assert idle.directory.exists()
        await run_clean("--days", "0", "--yes")

    assert list(paths.work_directory.iterdir()) == [busy.directory]


async def test_directory_moved_under_running_daemon_is_not_recreated(paths, tmp_path):
    pairs = PairStore(paths)
    paths.home.rename(tmp_path / "moved")
    with pytest.raises(DaemonError, match="was moved"):
        await pairs.prepare_directory(pairs.resolve_pair(build_repository_task(None)))
    assert not paths.home.exists()
