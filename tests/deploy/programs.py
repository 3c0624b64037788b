"""Runs `callup` and the deployment tools as subprocesses."""

import asyncio
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from callup_local.binaries import ensure_cached, ensure_conda_package
from tests.support.paths import ROOT

CALLUP_EXECUTABLE = Path(sys.executable).with_name("callup")
CHART = ROOT / "deploy/chart"
PACKAGES = {
    "helm": ("kubernetes-helm", "4.2.0"),
    "etcd": ("etcd", "3.4.16"),
    "kubectl": ("kubernetes-client", "1.34.3"),
    "kube-apiserver": ("kubernetes-server", "1.34.3"),
    "kube-controller-manager": ("kubernetes-server", "1.34.3"),
    "docker-compose": ("docker-compose", "5.5.1"),
}


def run_program(*command, env=None, stdin=None, status=0, timeout=600, **options):
    """Assert that the exit status is `status`, unless that is None."""
    result = subprocess.run(
        [str(argument) for argument in command],
        env=os.environ | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert status in (None, result.returncode), (
        f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
    )
    return result


async def run_callup(*arguments, **options):
    return await asyncio.to_thread(run_program, CALLUP_EXECUTABLE, *arguments, **options)


def find_tool(name):
    """The executable on PATH, or else conda-forge's, which is cached."""
    package, version = PACKAGES[name]
    if path := shutil.which(name):
        return Path(path)
    # The download runs an event loop, and the calling thread may already be running one.
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(ensure_conda_package, package, version, "PATH").result() / "bin" / name


def find_promtool():
    """The executable on PATH, or else Debian's, which is cached. conda-forge's Prometheus lacks it."""

    def install_package(target, scratch):
        scratch.mkdir()
        if os.geteuid() == 0:
            run_program("apt-get", "update", status=None)
        # Debian 13 moved it to a separate package.
        if run_program("apt-get", "download", "promtool", cwd=scratch, status=None).returncode:
            run_program("apt-get", "download", "prometheus", cwd=scratch)
        run_program("dpkg-deb", "--extract", *scratch.glob("*.deb"), target)

    path = shutil.which("promtool")
    return (
        path
        or ensure_cached("promtool", "debian", install_package, "put promtool on PATH") / "usr/bin/promtool"
    )


def render_chart(values, *options):
    """The chart's objects, for a release named `callup`."""
    result = run_program(
        find_tool("helm"), "template", "callup", CHART, "-f", CHART / f"ci/{values}-values.yaml", *options
    )
    return [manifest for manifest in yaml.safe_load_all(result.stdout) if manifest]
