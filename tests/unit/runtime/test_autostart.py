"""The service definition for macOS."""

import plistlib

from callup_runtime.autostart import build_launchd_plist
from callup_runtime.paths import RuntimePaths
from callup_runtime.service_variables import split_variables


def test_launchd_agent_restarts_only_after_failure(tmp_path):
    environment = split_variables(RuntimePaths(tmp_path), {"PATH": "/a&b", "CALLUP_TOKEN": "x"}).public

    agent = plistlib.loads(build_launchd_plist(["/a b/python", "-m"], environment, tmp_path / "log"))

    assert agent["ProgramArguments"] == ["/a b/python", "-m"]
    assert agent["KeepAlive"] == {"SuccessfulExit": False}
    assert agent["EnvironmentVariables"] == {"PATH": "/a&b", "CALLUP_HOME": str(tmp_path)}
