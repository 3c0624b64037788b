"""Selection of the Node.js that builds the page."""

import pytest

from callup_local.errors import StackError
from clients.web import nodejs


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o700)
    return path


@pytest.fixture(autouse=True)
def downloaded_node(tmp_path, monkeypatch):
    """Restrict PATH to tmp_path/bin, and replace the download with a fake installation."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("CALLUP_NODE", raising=False)
    monkeypatch.setattr(nodejs, "ensure_conda_package", lambda *_: tmp_path / "conda")
    nodejs.find_node.cache_clear()
    yield write_script(tmp_path / "conda/bin/node", "echo v26.10.0")
    nodejs.find_node.cache_clear()


@pytest.mark.parametrize(
    ("node_script", "has_npm", "is_used"),
    [
        ("echo v26.0.0", True, True),
        ("echo v100.1.0", True, True),
        ("echo v25.9.0", True, False),
        ("echo v26.0.0", False, False),
        ("exit 1", True, False),
    ],
)
def test_system_node_requires_version_26_and_npm(tmp_path, downloaded_node, node_script, has_npm, is_used):
    system_node = write_script(tmp_path / "bin/node", node_script)
    if has_npm:
        write_script(tmp_path / "bin/npm", "true")

    assert nodejs.find_node() == (system_node if is_used else downloaded_node)


def test_unsupported_override_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLUP_NODE", str(write_script(tmp_path / "node", "echo v24.0.0")))

    with pytest.raises(StackError, match=r"is not Node\.js 26 or later"):
        nodejs.find_node()


def test_npm_runs_with_selected_node_and_reports_failure(tmp_path, downloaded_node):
    write_script(tmp_path / "bin/node", "echo v20.0.0")
    write_script(downloaded_node.with_name("npm"), "node > version.txt; exit 3")

    with pytest.raises(SystemExit, match="`npm ci` exited with status 3"):
        nodejs.run_npm("ci", cwd=tmp_path)

    assert (tmp_path / "version.txt").read_text() == "v26.10.0\n"
