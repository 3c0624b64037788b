"""The build hook that adds the page to the wheel."""

import runpy
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The project is not installed in the build environment, so build.py imports from the source tree.
SOURCE_ROOTS = ("clients/web", "contracts", "deploy/local")


class PageBuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path[:0] = [str(Path(self.root, source_root)) for source_root in SOURCE_ROOTS]
        runpy.run_path(str(Path(__file__).with_name("build.py")), run_name="__main__")
