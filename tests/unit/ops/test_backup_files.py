"""A failed backup leaves the previous file intact, and key files are parsed."""

import gzip
import stat

import pytest

from callup_chassis.errors import ConfigurationError
from callup_ops.key_files import read_keys
from tests.deploy.programs import run_program
from tests.support.cli import invoke_cli
from tests.support.paths import ROOT

KEY, OTHER_KEY = "a" * 32, "b" * 32


@pytest.mark.parametrize(
    ("command", "is_replaced"),
    [("cat new", True), ("cat new; exit 1", False), ("head -c 20 new", False), ("true", False)],
    ids=["complete", "failed", "truncated", "empty"],
)
def test_backup_script_replaces_the_file_only_with_a_complete_backup(tmp_path, command, is_replaced):
    content, target = gzip.compress(b"the new backup"), tmp_path / "my backup"
    (tmp_path / "new").write_bytes(content)
    target.write_bytes(b"previous")

    result = run_program(
        ROOT / "deploy/backup.sh", target.name, "sh", "-c", command, cwd=tmp_path, status=None, umask=0
    )

    assert (result.returncode == 0, target.read_bytes()) == (
        is_replaced,
        content if is_replaced else b"previous",
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["my backup", "new"]
    if is_replaced:
        assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_failed_backup_command_keeps_the_previous_file(tmp_path):
    target = tmp_path / "callup.backup"
    target.write_bytes(b"previous")

    invoke_cli("ops", "backup", target, code=2)

    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


@pytest.mark.parametrize(
    ("content", "expected_keys"),
    [
        (f"{KEY}\n", [KEY]),
        (f"{KEY}, {OTHER_KEY}\r\n", [KEY, OTHER_KEY]),
        (f"MONGO_PASSWORD={OTHER_KEY}\nCALLUP_SECRET_KEYS='{KEY}'\n", [KEY]),
        (f'{{"secrets": {{"mongo": "{OTHER_KEY}", "services": "{KEY}"}}}}', [KEY]),
        (f'{{"CALLUP_SECRET_KEYS": "{KEY},{OTHER_KEY}"}}', [KEY, OTHER_KEY]),
    ],
)
def test_key_file_formats(tmp_path, content, expected_keys):
    (tmp_path / "key").write_text(content)

    assert [key.get_secret_value() for key in read_keys(tmp_path / "key")] == expected_keys


@pytest.mark.parametrize("content", [b"", b"short", b"{", b'{"secrets": 1}', b"\xff\xfe"])
def test_file_without_a_key_is_refused(tmp_path, content):
    (tmp_path / "key").write_bytes(content)

    with pytest.raises(ConfigurationError, match="holds no key"):
        read_keys(tmp_path / "key")
