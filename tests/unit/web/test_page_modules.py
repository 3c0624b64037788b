"""Runs the page's Vitest unit tests: the *.test.ts files in clients/web/src."""

import subprocess
import sys

from clients.web.nodejs import run_npm
from tests.support.paths import ROOT

WEB_DIRECTORY = ROOT / "clients/web"


def test_vitest_suite_passes():
    subprocess.run([sys.executable, WEB_DIRECTORY / "build.py"], check=True)

    run_npm("test", "--silent", cwd=WEB_DIRECTORY)
