"""Paths in the repository."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
CODING_TOOLS_DIRECTORY = ROOT / "tests/support/coding_tools"
"""The npm package into which `make test` installs the real coding tools."""
