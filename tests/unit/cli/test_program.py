"""The CLI's manual, imports, shell completion and login selection."""

import json
import subprocess
import sys

import click
import pytest

from callup_cli.client import login
from callup_cli.errors import InvalidInputError, PermissionDeniedError
from callup_cli.main import callup
from callup_cli.manual import render_manual, walk_commands
from tests.support.cli import invoke_cli
from tests.support.paths import ROOT

SERVER_PACKAGES = ["aiohttp", "aiokafka", "fastapi", "faststream", "motor", "pydantic_settings", "uvicorn"]


def run_python(code, *arguments):
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=120
    )


def test_manual_is_up_to_date():
    stored = (ROOT / "docs/cli.md").read_text(encoding="utf-8")

    assert stored == render_manual(), "Run: python -m callup_cli.manual > docs/cli.md"


def test_every_command_and_option_has_help():
    for context in walk_commands(click.Context(callup, info_name="callup")):
        assert context.command.help, context.command_path
        for option in context.command.params:
            assert not isinstance(option, click.Option) or option.help or option.hidden, option.name


def test_help_and_issue_commands_import_no_slow_modules():
    code = """
import json, sys
from callup_cli.main import callup
for arguments in (["--help"], ["issue", "list", "--help"]):
    callup(arguments, standalone_mode=False)
    print(json.dumps(list(sys.modules)), file=sys.stderr)
"""
    modules_after_help, modules_after_issue = (
        set(json.loads(line)) for line in run_python(code).stderr.splitlines()
    )

    assert "callup_cli.commands.issues" in modules_after_issue - modules_after_help
    assert not modules_after_issue & {"pydantic", "httpx2", "tenacity", "asyncio", "rich"}


def test_server_commands_without_server_extra_print_install_hint():
    code = f"""
import sys
sys.modules.update(dict.fromkeys({SERVER_PACKAGES}))
from click.testing import CliRunner
from callup_cli.main import callup
from callup_cli.manual import render_manual
assert render_manual()
for arguments in sys.argv[1:]:
    result = CliRunner().invoke(callup, arguments, catch_exceptions=False)
    print(result.exit_code, result.stderr, end="")
"""
    result = run_python(
        code,
        "start",
        "serve router",
        "ops setup",
        "ops workspace create Acme --owner Ann",
        "ops lag",
        "events tail",
    )

    lines = result.stdout.splitlines()
    assert len(lines) == 6, result.stderr
    assert all(line.startswith("1 Error:") and line.endswith("pip install '.[server]'") for line in lines)


@pytest.mark.parametrize(("arguments", "expected"), [(["isue"], "issue"), (["issue", "lst"], "list")])
def test_misspelled_command_suggests_nearest(arguments, expected):
    assert f"Did you mean '{expected}'?" in invoke_cli(*arguments, code=2).stderr


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_script_exists_for_each_shell(shell):
    assert f"_CALLUP_COMPLETE={shell}_complete" in invoke_cli("completion", shell).stdout


def test_completion_prints_nothing_without_login(tmp_path):
    completion_env = {
        "_CALLUP_COMPLETE": "bash_complete",
        "COMP_WORDS": "callup agent show A",
        "COMP_CWORD": "3",
    }

    assert invoke_cli(env={**completion_env, "CALLUP_HOME": str(tmp_path)}).output.strip() == ""


@pytest.fixture
def saved_login(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLUP_HOME", str(tmp_path / "home"))
    login.save_login(login.Login("https://one.example", "saved"))


def test_saved_login_is_readable_only_by_its_user(saved_login):
    assert [
        path.stat().st_mode & 0o777
        for path in (login.get_home_directory(), *login.get_home_directory().iterdir())
    ] == [0o700, 0o600]
    assert "saved" not in repr(login.load_current_login())


@pytest.mark.parametrize(
    ("url", "token", "used"),
    [
        ("", "", ("https://one.example", "saved")),
        ("HTTPS://One.example/", "", ("https://one.example", "saved")),
        ("", "given\r\n", ("https://one.example", "given")),
        ("https://two.example/", "given", ("https://two.example", "given")),
    ],
)
def test_environment_overrides_saved_login(saved_login, monkeypatch, url, token, used):
    monkeypatch.setenv("CALLUP_URL", url)
    monkeypatch.setenv("CALLUP_TOKEN", token)

    assert login.load_current_login() == login.Login(*used)


def test_saved_token_is_not_sent_to_another_server(saved_login, monkeypatch):
    monkeypatch.setenv("CALLUP_URL", "https://two.example")

    with pytest.raises(PermissionDeniedError):
        login.load_current_login()


@pytest.mark.parametrize("url", ["one.example", "ftp://one.example", "http://", "http://one.example:port"])
def test_invalid_server_url_is_rejected(url):
    with pytest.raises(InvalidInputError, match="not a server URL"):
        login.normalize_url(url)
