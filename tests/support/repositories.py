"""Creates git repositories and files for tests."""

import json
import subprocess
from pathlib import Path


def run_git(directory, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    command = ["git", "-C", directory, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def write_files(directory, files):
    """A `Path` value creates a symlink, and a dictionary is written as JSON."""
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))


def create_repository(directory, files=None):
    directory.mkdir(parents=True)
    run_git(directory, "init", "-q", "-b", "main")
    write_files(directory, {"README.md": "Hello\n", **(files or {})})
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-qm", "Start")
    return directory
